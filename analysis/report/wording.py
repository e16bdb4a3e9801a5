"""Numbers and verdicts in words. Every sentence here is made from results.json."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from analysis.evidence.hypotheses import about_risk
from analysis.evidence.plain import Json
from analysis.evidence.status import FRAGILE, NO_BETTER_THAN_CONSTANT, ORACLE, PREFERS_SPURIOUS
from analysis.report.document import Span, words
from study.protocol.schema import ERM

NONE = "–"
STAND_IN = "†"
STAND_IN_NOTE = f"{STAND_IN} rests on a stand-in, the constant predictor's score, where every trial diverged."
DIVERGED_BASELINE = "the baseline diverged"
# A stored label that says more than its check shows.
LABEL_NAMES = {PREFERS_SPURIOUS: "penalty lower for ERM than for the oracle"}
SYMBOLS = {"H1p": "H1′", "H1pp": "H1″"}
STRATEGY_NAMES = {
    "S1": "S1 (oracle)",
    "S1 by risk": "S1 (oracle) by risk",
    "S3a_unguarded": "S3a, unguarded",
    "S3b_unguarded": "S3b, unguarded",
    "S3a_fit": "S3a, unguarded, training split",
    "S3b_fit": "S3b, unguarded, training split",
}


def symbol(hypothesis: str) -> str:
    return SYMBOLS.get(hypothesis, hypothesis)


def strategy_name(strategy: str) -> str:
    return STRATEGY_NAMES.get(strategy, strategy)


def label_name(label: str) -> str:
    return LABEL_NAMES.get(label, label)


def marked(span: Span, stand_in: object) -> Span:
    return replace(span, text=span.text + STAND_IN) if stand_in else span


def arm_name(arm: Json) -> str:
    """For a row or a line of means."""
    return arm["name"] + STAND_IN * bool(arm["all_diverged"])


def diverged_in(entry: Json, results: Json) -> dict[str, list[int]]:
    """arm -> the replicates in which it has a stand-in score."""
    return {arm["name"]: arm["all_diverged"] for arm in _experiment(entry, results)["arms"]}


def count_runs(results: Json, *states: str) -> int:
    return sum(
        arm["runs"][state] for one in results["experiments"] for arm in one["arms"] for state in states
    )


def divergence(results: Json) -> str:
    """How many runs diverged, and which arms have stand-in scores. Empty if none did."""
    arms = [arm for one in results["experiments"] for arm in one["arms"] if arm["all_diverged"]]
    if not (count := count_runs(results, "diverged")):
        return ""
    text = f"{count:,} of {counted(count_runs(results, 'done', 'diverged'), 'run')} diverged."
    names = listed(list(dict.fromkeys(arm["name"] for arm in arms)))
    return f"{text} In some replicates, so did every trial of {names}. {STAND_IN_NOTE}" if arms else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[object], most: int = 6) -> str:
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def shown(value: float | None, form: str = ".1f") -> str:
    return NONE if value is None else format(value, form).replace("-", "−")


def number(value: float | None, form: str = ".1f", link: str = "") -> Span:
    return Span(shown(value, form), link=link, numbers={"": value})


def p_value(value: float | None) -> Span:
    return number(value, ".2g" if value is not None and value < 0.01 else ".3f")


def interval(bounds: Sequence[float | None] | None, form: str = "+.1f") -> Span:
    if bounds is None:
        return Span(NONE, numbers={"lower": None, "upper": None})
    lower, upper = bounds
    text = (
        f"{'−∞' if lower is None else shown(lower, form)} to {'∞' if upper is None else shown(upper, form)}"
    )
    return Span(text, numbers={"lower": lower, "upper": upper})


def median(summary: Json | None, form: str) -> Span:
    """A median, with its interval if there are replicates enough for one."""
    value, (lower, upper) = (summary["median"], summary["interval"]) if summary else (None, (None, None))
    bounds = "" if lower is None else f" ({interval((lower, upper), form).text})"
    return Span(shown(value, form) + bounds, numbers={"median": value, "lower": lower, "upper": upper})


def with_error(summary: Json) -> Span:
    error = "" if summary["se"] is None else f" ± {shown(summary['se'])}"
    return Span(shown(summary["mean"]) + error, numbers=summary)


def effect_form(entry: Json) -> str:
    return "+.1f" if entry["test"] == "paired" else "+.2f"


def estimate_of(result: Json, form: str) -> Span:
    return marked(number(result["estimate"], form), result.get("stand_in"))


def confidence(results: Json) -> str:
    return f"{100 * (1 - results['analysis']['alpha']):g}%"


def effect(entry: Json, results: Json) -> str:
    """The estimate and its interval, as a sentence."""
    estimate, count = entry["estimate"], len(entry["arms"])
    if estimate is None:
        return (
            "τ needs two replicates and two mechanisms."
            if entry["replicates"]
            else "No replicate is complete."
        )
    bounds = ""
    if entry["interval"] and entry["verdict"] != "not testable":
        bounds = f" ({confidence(results)} interval {interval(entry['interval'], effect_form(entry)).text})"
    mark = STAND_IN * entry["stand_in"]
    if entry["test"] != "paired":
        tau = shown(estimate, "+.2f") + mark
        return f"With these {count} mechanisms held fixed, SDA's and G-IRM's rankings have τ = {tau}{bounds}."
    arm = f"The best of {count} arms, {entry['best_arm']}," if count > 1 else entry["best_arm"]
    arm = arm if entry["best_arm"] else "One search shared by all arms"
    if about_risk(entry):
        side = "worse" if estimate < 0 else "better"
        return f"{arm} is {abs(estimate):.1f}{mark} points {side} than {entry['baseline']} in risk{bounds}."
    side = "below" if estimate < 0 else "above"
    return f"{arm} scores {abs(estimate):.1f}{mark} points {side} {entry['baseline']}{bounds}."


def _experiment(entry: Json, results: Json) -> Json:
    return next(one for one in results["experiments"] if one["name"] == entry["experiment"])


def _mean_outcomes(entry: Json, results: Json) -> dict[str, float]:
    """Each arm's mean accuracy under the hypothesis's strategy."""
    outcomes = {
        arm["name"]: arm["outcome"].get(entry["strategy"]) for arm in _experiment(entry, results)["arms"]
    }
    return {name: one["mean"] for name, one in outcomes.items() if one and one["mean"] is not None}


def none_above_erm(entry: Json, results: Json) -> bool:
    means = _mean_outcomes(entry, results)
    if about_risk(entry) or not {ERM, *entry["arms"]} <= means.keys():
        return False
    return all(means[arm] <= means[ERM] for arm in entry["arms"])


def levels(entry: Json, results: Json) -> str:
    """The accuracies behind an effect: a large one can still end below ERM or the constant predictor."""
    if entry["estimate"] is None or about_risk(entry):
        return ""
    means, constant = _mean_outcomes(entry, results), _experiment(entry, results)["constant"]
    lost = diverged_in(entry, results)

    def level(value: float, *arms: str) -> str:
        return f"{shown(value)}%" + STAND_IN * any(lost[arm] for arm in arms)

    erm = f"ERM scores {level(means[ERM], ERM)} and " if ERM in means and entry["baseline"] != ERM else ""
    if entry["test"] == "paired":
        baseline = fmean(entry["matrices"]["baseline"])
        best = level(baseline + entry["estimate"], entry["best_arm"])
        own = f"That is {best} against {level(baseline, entry['baseline'])}"
    else:
        arms = list(zip(map(fmean, zip(*entry["matrices"]["girm"], strict=True)), entry["arms"], strict=True))
        own = f"As penalties they score {level(*min(arms))} to {level(*max(arms))}"
    return f" {own}; {erm}a constant prediction scores {shown(constant)}%."


def across_mechanisms(entry: Json) -> list[str | Span]:
    if not (found := entry.get("across_mechanisms")):
        return []
    tau, p = shown(found["tau"], "+.2f"), p_value(found["p_two_sided"]).text
    detail = "" if found["tau"] is None else f": their means have τ = {tau} (two-sided p = {p})"
    return [" Across mechanisms it is ", Span(found["verdict"], "verdict"), f"{detail}."]


def hollow(entry: Json) -> str:
    """Why a decisive verdict answers nothing; empty if it does."""
    if entry.get("baseline_diverged"):
        return f"the baseline {entry['baseline']} diverged in every trial of replicates that the test needs"
    if (
        entry["confirmed"]
        and (across := entry.get("across_mechanisms"))
        and across["verdict"] != entry["verdict"]
    ):
        return "the test passes with the mechanisms held fixed, but not across mechanisms"
    # Collapsing is enough to beat a baseline that is below chance.
    if entry["confirmed"] and entry["verdict"] == "supported" and NO_BETTER_THAN_CONSTANT in entry["labels"]:
        return "the test passes, but with models that are not shown to beat a constant prediction"
    return ""


def companions(entry: Json) -> list[str | Span]:
    """The sensitivity analyses without which a verdict could mislead, and which stand wherever it does.

    IRMv1 can be far stronger than A1; and where A1 is the best arm, a win over ERM may be IRM's alone.
    """
    analyses, parts = entry.get("sensitivity", {}), list[str | Span]()
    wanted = {"against_irmv1": "Against the scalar IRMv1"}
    if "without_A1" in analyses and analyses["without_A1"]["best_arm"] != entry["best_arm"]:
        wanted["without_A1"] = f"Without {entry['best_arm']}, which is IRM"
    for key, opening in wanted.items():
        if result := analyses.get(key):
            outcome = [", ", *verdict(result, oracle=False)] if result["interval"] else []
            parts += [f" {opening}: {estimate_of(result, '+.1f').text} points", *outcome, "."]
    return parts


def confirmation(entry: Json) -> str:
    """What the correction over the family made of a verdict; empty where it has nothing to add."""
    if entry["verdict"] not in ("supported", "contradicted"):
        return ""
    if not entry["confirmatory"]:
        return "exploratory"
    if entry.get("baseline_diverged"):
        return "not confirmed"
    if entry["forfeited"]:
        return "not confirmed: amended after a verdict"
    return "confirmed" if entry["confirmed"] else "not confirmed after Holm's correction"


def _decision(entry: Json, link: str = "") -> list[str | Span]:
    status = confirmation(entry) if "confirmatory" in entry else ""
    across = entry.get("across_mechanisms")
    scope = " for these mechanisms" if across else ""
    return [Span(entry["verdict"] or "provisional", "verdict", link), scope, f", {status}" if status else ""]


def _labels(entry: Json, *, oracle: bool = True) -> list[str | Span]:
    """Each label with the arms that it concerns, after a semicolon."""
    parts: list[str | Span] = ["; ", Span(DIVERGED_BASELINE, "caveat")] * entry.get(
        "baseline_diverged", False
    )
    for label in entry["labels"]:
        if oracle or label != ORACLE:
            arms = entry.get("labelled_arms", {}).get(label, [])
            every = len(arms) > 2 and set(arms) >= set(entry["arms"])
            detail = " (every arm)" if every else f" ({listed(arms, 4)})" if arms else ""
            parts += ["; ", Span(label_name(label), "caveat"), detail]
    return parts


def verdict(entry: Json, *, oracle: bool = True) -> list[str | Span]:
    """A verdict with all its labels. `oracle=False` is for a place that already names the strategy."""
    return [*_decision(entry), *_labels(entry, oracle=oracle)]


def finding(entry: Json, results: Json, link: str = "") -> list[str | Span]:
    """A verdict, its effect and its caveats, as sentences."""
    caveats = _labels(entry)[1:]
    return [
        *_decision(entry, link),
        f". {effect(entry, results)}",
        *across_mechanisms(entry),
        levels(entry, results),
        *([" Caveats: ", *caveats, "."] if caveats else []),
        *companions(entry),
        *noted(entry, results),
    ]


def noted(entry: Json, results: Json) -> list[str | Span]:
    return [
        part
        for note in results["notes"]
        if note["hypothesis"] == entry["hypothesis"] and note["experiment"] in (None, entry["experiment"])
        for part in (" ", Span("Noted after the fact:", "caveat"), f" {note['text']}")
    ]


def entries_of(question: Json, results: Json, *, confirmatory: bool | None = None) -> list[Json]:
    return [
        entry
        for entry in results["hypotheses"]
        if entry["hypothesis"] == question["name"] and confirmatory in (None, entry["confirmatory"])
    ]


def lead(question: Json, results: Json) -> str:
    """The study-wide answer in one sentence."""
    family = entries_of(question, results, confirmatory=True)
    if results["provisional"]:
        return "No verdict yet: the study is unfinished."
    if not family:
        return "No confirmatory experiment tests this."
    reasons = Counter(filter(None, map(hollow, family)))
    why = "".join(f" In {counted(count, 'experiment')} {reason}." for reason, count in reasons.items())
    if all(entry["standing"] == "descriptive" for entry in family):
        return f"No verdict: the study is too small for one.{why}"
    standing = [entry for entry in family if entry["confirmed"] and not hollow(entry)]
    yes, total = sum(entry["verdict"] == "supported" for entry in standing), len(family)
    no, of = len(standing) - yes, f"of {counted(total, 'experiment')}"
    equal = question["equivalent_everywhere"] and not reasons
    labels = [
        {*entry["labels"], *[STAND_IN] * entry["stand_in"]} - {ORACLE}
        for entry in (family if equal else standing)
    ]
    caveats = ", with caveats" if any(labels) else ""
    if yes and no:
        return f"Mixed{caveats}: support confirmed in {yes} {of}, the opposite in {no}.{why}"
    if yes:
        word = f"{'Yes' if yes == total else 'In part'}{caveats}"
        word = FRAGILE.capitalize() if all(FRAGILE in own for own in labels) else word
        return f"{word}: confirmed in {yes} {of}.{why}"
    if no:
        word = "No" if no == total else "Not shown"
        return f"{word}{caveats}: the opposite is confirmed in {no} {of}.{why}"
    if equal:
        return f"No effect that matters{caveats}: equivalent within the margin in {total} {of}."
    return f"Not established.{why}" if why else f"Not established: confirmed in 0 {of}."


def summary(results: Json) -> list[str]:
    """Plain lines for a terminal: each question's answer, then each experiment's verdict with its labels."""
    lines = []
    for question in results["questions"]:
        title = " ".join(
            filter(None, [f"{symbol(question['name'])}:", " ".join(question["question"].split())])
        )
        lines.append(f"{title} {lead(question, results)}")
        for entry in entries_of(question, results):
            name = entry["experiment"] + ("" if entry["confirmatory"] else " (secondary)")
            tested = entry["p_two_sided"] is not None and entry["verdict"] != "not testable"
            p = f"; p = {p_value(entry['p_two_sided']).text}" if tested else ""
            lines.append(f"  {name}: {words(verdict(entry))}{p}")
            detail = [*across_mechanisms(entry), levels(entry, results), *companions(entry)]
            lines.append(f"    {effect(entry, results)}{words([*detail, *noted(entry, results)])}")
    return [*lines, *filter(None, [divergence(results)])]
