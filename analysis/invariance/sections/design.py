"""The paper's methods and terms, in words."""

import re

from analysis.evidence.models import Entry, Results
from analysis.invariance.concordance import NEEDS_COLLAPSE
from analysis.invariance.controls import NOT_REDUCED, PREFERS_SPURIOUS
from analysis.invariance.sections.reading import TITLE, is_papers
from analysis.report.document import Span
from analysis.report.wording import listed
from study.invariance.selection import IRM, VARIANTS
from study.protocol.schema import Arm
from study.selection import STRATEGIES

NAMES = {
    "H1p": "H1′",
    "H1pp": "H1″",
    "S3a_unguarded": "S3a, unguarded",
    "S3b_unguarded": "S3b, unguarded",
    "S3a_fit": "S3a, unguarded, training",
    "S3b_fit": "S3b, unguarded, training",
    PREFERS_SPURIOUS: "penalty lower for ERM than for the oracle",  # the stored label says more than is shown
}
# What each adapts.
MECHANISMS = {
    "irmv1": "one scale on the logits",
    "A1": "the last layer",
    "A2": "each hidden channel's scale and shift",
    "A2-scale": "each hidden channel's scale",
    "A2-shift": "each hidden channel's shift",
    "A3-in": "the hidden weights, by one number for each input channel",
    "A3-out": "the hidden weights, by one number for each output channel",
    "A3-kernel": "the hidden weights, by one number for each kernel position",
    "A3-1x1": "the hidden weights, at each kernel's centre",
    "A3-all": "every hidden weight",
    "basis": "the logits, by non-linear functions",
    "offset": "a number added to each output",
    "phase": "the phase of a complex output",
    "lora": "the weights, by a low-rank update",
    "norm": "each normalisation's scale and shift",
}
METHODS = {
    "girm": "",
    "girm-centred": "; only differences between environments are penalised",
    "girm-alm": "; enforced by an augmented Lagrangian",
    "girm-centred-alm": "; only differences between environments count, by an augmented Lagrangian",
}
KNOWN_AS = {IRM: "IRM", "irmv1": "IRMv1"}
TERM = re.compile(r"([^(@]*)(?:\((.*)\))?(?:@(.*))?")


def introduction(results: Results) -> list[str | Span]:
    if results.title != TITLE:
        return []
    return [
        "This runs the study proposed in Schneider et al., ",
        Span(TITLE, "cite"),
        " (NeurIPS 2020 pre-registration workshop). ERM is ordinary training. IRM adds a penalty on how far "
        "adapting the last layer would help in any one environment; G-IRM does so for other ways to adapt, "
        "its mechanisms. ",
    ]


def spoken(entry: Entry, arms: list[str], results: Results) -> str:
    if arms == entry.arms and arms[1:] and is_papers(entry, results):
        return "G-IRM at its best"
    own = [arm for arm in results.members(entry)[0].arms if [arm.name] == arms]
    return next((KNOWN_AS.get(a.name, "") for a in own if (a.method, a.mechanism) == ("girm", a.name)), "")


def _adapted(mechanism: str) -> str:
    phrases = []
    for term in mechanism.split("+"):
        name, argument, layers = match.groups() if (match := TERM.fullmatch(term)) else (term, None, None)
        phrase = MECHANISMS.get(name, f"by the mechanism {name}")
        if argument:
            phrase += (
                f" ({'rank' if name == 'lora' else 'share of channels:' * (name in MECHANISMS)} {argument})"
            )
        if layers and layers != "all":
            where = f"the {layers} hidden layer" if layers.isalpha() else f"hidden layers {layers}"
            phrase += f", in {where}"
        phrases.append(phrase.replace("( ", "("))
    return listed(phrases, len(phrases))


def meaning(arm: Arm) -> str:
    if not (arm.mechanism and arm.method in METHODS):
        return ""
    return f"{KNOWN_AS.get(arm.mechanism, 'G-IRM')}, adapting {_adapted(arm.mechanism)}{METHODS[arm.method]}"


def terms(results: Results) -> dict[str, dict[str, str]]:
    analysis = results.analysis
    named = {arm.name for arm in results.arms}
    mechanisms = (arm.mechanism for arm in results.arms if arm.mechanism and arm.mechanism not in named)
    labels = {
        NOT_REDUCED: f"the selected model keeps over {analysis.enforced_ratio:g} of ERM's held-out "
        "penalty, so the optimisation may have failed rather than the method.",
        NAMES[PREFERS_SPURIOUS]: f"the oracle's penalty is over {analysis.spurious_ratio:g} times ERM's. The "
        "method oracle still depends a little on the spurious feature, so this does not show what the "
        "penalty makes of a model that ignores it. tied-oracle does ignore it, and is used where the study "
        f"has it. results.json calls this “{PREFERS_SPURIOUS}”.",
        NEEDS_COLLAPSE: "the verdict on τ changes once outcomes are raised to the constant predictor's.",
    }
    words = {
        "ERM": "empirical risk minimisation: ordinary training.",
        "IRM": "invariant risk minimisation. Here it is G-IRM with the last layer as its mechanism (A1).",
        "IRMv1": "the IRM paper's practical form, which adapts one scale on the logits.",
        "G-IRM": "generalised IRM: it penalises how far a mechanism could still improve the model in any one "
        "environment.",
        "mechanism": "a way to adapt a network, by rescaling channels (A2) or adding to weights (A3).",
        "λ": "the penalty's weight.",
        "penalty_weight": "λ; or, with calibration_batches, the penalty's gradient as a multiple of the "
        "risk's when the penalty is switched on (κ).",
        "SDA": "supervised domain adaptation: a mechanism adapts ERM's model to one environment.",
        "τ": "Kendall's rank correlation, from −1 (opposite rankings) to +1 (the same).",
        "mechanisms held fixed": "the test concerns only these very ones. A test across mechanisms asks "
        "whether their rankings agree more than by chance, and the answer follows the weaker.",
    }
    guard = (
        f" The shortlist is {100 * analysis.quantile:g}% of the trials, after those within "
        f"{analysis.guard_points:g} points of a constant prediction, which has no penalty, are set aside."
    )
    used = {name for entry in results.every_entry for name in (entry.strategy, *entry.strategies)}
    strategies = {
        NAMES.get(name, name): f"picks the run with {STRATEGIES[name].description}."
        + (" No trial is set aside first." if name in VARIANTS else guard)
        for name in ("S3a", "S3b", *VARIANTS)
        if name in used
    }
    return {
        "strategies": strategies,
        "arms": {name: f"the mechanism that adapts {_adapted(name)}." for name in mechanisms},
        "terms": labels,
        "words": words,
    }
