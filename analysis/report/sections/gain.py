"""What is particular to a paired hypothesis in the report."""

from functools import partial

from analysis.evidence.hypotheses import about_risk
from analysis.evidence.plain import Json
from analysis.report.charts import Chart, Dot, DotPlot
from analysis.report.document import Block, Span, Table, Text
from analysis.report.sections.context import Context
from analysis.report.sections.trail import selected_cell
from analysis.report.wording import (
    counted,
    effect,
    number,
    p_value,
    shown,
    strategy_name,
    verdict,
)

CHART = "Paired differences"
CAPTION = "In the first panel a small dot is one replicate's difference, and the large mark is their mean."
RISK = (
    " Here selection and the outcome read risk in place of accuracy. The outcome is −100 × the highest test "
    "risk over the environments, so a point is 0.01 of risk and a gain is a fall in risk. The constant "
    "predictor outputs zero."
)


def method(question: Json) -> str:
    return (
        f"Each arm is compared with {question['baseline']} within each replicate, after selection by "
        f"{strategy_name(question['strategy'])}. The effect is the largest expected gain among the arms. "
        "Paired sign-flip tests give its p-value and interval, corrected for the choice of the best arm."
    ) + RISK * about_risk(question)


def findings(context: Context, entry: Json) -> Text:
    statistics, sensitivity = entry["statistics"], entry["sensitivity"]
    text: list[str | Span] = []
    if len(entry["arms"]) > 1 and entry["replicates"] > 1:
        text.append(
            "The best mean is optimistic: when each replicate uses the arm that is best in the others, the "
            f"gain is {shown(statistics['leave_one_out_mean'], '+.1f')} points. "
        )
    if (winner := entry["winner"]) != entry["best_arm"]:
        gain = statistics["mean_difference"][entry["arms"].index(winner)]
        text.append(
            f"The gain of {entry['best_arm']} is not significant by itself. The verdict and its labels rest "
            f"on {winner}, which gains {shown(gain, '+.1f')} points. "
        )
    if entry["standing"] == "tested" and entry["verdict"] != "not testable":
        kind = "exact" if statistics["exact"] else "from sampled sign flips"
        text.append(
            f"The two-sided p is {p_value(entry['p_two_sided']).text} ({kind}); Westfall and Young's max-T "
            f"test for a gain gives a one-sided p of {p_value(statistics['p_max_t']).text}. With "
            f"{counted(entry['replicates'], 'replicate')}, events rarer than "
            f"{statistics['unseen_event_rate']:.0%}, such as a collapse, may have gone unseen. "
        )
    if shared := sensitivity.get("equal_budget"):
        text.append(
            f"Searching every arm costs more than searching one. {effect(entry | shared, context.results)} "
        )
        if shared["interval"]:
            text += ["So at equal tuning cost the result is ", *verdict(shared, oracle=False), ". "]
    return text


def chart(context: Context, entry: Json, title: str) -> Chart:
    columns = zip(*entry["matrices"]["differences"], strict=True)
    dots = [
        Dot(context.arm_name(entry, arm), mean, context.looks[arm], sample=column)
        for arm, mean, column in zip(
            entry["arms"], entry["statistics"]["mean_difference"], columns, strict=True
        )
    ]
    return DotPlot(
        title,
        f"Gain over {context.arm_name(entry, entry['baseline'])} (points)",
        dots,
        0.0,
        context.analysis["margin_points"],
    )


def by_arm(context: Context, entry: Json, name: str, caption: str) -> Table:
    statistics = entry["statistics"]
    tests = {"p_greater": "p⁺", "p_greater_holm": "Holm p⁺", "p_greater_appended": "p⁺ with a bad replicate"}
    tests = {key: title for key, title in tests.items() if statistics.get(key)}
    rows = [
        [
            context.arm_name(entry, arm),
            number(statistics["mean_difference"][m], "+.1f"),
            number(statistics["median_difference"][m], "+.1f"),
            *(number(count, "d") for count in statistics["wins_ties_losses"][m]),
            *(p_value(statistics[key][m]) for key in tests),
        ]
        for m, arm in enumerate(entry["arms"])
    ]
    note = f" Gains are in points over {context.arm_name(entry, entry['baseline'])}." + (
        " p⁺ is one-sided, for a gain." if tests else ""
    )
    header = ["Arm", "Mean gain", "Median gain", "Wins", "Ties", "Losses", *tests.values()]
    return Table(name, caption + note, header, rows)


def replicates(context: Context, entry: Json, name: str, caption: str) -> list[Block]:
    matrices, cell = entry["matrices"], partial(selected_cell, context, entry)
    rows = [
        [
            number(replicate, "d"),
            cell(entry["baseline"], replicate, reference, ".2f"),
            *(
                cell(arm, replicate, difference, "+.2f")
                for arm, difference in zip(entry["arms"], differences, strict=True)
            ),
        ]
        for replicate, reference, differences in zip(
            matrices["replicates"], matrices["baseline"], matrices["differences"], strict=True
        )
    ]
    note = " The baseline's outcome, then each arm's difference from it. A number leads to the selected run."
    return [Table(name, caption + note, ["Replicate", entry["baseline"], *entry["arms"]], rows)]
