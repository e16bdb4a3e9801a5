"""Which arm did best on each data set, and under which selection."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from statistics import fmean

from analysis.evidence.models import Spread
from analysis.evidence.pool import common_name, splits
from analysis.report.charts import Chart, Dot, DotPlot, Look
from analysis.report.document import Block, Figure, Paragraph, Section, Span, Table, Text
from analysis.report.sections.breakdowns import leading, table
from analysis.report.sections.context import Context, View, anchor
from analysis.report.wording import (
    CONSTANT_LINE,
    NONE,
    STAND_IN,
    chosen_by,
    listed,
    marked,
    number,
    strategy_name,
    with_error,
)
from study.protocol.schema import ERM
from study.selection import STRATEGIES

LOOKS = (Look("#0173b2", "o"), Look("#d55e00", "s", hollow=True), Look("#029e73", "^"), Look("#882255", "D"))


@dataclass(frozen=True)
class DataSet:
    """One experiment, or those that hold out each of its domains in turn."""

    name: str
    views: list[View]

    @property
    def constant(self) -> float:
        return fmean(view.experiment.constant for view in self.views)

    @property
    def unseen(self) -> bool:
        return bool(self.views[0].experiment.unseen_environments)

    @cached_property
    def lost(self) -> set[str]:
        return {arm.name for view in self.views for arm in view.arms if arm.all_diverged}

    @cached_property
    def scores(self) -> dict[str, dict[str, Spread]]:
        """strategy -> arm -> its mean. The hypotheses' strategies only, and first those that practice has."""
        first, results = self.views[0], self.views[0].context.results
        declared = [entry.strategy for entry in first.entries]
        names = dict.fromkeys(declared or [first.experiment.described_strategy])
        pooled = {found.strategy: found.outcome for found in results.breakdowns if found.name == self.name}
        return {
            name: pooled.get(name, {})
            if self.views[1:]
            else {arm.name: arm.outcome[name] for arm in first.arms if name in arm.outcome}
            for name in sorted(names, key=lambda name: STRATEGIES[name].sees_unseen)
        }

    def ranking(self, strategy: str) -> list[str]:
        """Without oracles, and arms that did not train in every replicate."""
        aside = self.lost | {arm.name for arm in self.views[0].arms if arm.role == "oracle"}
        own = self.scores[strategy]
        return sorted((arm for arm in own if arm not in aside), key=lambda arm: -own[arm].mean)

    @cached_property
    def strategies(self) -> list[str]:
        return [name for name in self.scores if self.ranking(name)]


def _data_sets(context: Context) -> Iterator[DataSet]:
    views = {view.name: view for view in context.views}
    for group in splits(context.evidence.protocol.experiments):
        own = [views[one.name] for one in group if one.name in views]
        pooled = any(
            found.outcome for found in context.results.breakdowns if found.name == common_name(group)
        )
        if pooled and len(own) == len(group) and len({view.outcome for view in own}) == 1:
            yield DataSet(common_name(group), own)
        else:
            yield from (DataSet(view.name, [view]) for view in own)


def _row(data: DataSet, strategy: str) -> list[Text]:
    scores, (first, *others) = data.scores[strategy], data.ranking(strategy)
    return [
        Span(data.name, link=anchor("experiment", data.views[0].name)),
        strategy_name(strategy),
        Span(first, "strong"),
        with_error(scores[first]),
        others[0] if others else NONE,
        with_error(scores[others[0]] if others else None),
        marked(with_error(scores.get(ERM)), ERM in data.lost),
        number(data.constant),
    ]


def _panel(data: DataSet) -> Chart:
    looks = dict(zip(data.strategies, cycle(LOOKS), strict=False))
    arms = {arm: own.mean for name in looks for arm, own in data.scores[name].items()}
    dots = [
        Dot(
            arm + STAND_IN * (arm in data.lost),
            own.mean,
            look,
            (own.mean - own.se, own.mean + own.se),
            (),
            look.hollow,
        )
        for arm in sorted(arms, key=lambda arm: -arms[arm])
        for name, look in looks.items()
        if (own := data.scores[name].get(arm))
    ]
    legend = {chosen_by(name, data.unseen): look for name, look in looks.items()}
    return DotPlot(data.name, data.views[0].outcome, dots, data.constant, None, CONSTANT_LINE, legend)


def best(context: Context) -> list[Section]:
    if not (sets := [data for data in _data_sets(context) if data.strategies]):
        return []
    outcomes: dict[str, list[str]] = {}
    for data in sets:
        outcomes.setdefault(data.views[0].outcome, []).append(data.name)
    units = [name + f" in {listed(own)}" * (len(outcomes) > 1) for name, own in outcomes.items()]
    caption = (
        f"The best arm under each selection that a hypothesis declares. Scores are {listed(units)}, as mean "
        "± standard error, and a row has one selection throughout."
        + " Where each domain is held out in turn, they are means over those."
        * any(d.views[1:] for d in sets)
    )
    winners: dict[str, dict[str, list[str]]] = {}
    for data in sets:
        strategy = data.strategies[0]
        arm = data.ranking(strategy)[0]
        useful = data.scores[strategy][arm].mean > data.constant
        words = f"{arm} did best" if useful else "no arm scored above a constant prediction"
        winners.setdefault(chosen_by(strategy, data.unseen), {}).setdefault(words, []).append(data.name)
    clauses = {
        how: "; ".join(f"{words} on {listed(names, len(names))}" for words, names in own.items())
        for how, own in winners.items()
    }
    opening = "".join(f"With models chosen {how}, {text}. " for how, text in clauses.items()) + (
        "This ranks means and tests nothing: the best of many arms looks better than it is. "
        "Arms that are oracles, or did not train in every replicate, are not ranked."
    )
    header = ["Data set", "Selection", "Best arm", "Its score", "Second", "Second's score", "ERM", "Constant"]
    blocks: list[Block] = [
        Paragraph(opening),
        *map(table, leading(context.results)),
        Table("best arms", caption, header, [_row(data, name) for data in sets for name in data.strategies]),
        Figure(
            "best arms", "Every arm under those selections, with one standard error.", [*map(_panel, sets)]
        ),
    ]
    return [Section("Which method did best", "best", blocks)]
