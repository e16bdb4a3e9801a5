"""Numbers and verdicts in words. Every sentence here is made from results.json."""

from collections.abc import Sequence
from statistics import fmean

from analysis.evidence.hypotheses import about_risk
from analysis.evidence.plain import Json
from analysis.evidence.status import FRAGILE, NO_BETTER_THAN_CONSTANT, ORACLE
from analysis.report.document import Span, words
from study.protocol.schema import ERM

NONE = "–"
SYMBOLS = {"H1p": "H1′", "H1pp": "H1″"}
STRATEGY_NAMES = {
    "S1": "S1 (oracle)",
    "S1 by risk": "S1 (oracle) by risk",
    "S3a_unguarded": "S3a, unguarded",
    "S3b_unguarded": "S3b, unguarded",
    "S3a_fit": "S3a, unguarded, fit part",
    "S3b_fit": "S3b, unguarded, fit part",
}


def symbol(hypothesis: str) -> str:
    return SYMBOLS.get(hypothesis, hypothesis)


def strategy_name(strategy: str) -> str:
    return STRATEGY_NAMES.get(strategy, strategy)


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
    if entry["test"] != "paired":
        return f"SDA's and G-IRM's rankings of {count} mechanisms have τ = {shown(estimate, '+.2f')}{bounds}."
    arm = f"The best of {count} arms, {entry['best_arm']}," if count > 1 else entry["best_arm"]
    arm = arm if entry["best_arm"] else "One search shared by all arms"
    if about_risk(entry):
        side = "worse" if estimate < 0 else "better"
        return f"{arm} is {abs(estimate):.1f} points {side} than {entry['baseline']} in risk{bounds}."
    side = "below" if estimate < 0 else "above"
    return f"{arm} scores {abs(estimate):.1f} points {side} {entry['baseline']}{bounds}."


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
    erm = f"ERM scores {shown(means[ERM])}% and " if ERM in means and entry["baseline"] != ERM else ""
    if entry["test"] == "paired":
        baseline = fmean(entry["matrices"]["baseline"])
        own = f"That is {shown(baseline + entry['estimate'])}% against {shown(baseline)}%"
    else:
        arms = [fmean(column) for column in zip(*entry["matrices"]["girm"], strict=True)]
        own = f"As penalties they score {shown(min(arms))}% to {shown(max(arms))}%"
    return f" {own}; {erm}a constant prediction scores {shown(constant)}%."


def scope(entry: Json) -> str:
    """τ's test holds the mechanisms fixed, so it can be decisive where their means show no rule."""
    if entry["test"] == "paired" or entry["verdict"] != "supported":
        return ""
    rho, p = (entry["statistics"].get(key) for key in ("spearman_of_means", "spearman_p_greater"))
    means = (
        "" if p is None else f"; their means have ρ = {shown(rho, '+.2f')} (one-sided p = {p_value(p).text})"
    )
    return f" The test covers these mechanisms only{means}."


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
            parts += [f" {opening}: {shown(result['estimate'], '+.1f')} points", *outcome, "."]
    return [*parts, *filter(None, [scope(entry)])]


def confirmation(entry: Json) -> str:
    """What the correction over the family made of a verdict; empty where it has nothing to add."""
    if entry["verdict"] not in ("supported", "contradicted"):
        return ""
    if not entry["confirmatory"]:
        return "exploratory"
    if entry["forfeited"]:
        return "not confirmed: amended after a verdict"
    return "confirmed" if entry["confirmed"] else "not confirmed after Holm's correction"


def _decision(entry: Json, link: str = "") -> list[str | Span]:
    status = confirmation(entry) if "confirmatory" in entry else ""
    return [Span(entry["verdict"] or "provisional", "verdict", link), f", {status}" if status else ""]


def _labels(entry: Json, *, oracle: bool = True) -> list[str | Span]:
    """Each label with the arms that it concerns, after a semicolon."""
    parts: list[str | Span] = []
    for label in entry["labels"]:
        if oracle or label != ORACLE:
            arms = entry.get("labelled_arms", {}).get(label, [])
            every = len(arms) > 2 and set(arms) >= set(entry["arms"])
            detail = " (every arm)" if every else f" ({listed(arms, 4)})" if arms else ""
            parts += ["; ", Span(label, "caveat"), detail]
    return parts


def verdict(entry: Json, *, oracle: bool = True) -> list[str | Span]:
    """A verdict with all its labels. `oracle=False` is for a place that already names the strategy."""
    return [*_decision(entry), *_labels(entry, oracle=oracle)]


def finding(entry: Json, results: Json, link: str = "") -> list[str | Span]:
    """A verdict, its effect and its caveats, as sentences."""
    caveats = _labels(entry)[1:]
    return [
        *_decision(entry, link),
        f". {effect(entry, results)}{levels(entry, results)}",
        *([" Caveats: ", *caveats, "."] if caveats else []),
        *companions(entry),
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
    if all(entry["standing"] == "descriptive" for entry in family):
        return "No verdict: the study is too small for one."
    yes, no, total = question["confirmed_supported"], question["confirmed_contradicted"], len(family)
    of = f"of {counted(total, 'experiment')}"
    equal = question["equivalent_everywhere"]
    labels = [set(entry["labels"]) - {ORACLE} for entry in family if entry["confirmed"] or equal]
    caveats = ", with caveats" if any(labels) else ""
    if yes and no:
        return f"Mixed{caveats}: support confirmed in {yes} {of}, the opposite in {no}."
    if yes:
        word = FRAGILE.capitalize() if all(FRAGILE in own for own in labels) else None
        # Collapsing is enough to beat an ERM that is below chance, so this must not read as a plain yes.
        if all(NO_BETTER_THAN_CONSTANT in own for own in labels):
            caveats = ", but not shown to beat a constant prediction"
        word = word or f"{'Yes' if yes == total else 'In part'}{caveats}"
        return f"{word}: confirmed in {yes} {of}."
    if no:
        return f"{'No' if no == total else 'Not shown'}{caveats}: the opposite is confirmed in {no} {of}."
    if equal:
        return f"No effect that matters{caveats}: equivalent within the margin in {total} {of}."
    return f"Not established: confirmed in 0 {of}."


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
            lines.append(f"    {effect(entry, results)}{levels(entry, results)}{words(companions(entry))}")
    return lines
