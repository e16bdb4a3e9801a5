"""Numbers and verdicts in words. Every sentence here is made from results.json."""

from collections.abc import Sequence

from analysis.evidence.plain import Json
from analysis.evidence.standing import FRAGILE, ORACLE
from analysis.report.document import Span, words

NONE = "–"
SYMBOLS = {"H1p": "H1′", "H1pp": "H1″"}
STRATEGY_NAMES = {
    "S1": "S1 (oracle)",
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
    """The estimate and its interval, as a clause."""
    if entry["estimate"] is None:
        return "nothing to compare"
    form = effect_form(entry)
    estimate = shown(entry["estimate"], form)
    text = f"τ = {estimate}"
    if entry["test"] == "paired":
        best = f"best of {len(entry['arms'])}, " if len(entry["arms"]) > 1 else ""
        text = f"{best}{entry['best_arm']} against {entry['baseline']}: {estimate} points"
    if entry["interval"] and entry["verdict"] != "not testable":
        text += f" ({confidence(results)} interval {interval(entry['interval'], form).text})"
    return text


def confirmation(entry: Json) -> str:
    """What the correction over the family made of a verdict; empty where it has nothing to add."""
    if entry["verdict"] not in ("supported", "contradicted"):
        return ""
    if not entry["confirmatory"]:
        return "exploratory"
    if entry["forfeited"]:
        return "not confirmed: amended after a verdict"
    return "confirmed" if entry["confirmed"] else "not confirmed after Holm's correction"


def verdict(entry: Json, link: str = "", *, oracle: bool = True) -> list[str | Span]:
    """A verdict with all its labels. `oracle=False` is for a place that already names the strategy."""
    parts: list[str | Span] = [Span(entry["verdict"] or "provisional", "verdict", link)]
    if "confirmatory" in entry and (status := confirmation(entry)):
        parts.append(f", {status}")
    for label in entry["labels"]:
        if oracle or label != ORACLE:
            arms = entry.get("labelled_arms", {}).get(label)
            every = arms and len(arms) > 2 and len(arms) == len(entry["arms"])
            detail = " (every mechanism)" if every else f" ({listed(arms, 4)})" if arms else ""
            parts += ["; ", Span(label + detail, "caveat")]
    return parts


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
    labels = [set(entry["labels"]) - {ORACLE} for entry in family if entry["confirmed"]]
    caveats = ", with caveats" if any(labels) else ""
    if yes and no:
        return f"Mixed{caveats}: support confirmed in {yes} {of}, the opposite in {no}."
    if yes:
        word = FRAGILE.capitalize() if all(FRAGILE in own for own in labels) else None
        word = word or f"{'Yes' if yes == total else 'In part'}{caveats}"
        return f"{word}: confirmed in {yes} {of}."
    if no:
        return f"{'No' if no == total else 'Not shown'}{caveats}: the opposite is confirmed in {no} {of}."
    if question["equivalent_everywhere"]:
        return f"No effect that matters: equivalent within the margin in {total} {of}."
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
            p = "" if entry["p_two_sided"] is None else f", p = {p_value(entry['p_two_sided']).text}"
            p = "" if entry["verdict"] == "not testable" else p
            lines += [f"  {name}: {words(verdict(entry))}", f"    {effect(entry, results)}{p}"]
    return lines
