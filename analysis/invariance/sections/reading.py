"""What the paper said in advance that each combination of verdicts would mean (its section 3)."""

from analysis.evidence.plain import Json
from analysis.evidence.status import NO_BETTER_THAN_CONSTANT, ORACLE
from analysis.invariance.paper import asks_as_the_paper
from analysis.report.document import Block, Bullets, Paragraph, Section, Span, Text
from analysis.report.sections.context import Context
from analysis.report.wording import label_name, listed, none_above_erm, symbol

READINGS = {
    ("H1", "supported"): "The paper would conclude that the choice of mechanism matters in practice.",
    ("H1", "equivalent"): "The paper would conclude that IRM's last-layer formulation is enough.",
    (
        "H1",
        "inconclusive",
    ): "The paper would conclude that IRM's formulation is enough, but an inconclusive test "
    "does not show that.",
    (
        "H1",
        "contradicted",
    ): "Every other mechanism tested does worse than IRM, which the paper did not foresee.",
    (
        "H1p",
        "supported",
    ): "The paper would conclude that the penalty yields an invariance of practical use, unlike what "
    "Gulrajani and Lopez-Paz "
    "found for IRM.",
    (
        "H1p",
        "equivalent",
    ): "G-IRM does no better than ERM in practice, as Gulrajani and Lopez-Paz found for IRM.",
    ("H1p", "inconclusive"): "A practical gain over ERM is neither shown nor ruled out.",
    ("H1p", "contradicted"): "Every mechanism tested does worse than ERM, which the paper did not foresee.",
    (
        "H1pp",
        "supported",
    ): "The paper would conclude that good adaptation techniques can serve as penalties for "
    "learning invariant representations.",
    ("H1pp", "contradicted"): "Better adapters make worse penalties, the reverse of the paper's idea.",
}
NO_SPECIAL_CHOICE = "invariant representations need no special choice of mechanism"
MORE_WORK = "adaptation techniques beyond IRM need further work"
OTHER_FAMILIES = "other families of domain generalisation deserve more work"
HOLLOW = " That reading does not hold here: the models are not shown to beat a constant prediction."
LEAST_HARM = " But no mechanism scores above ERM, so this may only show which penalty does least harm."
NO_USE = " But none of these penalties is shown to beat both ERM and a constant prediction in H1′."


def reading(context: Context) -> list[Section]:
    """Experiments with the same verdicts and caveats are read together."""
    groups: dict[tuple[tuple[str, str, str, str], ...], list[str]] = {}
    for name in context.experiments:
        entries = [
            entry
            for entry in context.results["hypotheses"]
            if entry["experiment"] == name
            and asks_as_the_paper(entry, context.results)
            and entry["confirmatory"]
            and entry["standing"] == "tested"
        ]
        if entries:
            key = tuple(
                (e["hypothesis"], _verdict(e), _caveats(e), _limit(e, entries, context.results))
                for e in entries
            )
            groups.setdefault(key, []).append(name)
    blocks: list[Block] = [
        Paragraph(
            "The paper said in advance how it would read each outcome. A caveat limits the reading beside it."
        )
    ]
    for findings, names in groups.items():
        verdicts = {hypothesis: verdict for hypothesis, verdict, *_ in findings}
        items: list[Text] = [
            [
                f"{symbol(hypothesis)} ",
                Span(verdict, "verdict"),
                *((Span("; "), Span(caveats, "caveat")) if caveats else ()),
                f". {_meaning(hypothesis, verdicts)}",
                limit,
            ]
            for hypothesis, verdict, caveats, limit in findings
        ]
        blocks += [Paragraph(Span(listed(names, len(names)), "strong")), Bullets(items)]
    return [Section("What the verdicts mean", "reading", blocks)] if groups else []


def _verdict(entry: Json) -> str:
    """H1″ is a claim about mechanisms, so it is read by the weaker of its two tests."""
    across = entry.get("across_mechanisms")
    decisive = entry["verdict"] in ("supported", "contradicted")
    return (
        "inconclusive" if across and decisive and across["verdict"] != entry["verdict"] else entry["verdict"]
    )


def _caveats(entry: Json) -> str:
    unconfirmed = entry["verdict"] in ("supported", "contradicted") and not entry["confirmed"]
    fixed = [f"{entry['verdict']} only with the mechanisms held fixed"] * (
        _verdict(entry) != entry["verdict"]
    )
    labels = map(label_name, sorted(entry["labels"], key=lambda label: label == ORACLE))
    return "; ".join([*fixed, *["not confirmed"] * unconfirmed, *labels])


def _limit(entry: Json, entries: list[Json], results: Json) -> str:
    """The sentence, if any, that keeps the paper's reading from saying more than the accuracies do."""
    hypothesis, verdict = entry["hypothesis"], _verdict(entry)
    if entry.get("baseline_diverged"):
        return " That reading does not hold here: the baseline diverged."
    if NO_BETTER_THAN_CONSTANT in entry["labels"] and verdict in ("supported", "equivalent"):
        return HOLLOW
    gain = next((other for other in entries if other["hypothesis"] == "H1p"), None)
    no_gain = gain is not None and gain["verdict"] != "supported"
    hollow_gain = gain is not None and not no_gain and NO_BETTER_THAN_CONSTANT in gain["labels"]
    # Unless H1″ is decisive, the paper reads it through the support for H1′.
    if hypothesis == "H1pp" and verdict in ("inconclusive", "equivalent") and hollow_gain:
        return HOLLOW
    # H1 and H1″ compare penalties with each other, so support for them does not make any penalty good.
    if hypothesis == "H1p" or verdict != "supported":
        return ""
    if none_above_erm(entry, results):
        return LEAST_HARM
    return NO_USE if no_gain or hollow_gain else ""


def _meaning(hypothesis: str, verdicts: dict[str, str]) -> str:
    verdict = verdicts[hypothesis]
    if verdict == "not testable":
        return "Nothing follows."
    if (hypothesis, verdict) in READINGS:
        return READINGS[hypothesis, verdict]
    # H1″ is not supported, and the paper's reading depends on the other two.
    if verdicts.get("H1p") != "supported":
        meaning = f"Without support for H1′ either, the paper would conclude that {OTHER_FAMILIES}"
    elif verdicts.get("H1") == "supported":
        meaning = f"With H1 and H1′ supported, the paper would conclude that {MORE_WORK}"
    else:
        meaning = f"With H1′ supported and H1 not, the paper would conclude that {NO_SPECIAL_CHOICE}"
    return meaning + (
        ", but an inconclusive test does not show that there is no link."
        if verdict == "inconclusive"
        else "."
    )
