"""The concordance test: does SDA rank the mechanisms as G-IRM does?"""

import math
from collections.abc import Callable
from typing import ClassVar, TypeVar, cast

import numpy as np

from analysis.evidence.descriptives import spread
from analysis.evidence.models import Question, Results, Spread
from analysis.hooks import Test
from analysis.inference.concordance import ConcordanceResult
from analysis.invariance.concordance import Agreement
from analysis.report.charts import LinePlot, Series
from analysis.report.document import Block, Span, Table, Text
from analysis.report.sections.context import Context
from analysis.report.sections.trail import selected_cell, shard_anchor
from analysis.report.wording import counted, listed, number, p_value, shown, strategy_name, with_error

A = TypeVar("A", bound=Agreement)


def means(entry: Agreement) -> dict[str, tuple[Spread, Spread]]:
    """arm -> SDA's gain and G-IRM's outcome."""
    sda, girm = np.array(entry.matrices.sda).T, np.array(entry.matrices.girm).T
    return {arm: (spread(sda[m]), spread(girm[m])) for m, arm in enumerate(entry.arms)}


class Concordance(Test[A]):
    entry = cast(type[A], Agreement)
    form = "+.2f"
    quantity = "Cross-replicate τ"
    caption = "Each mechanism's mean gain as an adapter and outcome as a penalty, with one standard error."
    bundled = ("adaptations",)
    analyses: ClassVar = {
        "floor_at_constant": "G-IRM raised to the constant",
        "sda_worst_case": "SDA by worst-case accuracy",
        "sda_log_loss": "SDA by log-loss",
        "joint": "SDA trained jointly",
        "parameter_count": "Adjusted for parameter count",
        "diverged_as_zero": "Diverged arms score 0",
    }

    def scope(self, entry: A) -> str:
        return "for new seeds, with these mechanisms and test rows"

    def question(self, question: Question) -> str:
        return "Do mechanisms that adapt better also generalise better as a penalty?"

    def claims(self, question: Question, results: Results) -> tuple[str, str, str]:
        return (
            "better adapters made better penalties",
            "better adapters made worse penalties",
            "better adapters were not shown to make better penalties",
        )

    def compared(self, entries: list[A], results: Results) -> str:
        return "Mechanisms ranked as adapters, and as penalties."

    def axis(self, entry: A) -> str:
        return "Agreement of the two rankings (Kendall's τ, from −1 to +1)"

    def method(self, question: Question) -> str:
        return (
            "Each mechanism has an SDA gain (accuracy after adapting ERM's model minus before, averaged over "
            f"environments) and a G-IRM outcome, selected by {strategy_name(question.strategy)}. Kendall's τ "
            "compares the two rankings across different replicates, so that shared noise cannot pose as "
            "agreement: +1 is the same order, −1 the reverse. That test holds the mechanisms fixed, so "
            "enough replicates make any chance agreement of two rankings significant, and it is never "
            "confirmatory. A second compares τ of the mechanisms' means with that of shuffled mechanisms."
        )

    def effect(self, entry: A, estimate: str, bounds: str) -> str:
        fixed = f"With these {len(entry.arms)} mechanisms held fixed"
        return f"{fixed}, SDA's and G-IRM's rankings have τ = {estimate}{bounds}."

    def levels(self, entry: A, level: Callable[[float, str], str]) -> str:
        own = [(outcome.mean, arm) for arm, (_, outcome) in means(entry).items()]
        return f"As penalties they score {level(*min(own))} to {level(*max(own))}"

    def remarks(self, entry: A) -> list[str | Span]:
        if not (found := entry.across_mechanisms):
            return []
        tau, p = shown(found.tau, "+.2f"), p_value(found.p_two_sided).text
        detail = f": their means have τ = {tau} (two-sided p = {p})"
        return [
            " Across mechanisms it is ",
            Span(found.verdict, "verdict"),
            detail * math.isfinite(found.tau),
            ".",
        ]

    def findings(self, context: Context, entry: A) -> Text:
        found, bound, test = entry.statistics, "", ""
        assert found
        if isinstance(found, ConcordanceResult):
            bound = f" (at least {shown(found.sda_self_concordance_lower, '+.2f')})"
            test = f" (one-sided p = {p_value(found.spearman_p_greater).text})"
        own, same, rho = found.sda_self_concordance, found.same_replicate_tau, found.spearman_of_means
        sentences = (
            f"SDA agrees with itself across replicates at τ = {shown(own, '+.2f')}{bound}. "
            * math.isfinite(own),
            f"Within replicates, where shared noise counts too, τ = {shown(same, '+.2f')}. ",
            f"Spearman's ρ of the means is {shown(rho, '+.2f')}{test}. " * (rho is not None),
        )
        return "".join(sentences) + self.gaps(entry)

    def gaps(self, entry: A) -> str:
        sentences = (
            f"Replicates left out for want of SDA records: {listed(entry.replicates_without_sda)}. "
            * bool(entry.replicates_without_sda),
            f"{counted(entry.diverged_adaptations, 'adaptation')} diverged, and scored no gain."
            * bool(entry.diverged_adaptations),
        )
        return "".join(sentences)

    def chart(self, context: Context, entry: A, selection: str) -> LinePlot:
        series = [
            Series(context.arm_name(entry, arm), [x.mean], [y.mean], context.looks[arm], (x.se, y.se))
            for arm, (x, y) in means(entry).items()
        ]
        return LinePlot(
            f"SDA against G-IRM, {selection}", "SDA gain (points)", "G-IRM worst-case accuracy", series
        )

    def by_arm(self, context: Context, entry: A, name: str, caption: str) -> Table:
        rows: list[list[Text]] = [
            [context.arm_name(entry, arm), *map(with_error, pair)] for arm, pair in means(entry).items()
        ]
        header = ["Arm", "SDA gain", "G-IRM worst-case accuracy"]
        return Table(name, f"{caption} Mean ± standard error.", header, rows)

    def replicates(self, context: Context, entry: A, name: str, caption: str) -> list[Block]:
        matrices, girm, sda = entry.matrices, [], []
        for r, replicate in enumerate(matrices.replicates):
            outcomes = zip(entry.arms, matrices.girm[r], strict=True)
            gains = zip(matrices.sda[r], entry.sda_sources[0].shard[r], strict=True)
            first = number(replicate, "d")
            girm.append(
                [first, *(selected_cell(context, entry, arm, replicate, v, ".2f") for arm, v in outcomes)]
            )
            sda.append([first, *(number(gain, "+.2f", shard_anchor(shard)) for gain, shard in gains)])
        header = ["Replicate", *entry.arms]
        return [
            Table(
                f"{name} girm",
                f"{caption} G-IRM's outcomes. A number leads to the selected run.",
                header,
                girm,
            ),
            Table(
                f"{name} sda",
                f"{caption} SDA's gains. A number leads to the shard that holds it.",
                header,
                sda,
            ),
        ]

    def shards(self, entry: A) -> list[str]:
        return [shard for cited in entry.sda_sources for row in cited.shard for shard in row]
