"""What is particular to a concordance hypothesis in the report."""

import numpy as np

from analysis.evidence.descriptives import spread
from analysis.evidence.plain import Json, plain
from analysis.report.charts import Chart, LinePlot, Series
from analysis.report.document import Block, Table, Text
from analysis.report.sections.context import Context
from analysis.report.sections.trail import selected_cell, shard_anchor
from analysis.report.wording import counted, listed, number, p_value, shown, strategy_name, with_error

CHART = "SDA against G-IRM"
CAPTION = "The first panel gives means, with one standard error on both axes."


def method(question: Json) -> str:
    return (
        "Each mechanism has an SDA gain (accuracy after adapting ERM's model minus before, averaged over "
        f"environments) and a G-IRM outcome, selected by {strategy_name(question['strategy'])}. Kendall's τ "
        "compares the two rankings across different replicates, so that shared noise cannot pose as a "
        "link: +1 is the same order, −1 the reverse. That test holds the mechanisms fixed, so enough "
        "replicates make any chance agreement of two rankings significant. A second, added after the "
        "protocol's, compares τ of the mechanisms' means with that of shuffled mechanisms. The answer "
        "follows the weaker."
    )


def findings(context: Context, entry: Json) -> Text:
    statistics, text = entry["statistics"], []
    if statistics["sda_self_concordance"] is not None:
        lower = statistics.get("sda_self_concordance_lower")
        bound = "" if lower is None else f" (at least {shown(lower, '+.2f')})"
        text.append(
            "SDA agrees with itself across replicates at τ = "
            f"{shown(statistics['sda_self_concordance'], '+.2f')}{bound}."
        )
    text.append(
        "Within replicates, where shared noise counts too, SDA and G-IRM agree at τ = "
        f"{shown(statistics['same_replicate_tau'], '+.2f')}."
    )
    if statistics["spearman_of_means"] is not None:
        p = statistics.get("spearman_p_greater")
        test = "" if p is None else f" (one-sided p = {p_value(p).text}, as if mechanisms were exchangeable)"
        text.append(f"Spearman's ρ of the means is {shown(statistics['spearman_of_means'], '+.2f')}{test}.")
    if missing := entry["replicates_without_sda"]:
        text.append(f"Replicates left out for want of SDA records: {listed(missing)}.")
    if lost := entry["diverged_adaptations"]:
        text.append(f"{counted(lost, 'adaptation')} diverged, and scored no gain.")
    return " ".join(text)


def _means(entry: Json) -> dict[str, tuple[Json, Json]]:
    """arm -> mean and standard error of SDA and of G-IRM."""
    sda, girm = (np.array(entry["matrices"][side]).T for side in ("sda", "girm"))
    return {arm: (plain(spread(sda[m])), plain(spread(girm[m]))) for m, arm in enumerate(entry["arms"])}


def chart(context: Context, entry: Json, title: str) -> Chart:
    series = [
        Series(context.arm_name(entry, arm), [x["mean"]], [y["mean"]], context.looks[arm], (x["se"], y["se"]))
        for arm, (x, y) in _means(entry).items()
    ]
    return LinePlot(title, "SDA gain (points)", "G-IRM worst-case accuracy", series)


def by_arm(context: Context, entry: Json, name: str, caption: str) -> Table:
    rows: list[list[Text]] = [
        [context.arm_name(entry, arm), with_error(x), with_error(y)] for arm, (x, y) in _means(entry).items()
    ]
    return Table(
        name, f"{caption} Mean ± standard error.", ["Arm", "SDA gain", "G-IRM worst-case accuracy"], rows
    )


def replicates(context: Context, entry: Json, name: str, caption: str) -> list[Block]:
    matrices, arms, shards = entry["matrices"], entry["arms"], entry["sda_records"]["shard"]
    girm, sda = [], []
    for r, replicate in enumerate(matrices["replicates"]):
        outcomes, gains = matrices["girm"][r], matrices["sda"][r]
        first = number(replicate, "d")
        girm.append(
            [
                first,
                *(
                    selected_cell(context, entry, a, replicate, outcomes[m], ".2f")
                    for m, a in enumerate(arms)
                ),
            ]
        )
        sda.append([first, *(number(gains[m], "+.2f", shard_anchor(shards[r][m])) for m in range(len(arms)))])
    header = ["Replicate", *arms]
    return [
        Table(
            f"{name} girm", f"{caption} G-IRM's outcomes. A number leads to the selected run.", header, girm
        ),
        Table(
            f"{name} sda", f"{caption} SDA's gains. A number leads to the shard that holds it.", header, sda
        ),
    ]
