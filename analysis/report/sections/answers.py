"""The first screen, and how the study was done."""

import re
from collections import Counter

from analysis.evidence.plain import Json
from analysis.evidence.status import (
    FRAGILE,
    NEEDS_COLLAPSE,
    NEGLIGIBLE,
    NO_BETTER_THAN_CONSTANT,
    NOT_REDUCED,
    ORACLE,
    PREFERS_SPURIOUS,
)
from analysis.report.document import Answer, Block, Bullets, Paragraph, Section, Span, Table, Text
from analysis.report.sections.context import UNFOLDED_UP_TO, Context, anchor, entry_anchor
from analysis.report.wording import (
    DIVERGED_BASELINE,
    confidence,
    count_runs,
    counted,
    divergence,
    effect,
    entries_of,
    finding,
    label_name,
    lead,
    listed,
    number,
    symbol,
)

SETTING = re.compile(r"train\d+ \(")  # how girm's own data sets name an environment
MECHANISMS = {
    "irmv1": "one scale on the logits, as in the IRM paper's experiments.",
    "A1": "the last layer's weights and bias. With it, G-IRM is IRM.",
    "A2": "a scale and a shift for each hidden channel.",
    "A3-in": "a number added to the hidden weights for each input channel.",
    "A3-out": "a number added to the hidden weights for each output channel.",
    "A3-kernel": "a number added to the hidden weights for each kernel position; a dense layer has one.",
    "A3-1x1": "a matrix over input and output channels, added at each kernel's centre.",
    "A3-all": "a number added to each hidden weight.",
    "+": "both mechanisms, with their penalties added.",
    "@": "only in the named hidden layers, such as the last.",
}


def notices(results: Json) -> list[Paragraph]:
    """What a reader must know before any answer."""
    experiments, provenance, found = results["experiments"], results["provenance"], []

    def notice(head: str, text: str, link: str) -> None:
        found.append(Paragraph([Span(head, "strong", link), f" {text}"], warning=True))

    if results["provisional"]:
        made, pending = count_runs(results, "done", "diverged", "failed"), count_runs(results, "pending")
        rest = "" if pending else ", but adaptation and probing are unfinished"
        notice(
            "Provisional.",
            f"{made:,} of {made + pending:,} runs are in{rest}. Figures describe the complete replicates. "
            "Nothing is tested until the study is finished, because repeated looks raise the error rate.",
            "completeness",
        )
    if dropped := sum(len(one["dropped_replicates"]) for one in experiments):
        notice(
            "Incomplete.",
            f"Dropped from every arm after a failure: {counted(dropped, 'replicate')}.",
            "completeness",
        )
    if diverged := divergence(results):
        notice("Diverged.", diverged, "completeness")
    if amendments := provenance["amendments"]:
        late = sum(amendment["after_verdict"] for amendment in amendments)
        text = f"The protocol has {counted(len(amendments), 'amendment')}, {late} made after a verdict."
        notice("Amended.", text, "protocol")
    if count := len(results["deviations"]):
        text = f"The protocol declares {counted(count, 'deviation')}. Results hold for the study as run."
        notice("Deviations.", text, "deviations")
    if count := len(results["notes"]):
        text = f"The study has {counted(count, 'note')} on limits that its protocol did not declare."
        notice("Noted after the fact.", text, "notes")
    sources = [*provenance["data"].items(), *provenance["networks"].items()]
    if altered := list(dict.fromkeys(name for name, files in sources if files.get("unofficial"))):
        notice("Unofficial data.", f"Files of {listed(altered)} differ from the official ones.", "provenance")
    return found


def question_text(question: Json) -> str:
    if question["test"] == "paired":
        return question["question"] or f"Does the best of the declared arms beat {question['baseline']}?"
    return question["question"] or "Do mechanisms that adapt better also generalise better as a penalty?"


def answer(question: Json, results: Json) -> Answer:
    family = entries_of(question, results, confirmatory=True)
    entries = family or entries_of(question, results)
    lines: list[Text] = []
    if len(entries) <= UNFOLDED_UP_TO:
        for entry in entries:
            lines.append(
                [
                    Span(entry["experiment"], "strong"),
                    ": ",
                    *finding(entry, results, entry_anchor("test", entry)),
                ]
            )
    else:
        lines += _overview(entries, results)
    label = Span(symbol(question["name"]), link=anchor("hypothesis", question["name"]))
    return Answer(label, question_text(question), lead(question, results), lines)


def _overview(entries: list[Json], results: Json) -> list[Text]:
    """Too many experiments to list: counts of verdicts and labels, and the two extreme effects."""
    lines: list[Text] = []
    for key, opening in (
        ("", "Experiment by experiment"),
        ("against_irmv1", "Against the scalar IRMv1"),
        ("without_A1", "Without A1, which is IRM"),
    ):
        found = [entry.get("sensitivity", {}).get(key) if key else entry for entry in entries]
        judged = [result for result in found if result and result["verdict"]]
        if verdicts := Counter(_qualified(result) if key else result["verdict"] for result in judged):
            lines.append(f"{opening}: {listed([f'{n} {word}' for word, n in verdicts.most_common()])}.")
    if measured := sorted((e for e in entries if e["estimate"] is not None), key=lambda e: e["estimate"]):
        for word, entry in (("Largest", measured[-1]), ("Smallest", measured[0])):
            name = Span(entry["experiment"], link=entry_anchor("test", entry))
            lines.append([f"{word} effect: ", name, f". {effect(entry, results)}"])
    labels = Counter(label for entry in entries for label in entry["labels"])
    return lines + [
        [Span(label_name(label), "caveat"), f" in {n} of {len(entries)}."]
        for label, n in labels.most_common()
    ]


def _qualified(result: Json) -> str:
    labels = [label_name(label) for label in result["labels"] if label != ORACLE]
    return result["verdict"] + (f" ({'; '.join(labels)})" if labels else "")


def design(context: Context) -> Section:
    results, analysis = context.results, context.analysis
    rows = [
        [
            Span(one["name"], link=anchor("experiment", one["name"])),
            one["role"],
            one["data"]["name"],
            one["network"]["name"],
            listed(one["training_environments"]),
            listed(one["unseen_environments"]),
            *(number(count, ",") for count in (one["planned_replicates"], one["trials"], len(one["arms"]))),
        ]
        for one in results["experiments"]
    ]
    header = ["Experiment", "Role", "Data", "Network", "Trained on", "Unseen", "Replicates", "Trials", "Arms"]
    caption = "The experiments."
    if any(SETTING.match(name) for one in results["experiments"] for name in one["training_environments"]):
        caption += " A number in brackets sets how the spurious feature goes with the label there."
    share, tau = f"{100 * analysis['quantile']:g}%", analysis["margin_tau"]
    strategies = {
        "S1 (oracle)": "the best worst-case validation accuracy over all environments. It looks at the "
        "unseen environments, so it gives a ceiling that cannot be had in practice.",
        "S2": "the same over the training environments only.",
        "S3a": f"of the {share} of trials with the lowest held-out penalty, the most accurate.",
        "S3b": f"of the {share} most accurate trials, that with the lowest penalty. Both S3 rules first set "
        f"aside trials within {analysis['guard_points']:g} points of the constant predictor (the guard), "
        "because predicting nothing has no penalty.",
    }
    terms = {
        "supported, contradicted": f"the whole {confidence(results)} interval lies above zero, or below it.",
        "equivalent": f"the interval lies within ±{analysis['margin_points']:g} points (±{tau:g} for τ).",
        "inconclusive": "none of these. It is no evidence that there is no effect.",
        "not testable": "the data cannot tell the arms apart, or SDA cannot rank the mechanisms.",
        "descriptive": f"no test, with under {analysis['min_replicates']} replicates or, for τ, under "
        f"{analysis['min_mechanisms']} mechanisms.",
        "confirmed": f"still significant after Holm's correction over the {results['family_size']} pairs of "
        "hypothesis and experiment that the protocol declared. Everything else here is exploratory.",
        ORACLE: "the trials were selected by S1.",
        FRAGILE: "the support is fragile: one more replicate as bad as the worst seen would remove it.",
        NEGLIGIBLE: "supported, but smaller than the margin of equivalence.",
        NO_BETTER_THAN_CONSTANT: "the winning arm (for τ, every arm) is not shown to beat always "
        "predicting the most common class.",
        NOT_REDUCED: f"the selected model keeps over {analysis['enforced_ratio']:g} of ERM's held-out "
        "penalty, so the optimisation may have failed rather than the method.",
        label_name(PREFERS_SPURIOUS): f"the oracle's penalty is over {analysis['spurious_ratio']:g} times "
        "ERM's. The method `oracle` is ERM trained with the spurious feature randomised (random colours, on "
        "Colored MNIST). It still depends a little on that feature, so this does not show what the penalty "
        "makes of a model that ignores it. Only `tied-oracle` ignores it by construction, and is used where "
        f"the study has it. results.json calls this label `{PREFERS_SPURIOUS}`.",
        DIVERGED_BASELINE: "the result rests on replicates in which the baseline never trained, so it is "
        "not confirmed.",
        "across mechanisms": "τ's preregistered test holds the mechanisms fixed. This one shuffles them, and "
        "asks whether their means agree more than by chance. The answer follows the weaker of the two.",
        NEEDS_COLLAPSE: "the verdict on τ changes once outcomes are raised to the constant predictor's.",
    }
    blocks: list[Block] = [
        Paragraph(
            "Empirical risk minimisation (ERM) fits the training environments as they are. Generalised "
            "invariant risk minimisation (G-IRM) adds a penalty on how much an adaptation mechanism could "
            "still improve the model in any one of them. With the last layer as the mechanism (A1) it is "
            "IRM; A2 rescales hidden channels, and A3 adds residual adapters. Supervised domain adaptation "
            "(SDA) uses the same mechanism to adapt an ERM model to each environment."
        ),
        Paragraph(
            "A replicate is a fresh data draw, split and list of hyperparameter trials, shared by all "
            "arms. A selection strategy picks one trial for each arm and replicate, and never sees a test "
            "part. The outcome is that trial's worst-case accuracy: its lowest test accuracy over the "
            "environments, in percentage points. Conclusions hold for these data sets, networks, "
            "mechanisms and search ranges."
        ),
        Table("experiments", caption, header, rows),
        *_mechanisms(results),
        Section("Selection strategies", "strategies", [_definitions(strategies)], folded=False),
        Section("Verdicts and labels", "terms", [_definitions(terms)], folded=True),
    ]
    opening = [Paragraph(results["description"])] if results["description"] else []
    return Section("Design", "design", [*opening, *blocks])


def _mechanisms(results: Json) -> list[Section]:
    """Those of girm's own mechanisms and signs that an arm uses."""
    names = {arm["mechanism"] or "" for one in results["experiments"] for arm in one["arms"]}
    parts = {part for name in names for part in re.split(r"([+@])", name)}
    used = {name: text for name, text in MECHANISMS.items() if name in parts}
    return (
        [Section("What each mechanism adapts", "mechanisms", [_definitions(used)], folded=True)]
        if used
        else []
    )


def _definitions(terms: dict[str, str]) -> Bullets:
    return Bullets([[Span(term, "strong"), f": {text}"] for term, text in terms.items()])
