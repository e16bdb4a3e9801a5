"""The paired test: does the best of some arms beat a baseline?"""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import ClassVar

from analysis.evidence.gains import Gain
from analysis.evidence.models import Question, Results
from analysis.hooks import Test
from analysis.inference.paired import PairedResult
from analysis.report.charts import Chart, Dot, DotPlot, Look
from analysis.report.document import Block, Span, Table, Text
from analysis.report.sections.context import Context
from analysis.report.sections.trail import selected_cell
from analysis.report.verdicts import Parts, bounded, effect, verdict
from analysis.report.wording import (
    counted,
    listed,
    number,
    outcome_name,
    p_value,
    shown,
    spoken,
    strategy_name,
)
from study.protocol.schema import Outcome

SCOPES = {
    "rows": "for new seeds and new test rows of these domains",
    "domains": "for new seeds, new test rows and a new domain",
    "seeds": "for new seeds on these test rows",
}
METHODS = {
    "rows": " A t-test must agree, whose variance also allows for the test rows or subjects that replicates "
    "share.",
    "domains": " A t-test over the held-out domains must agree too.",
    "worst": " The least of noisy scores is biased downwards, so each end of the interval gives the other "
    "side its test score where its validation score is worst.",
    "constant": " For support, the winner must also beat a constant prediction.",
}


def _rival(context: Context, entry: Gain) -> str:
    return "each arm's toughest baseline" if entry.against else context.arm_name(entry, entry.baselines[0])


def _references(entry: Gain) -> dict[str, list[float]]:
    return entry.matrices.baselines or {entry.baselines[0]: entry.matrices.baseline}


class Paired(Test[Gain]):
    entry = Gain
    form = "+.1f"
    quantity = "Best mean gain (points)"
    caption = "A small dot is one replicate's difference, and the large mark is their mean."
    analyses: ClassVar = {"equal_budget": "Equal tuning cost", "diverged_as_zero": "Diverged arms score 0"}

    def scope(self, entry: Gain) -> str:
        return SCOPES[entry.scope]

    def question(self, question: Question) -> str:
        arms = (
            question.arms[0] if question.arms and not question.arms[1:] else "the best of the declared arms"
        )
        return f"Does {arms} beat {listed(question.baselines)}?"

    def claims(self, question: Question, results: Results) -> tuple[str, str, str]:
        entries = results.entries(question, confirmatory=True)
        names = {spoken(entry, entry.arms, results) for entry in entries}
        arms = "the best arm" if len(names) > 1 else names.pop()
        rivals = [spoken(entries[0], [name], results) for name in question.baselines]
        beaten, beating = listed(rivals), f"one of {listed(rivals)}" if rivals[1:] else rivals[0]
        return f"{arms} beat {beaten}", f"{arms} lost to {beating}", f"{arms} was not shown to beat {beaten}"

    def compared(self, entries: list[Gain], results: Results) -> str:
        first, counts = entries[0], sorted({len(entry.arms) for entry in entries})
        many = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
        arms = (
            f"The best of {many} arms"
            if counts != [1]
            else listed([*dict.fromkeys(e.arms[0] for e in entries)])
        )
        rivals = listed([spoken(first, [name], results) for name in first.baselines])
        return f"{arms} against {'the toughest of ' * bool(first.baselines[1:])}{rivals}."

    def axis(self, entry: Gain) -> str:
        return f"Points gained in {outcome_name(entry.target, entry.points)}"

    def method(self, question: Question) -> str:
        metric, new_rows = question.outcome, question.scope != "seeds"
        applies = {
            "rows": new_rows,
            "domains": question.scope == "domains",
            "worst": new_rows and question.aggregate == "worst",
            "constant": question.beat_constant,
        }
        sentences = (
            f"Each arm is compared with {listed(question.baselines)} within each replicate, selecting by "
            f"{strategy_name(question.strategy)}. The effect is the largest expected gain among the arms. "
            "Paired sign-flip tests give its p-value and interval, corrected for the choice of the best arm.",
            *(text for name, text in METHODS.items() if applies[name]),
            " An arm must beat every baseline: its gain is its smallest, and its p-value its largest."
            * (len(question.baselines) > 1),
            f" The outcome is {outcome_name(question.target)}." * (question.target != Outcome()),
            f" Selection reads {metric} too. A point is 0.01 of {metric}, and a gain is an improvement."
            * (metric != "accuracy"),
            " A replicate's score is its mean over the experiments that hold out each domain."
            * bool(question.pool),
            " The verdict is about models trained on this data, and not about other training sets.",
        )
        return "".join(sentences)

    def effect(self, entry: Gain, estimate: str, bounds: str) -> str:
        arm = f"The best of {len(entry.arms)} arms, {entry.best_arm}," if entry.arms[1:] else entry.best_arm
        arm, size = arm if entry.best_arm else "One search shared by all arms", estimate[1:]
        rival = (
            f"{entry.toughest}, the toughest of {len(entry.baselines)} baselines"
            if entry.toughest
            else entry.baseline
        )
        if entry.outcome == "accuracy":
            return f"{arm} scores {size} points {'below' if entry.estimate < 0 else 'above'} {rival}{bounds}."
        side = "worse" if entry.estimate < 0 else "better"
        return f"{arm} is {size} points {side} in {entry.outcome} than {rival}{bounds}."

    def levels(self, entry: Gain, level: Callable[[float, str], str]) -> str:
        assert entry.best_arm
        baseline = fmean(entry.matrices.baseline)
        best = level(baseline + entry.estimate, entry.best_arm)
        return f"That is {best} against {level(baseline, entry.toughest or entry.baselines[0])}"

    def remarks(self, entry: Gain) -> list[str | Span]:
        if not (entry.new_domain and entry.new_domain.tested):
            return []
        sample = f"with the {len(entry.pooled)} held-out domains as the sample"
        return [f" For a new domain, {sample}: {bounded(entry.new_domain, self.form)}."]

    def findings(self, context: Context, entry: Gain) -> Text:
        statistics, text = entry.statistics, Parts()
        assert statistics and entry.winner
        if len(entry.arms) > 1 and entry.replicates > 1:
            text.append(
                "The best mean can be optimistic. When each replicate uses the arm that is best in the others"
                f"{', and the baseline that is toughest there' * (len(entry.baselines) > 1)}, "
                f"the gain is {shown(statistics.leave_one_out_mean, '+.1f')} points. "
            )
        if entry.winner != entry.best_arm:
            gain = statistics.mean_difference[entry.arms.index(entry.winner)]
            text.append(
                f"The gain of {entry.best_arm} is not significant by itself. The verdict and its labels rest "
                f"on {entry.winner}, which gains {shown(gain, '+.1f')} points. "
            )
        if entry.tested and isinstance(statistics, PairedResult):
            kind = "exact sign flips" if statistics.exact else "sampled sign flips"
            if entry.scope != "seeds":
                kind += ", or the t-test if that is weaker"
            max_t = f"; over seeds alone, the one-sided max-T test gives {p_value(statistics.p_max_t).text}"
            text.append(
                f"The two-sided p is {p_value(entry.p_two_sided).text} ({kind})"
                f"{max_t * (not entry.against)}. With "
                f"{counted(entry.replicates, 'replicate')}, events rarer than "
                f"{statistics.unseen_event_rate:.0%}, such as a collapse, may have gone unseen. "
            )
        if shared := entry.sensitivity.get("equal_budget"):
            sentence = effect(entry.model_copy(update=dict(shared)))
            text.append(f"Searching every arm costs more than searching one. {sentence} ")
            if shared.interval:
                text += ["So at equal tuning cost the result is ", *verdict(shared, oracle=False), ". "]
        return text

    def chart(self, context: Context, entry: Gain, selection: str) -> Chart:
        assert entry.statistics
        columns = zip(*entry.matrices.differences, strict=True)
        dots = [
            Dot(context.arm_name(entry, arm), mean, context.looks[arm], sample=column)
            for arm, mean, column in zip(entry.arms, entry.statistics.mean_difference, columns, strict=True)
        ]
        axis = f"Gain over {_rival(context, entry)} (points)"
        legend = {"one replicate": Look(marker="."), "mean": Look()}
        return DotPlot(f"Each arm's gain, {selection}", axis, dots, 0.0, entry.margin, legend=legend)

    def by_arm(self, context: Context, entry: Gain, name: str, caption: str) -> Table:
        statistics, tests = entry.statistics, {}
        assert statistics
        caption += f" Gains are in points over {_rival(context, entry)}."
        if isinstance(statistics, PairedResult):
            caption += " p⁺ is one-sided, for a gain."
            tests = {"p⁺": statistics.p_greater, "Holm p⁺": statistics.p_greater_holm}
            if statistics.p_greater_appended:
                tests["p⁺ with one more collapse"] = statistics.p_greater_appended
        rows: list[list[Text]] = [
            [
                context.arm_name(entry, arm),
                number(statistics.mean_difference[m], "+.1f"),
                number(statistics.median_difference[m], "+.1f"),
                *(number(count, "d") for count in statistics.wins_ties_losses[m]),
                *(p_value(column[m]) for column in tests.values()),
                *entry.against[m : m + 1],
            ]
            for m, arm in enumerate(entry.arms)
        ]
        return Table(
            name,
            caption,
            [
                "Arm",
                "Mean gain",
                "Median gain",
                "Wins",
                "Ties",
                "Losses",
                *tests,
                *["Against"] * bool(entry.against),
            ],
            rows,
        )

    def replicates(self, context: Context, entry: Gain, name: str, caption: str) -> list[Block]:
        matrices, cell = entry.matrices, partial(selected_cell, context, entry)
        rows: list[list[Text]] = [
            [
                number(replicate, "d"),
                *(cell(baseline, replicate, own[r], ".2f") for baseline, own in _references(entry).items()),
                *(
                    cell(arm, replicate, matrices.differences[r][m], "+.2f")
                    for m, arm in enumerate(entry.arms)
                ),
            ]
            for r, replicate in enumerate(matrices.replicates)
        ]
        note = f" Each baseline's outcome, then gains over {_rival(context, entry)}."
        return [Table(name, caption + note, ["Replicate", *entry.baselines, *entry.arms], rows)]
