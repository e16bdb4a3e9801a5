"""The paper's methods and terms, in words."""

import re

from analysis.invariance.concordance import NEEDS_COLLAPSE
from analysis.invariance.controls import NOT_REDUCED, PREFERS_SPURIOUS
from analysis.report.document import Block, Paragraph, Section
from analysis.report.sections.context import Context, definitions
from study.protocol.schema import Analysis

NAMES = {
    "H1p": "H1′",
    "H1pp": "H1″",
    "S3a_unguarded": "S3a, unguarded",
    "S3b_unguarded": "S3b, unguarded",
    "S3a_fit": "S3a, unguarded, training",
    "S3b_fit": "S3b, unguarded, training",
    PREFERS_SPURIOUS: "penalty lower for ERM than for the oracle",  # the stored label says more than is shown
}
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


def design(context: Context) -> list[Block]:
    analysis = context.results.analysis
    opening = (
        "Empirical risk minimisation (ERM) fits the training environments as they are. Generalised "
        "invariant risk minimisation (G-IRM) adds a penalty on how much an adaptation mechanism could "
        "still improve the model in any one of them. With the last layer as the mechanism (A1) it is "
        "IRM; A2 rescales hidden channels, and A3 adds residual adapters. Supervised domain adaptation "
        "(SDA) uses the same mechanism to adapt an ERM model to each environment. The strategies S3a and S3b "
        f"shortlist {100 * analysis.quantile:g}% of the trials. They first set aside those within "
        f"{analysis.guard_points:g} points of the constant predictor (the guard), because predicting nothing "
        "has no penalty."
    )
    parts = {part for arm in context.results.arms for part in re.split(r"([+@])", arm.mechanism or "")}
    used = definitions({name: text for name, text in MECHANISMS.items() if name in parts})
    listing = Section("What each mechanism adapts", "mechanisms", [used], folded=True)
    return [Paragraph(opening), *[listing] * bool(used.items)]


def terms(analysis: Analysis) -> dict[str, str]:
    return {
        NOT_REDUCED: f"the selected model keeps over {analysis.enforced_ratio:g} of ERM's held-out "
        "penalty, so the optimisation may have failed rather than the method.",
        NAMES[PREFERS_SPURIOUS]: f"the oracle's penalty is over {analysis.spurious_ratio:g} times "
        "ERM's. The method `oracle` is ERM trained with the spurious feature randomised (random colours, on "
        "Colored MNIST). It still depends a little on that feature, so this does not show what the penalty "
        "makes of a model that ignores it. Only `tied-oracle` ignores it by construction, and is used where "
        f"the study has it. results.json calls this label `{PREFERS_SPURIOUS}`.",
        "τ": "runs from −1 (opposite rankings) to +1 (the same), with a margin of "
        f"±{analysis.margin_tau:g}. It is descriptive with under {analysis.min_mechanisms} mechanisms, and "
        "not testable if SDA cannot rank them.",
        "across mechanisms": "τ's preregistered test holds the mechanisms fixed. This one shuffles them, and "
        "asks whether their means agree more than by chance. The answer follows the weaker of the two.",
        NEEDS_COLLAPSE: "the verdict on τ changes once outcomes are raised to the constant predictor's.",
    }
