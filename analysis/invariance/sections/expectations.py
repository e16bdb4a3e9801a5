"""CKA and decoding against what the paper expects of them."""

import math
from collections import Counter

from analysis.invariance.expectations import EXPECTATIONS, HIGH_CKA, Observation, Observations
from analysis.invariance.sections.reading import TITLE
from analysis.report.document import Block, Bullets, Span, Table, Text
from analysis.report.sections.context import Context, View
from analysis.report.sections.representations import probed
from analysis.report.wording import NONE, confidence, counted, interval, listed, shown

# What is measured, and what the paper expects.
ROWS = {
    "erm_between": ("ERM: CKA between environments", "low"),
    "girm_between": ("G-IRM: CKA between environments", "low or high"),
    "oracle_between": ("For scale, the oracle's", NONE),
    "girm_against_erm": ("G-IRM: CKA with ERM", "low"),
    "distributed_within": ("A2 and A3: CKA between environments, inner layer", "high, if H1″ holds"),
    "distributed_end": ("A2 and A3: CKA between environments", "high, if H1″ holds"),
    "domain_against_erm": ("Decoding the environment: G-IRM − ERM", "lower, if more invariant"),
    "class_against_erm": ("Decoding the class: G-IRM − ERM", NONE),
    "domain_against_irm": ("Decoding the environment: A2 and A3 − IRM, inner layer", "perhaps lower"),
}
# Those of its section 2.2.
CLAIMS = {
    "erm_between": "The paper expects ERM's features to differ between environments",
    "girm_between": "It leaves open whether G-IRM's CKA between environments is low or high",
    "girm_against_erm": "It expects G-IRM's features to differ from ERM's",
    "domain_against_erm": "A more invariant G-IRM would make the environment harder to decode than ERM does",
}
TABLED_UP_TO = 5  # experiments, in the section on representations


def _observed(view: View) -> dict[str, Observation]:
    return view.experiment.part(Observations).expectations if view.context.results.title == TITLE else {}


def _finding(name: str, found: Observation) -> str:
    asked = EXPECTATIONS[name]
    if not found.side:
        return "unclear"
    if asked.expected:
        return "met" if found.side == asked.expected else "not met"
    return found.side + "er" * bool(asked.minus)


def _cell(name: str, found: Observation | None) -> Text:
    if not found:
        return NONE
    form = "+.1f" if EXPECTATIONS[name].minus else ".2f"
    bounds = f" ({interval(found.interval, form).text})" * math.isfinite(found.interval[0])
    figures = f"{shown(found.mean, form)}{bounds}".replace(" ", "\u00a0")
    return [Span(_finding(name, found), "strong"), " ", figures]


def _table(name: str, views: list[View]) -> list[Block]:
    observed = {view.name: own for view in views if (own := _observed(view))}
    rows: list[list[Text]] = [
        [*words, *(_cell(key, own.get(key)) for own in observed.values())]
        for key, words in ROWS.items()
        if any(key in own for own in observed.values())
    ]
    caption = (
        f"The paper's expectations, under {listed([*dict.fromkeys(view.strategy for view in views)])}: means "
        f"over arms and replicates, with {confidence(views[0].context.results.analysis.alpha)} intervals, at "
        "the last "
        "hidden layer or the inner one before it. A finding needs the whole interval on one side: of "
        f"zero for a difference in points, and of {HIGH_CKA} for linear CKA. That threshold is ours, "
        "and a finding near it says little."
    )
    return [Table(f"{name} expectations", caption, ["Measure", "Expected", *observed], rows)] if rows else []


def of_experiment(view: View) -> list[Block]:
    tabled = [one.name for one in probed(view.context)[:TABLED_UP_TO]]
    return [] if view.name in tabled else _table(view.name, [view])


def of_study(context: Context) -> list[Block]:
    views, items = probed(context), list[Text]()
    observed = [*map(_observed, views)]
    for key, claim in CLAIMS.items():
        if counts := Counter(_finding(key, own[key]) for own in observed if key in own):
            tally = listed([f"{finding} in {count}" for finding, count in counts.most_common()])
            items.append(
                [f"{claim}: ", Span(tally, "strong"), f" of {counted(counts.total(), 'experiment')}."]
            )
    if low := sum(own["oracle_between"].side == "low" for own in observed if "oracle_between" in own):
        items.append(
            f"In {counted(low, 'experiment')} even the oracle's CKA between environments is low, so there a "
            "low value says little about invariance. Rows without a shared source image are paired by label."
        )
    return [Bullets(items), *_table("main", views[:TABLED_UP_TO])] if items else []
