"""The correlation test: across a family of mechanisms, do better adapters make better penalties?"""

import math
from dataclasses import replace
from typing import ClassVar

from analysis.evidence.models import Question
from analysis.inference.correlation import CorrelationResult
from analysis.invariance.correlation import FIXED_COUNT, SampledAgreement
from analysis.invariance.sections.concordance import Concordance, means
from analysis.report.charts import LinePlot
from analysis.report.document import Span, Table, Text
from analysis.report.sections.context import Context
from analysis.report.wording import (
    number,
    outcome_name,
    p_value,
    shown,
    strategy_name,
    with_error,
)


class Correlation(Concordance[SampledAgreement]):
    entry = SampledAgreement
    quantity = "τ across mechanisms"
    analyses: ClassVar = {**Concordance.analyses, FIXED_COUNT: "Parameter count held fixed"}

    def scope(self, entry: SampledAgreement) -> str:
        return "for new seeds and mechanisms like these, on these test rows"

    def method(self, question: Question) -> str:
        where = f"the {question.over} environments" if question.over in ("unseen", "training") else None
        return (
            "The mechanisms are the sample. Each has an SDA gain (accuracy after adapting ERM's model minus "
            f"before, averaged over {where or 'environments'}) and a G-IRM outcome "
            f"({outcome_name(question.target)}, selected by {strategy_name(question.strategy)})"
            f"{', both averaged over the held-out domains' if question.pool else ''}. Kendall's τ is +1 if "
            "the two rank the mechanisms alike, and −1 if in reverse. A verdict needs two tests. One "
            "compares τ of the mechanisms' means with that of permuted mechanisms. The other takes SDA from "
            "half of the replicates and G-IRM from the rest, so that shared noise cannot pose as agreement. "
            "It gives the estimate, and an interval over both mechanisms and replicates. The p-value is the "
            "larger of the two."
        )

    def effect(self, entry: SampledAgreement, estimate: str, bounds: str) -> str:
        return f"Across {len(entry.arms)} mechanisms, SDA's and G-IRM's rankings have τ = {estimate}{bounds}."

    def remarks(self, entry: SampledAgreement) -> list[str | Span]:
        found = entry.sensitivity.get(FIXED_COUNT)
        if not (found and found.tested):
            return []
        return [f" With the parameter count held fixed, τ = {shown(found.estimate, self.form)}."]

    def findings(self, context: Context, entry: SampledAgreement) -> Text:
        found, permuted, halves = entry.statistics, "", ""
        assert found
        if entry.tested and isinstance(found, CorrelationResult):
            permuted = f" (p = {p_value(found.p_permutation).text} by permuting mechanisms)"
            halves = f" (p = {p_value(found.p_jackknife).text} by the jackknife)"
        sda, girm = (
            shown(own, self.form) for own in (found.predictor_reliability, found.outcome_reliability)
        )
        sentences = (
            f"The mechanisms' means have τ = {shown(found.tau_of_means, self.form)}{permuted}. "
            * math.isfinite(found.tau_of_means),
            f"Between halves of the replicates τ = {shown(found.tau, self.form)}{halves}. Between the same "
            f"halves SDA agrees with itself at {sda} and G-IRM at {girm}. Noise pulls τ towards zero, and "
            "the interval allows for that. " * math.isfinite(found.tau),
        )
        return "".join(sentences) + self.gaps(entry)

    def chart(self, context: Context, entry: SampledAgreement, selection: str) -> LinePlot:
        plot = super().chart(context, entry, selection)
        return replace(plot, y_label="G-IRM outcome (points)")

    def by_arm(self, context: Context, entry: SampledAgreement, name: str, caption: str) -> Table:
        rows: list[list[Text]] = [
            [context.arm_name(entry, arm), number(count, ",.0f"), *map(with_error, pair)]
            for (arm, pair), count in zip(means(entry).items(), entry.parameters, strict=True)
        ]
        caption += f" Mean ± standard error. G-IRM's outcome is {outcome_name(entry.target, entry.points)}."
        return Table(name, caption, ["Arm", "Parameters", "SDA gain", "G-IRM outcome"], rows)
