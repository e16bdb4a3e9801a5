"""What every name in the report means."""

from statistics import mode

from analysis.evidence.models import NEGLIGIBLE, NO_BETTER_THAN_CONSTANT, ORACLE
from analysis.report.document import Bullets, Section, Span
from analysis.report.sections.context import Context, anchor
from analysis.report.wording import confidence, display, listed
from study.protocol.schema import Arm, Experiment
from study.selection import STRATEGIES

Glossary = dict[str, dict[str, str]]  # a part's anchor -> term -> meaning
PARTS = {
    "arms": "Arms",
    "strategies": "Selection strategies",
    "terms": "Verdicts and caveats",
    "words": "Other terms",
}
# The methods' own docstrings are out of reach, because reading them would import torch.
METHODS = {
    "erm": "ordinary training on the mean risk (empirical risk minimisation)",
    "erm-reset": "a control: ERM with the fresh optimiser that a penalised arm gets",
    "erm-tuned": "ERM with a tuned weight for each environment",
    "erm-pooled": "ERM with the same weight for every row",
    "oracle": "a yardstick: ERM on data whose spurious feature was made random",
    "tied-oracle": "a yardstick: ERM that cannot see the spurious feature",
    "vrex": "V-REx, which penalises the variance of the environments' risks",
    "mmrex": "MM-REx, which minimises the worst extrapolation of the environments' risks",
    "sil": "SIL, which penalises the variance of the environments' gradient norms",
    "groupdro": "GroupDRO, which gives more weight to the environments with higher risk",
    "coral": "CORAL, which matches the features' means and covariances across environments",
    "mmd": "MMD, which matches the features' distributions across environments by a kernel",
    "mixup": "Mixup, which blends rows of different environments",
    "dann": "DANN, which hides the environment from an adversary",
    "cdann": "CDANN, which hides the environment from an adversary within each class",
    "mldg": "MLDG, which asks that a step on some environments helps on another",
    "iga": "IGA, which penalises the variance of the environments' gradients",
    "fishr": "Fishr, which matches the variances of per-row gradients across environments",
    "sd": "spectral decoupling, which penalises large logits",
    "ib-erm": "ERM with a penalty on the features' variance",
    "ib-irm": "IRMv1 with a penalty on the features' variance",
    "mri": "MRI, which asks that output and label go together alike in every environment",
    "mri-alm": "MRI, enforced by an augmented Lagrangian",
}
WORDS = {
    "environment": "one domain of the data. An unseen one is tested on, and never trained on.",
    "arm": "one method with its settings.",
    "trial": "one draw of hyperparameters, shared by all arms. An arm trained in a trial is a run.",
    "replicate": "one repeat of the whole search, with fresh data splits, seeds and trials.",
    "worst-case": "the lowest score over the environments.",
    "constant prediction": "the same answer for every input, such as the commonest class.",
    "point": "one percentage point of accuracy, or 0.01 of another metric.",
}
PROBES = {
    "CKA": "centred kernel alignment: how alike two sets of features are, from 0 to 1.",
    "Decoding": "how well a simple classifier reads something from a layer's features, cross-validated.",
}


def glossary(context: Context) -> Glossary:
    results, analysis = context.results, context.results.analysis
    meanings: dict[str, dict[str, list[str]]] = {}
    for one in context.evidence.protocol.experiments:
        for arm in one.arms:
            meanings.setdefault(arm.name, {}).setdefault(_meaning(context, one, arm), []).append(one.name)
    used = [*(name for arm in results.arms for name in arm.outcome), *(e.strategy for e in results.questions)]
    used += [name for entry in results.every_entry for name in (entry.strategy, *entry.strategies)]
    found: Glossary = {
        "arms": {
            name: " ".join(
                text + f", in {listed(where, 3)}" * (len(own) > 1) + "." for text, where in own.items()
            )
            for name, own in meanings.items()
        },
        "strategies": {
            display(name): f"picks the run with {STRATEGIES[name].description}."
            if STRATEGIES[name].description
            else "picks a run as its plugin defines."
            for name in context.strategies(used)
        },
        "terms": {
            "supported": "the whole interval lies above zero: better.",
            "contradicted": "the whole interval lies below zero: worse.",
            "equivalent": "the whole interval lies within the margin, where an effect is too small to "
            "matter.",
            "inconclusive": "the interval allows both no effect and one that matters, or a stated reason "
            "keeps a win from counting.",
            "not testable": "the data cannot tell the arms apart.",
            "descriptive": f"not tested, as with under {analysis.min_replicates} replicates.",
            "confirmatory": f"registered before any run as a test. All such tests ({results.family_size} "
            "here) "
            f"share the error rate of {analysis.alpha:g}, so that their intervals hold together.",
            "exploratory": f"outside the confirmatory tests, with a {confidence(analysis.alpha)} interval "
            "that is not "
            "corrected for their number.",
            "secondary": "said of an experiment or arm that is there to be explored.",
            ORACLE: "the strategy looks at the unseen environments, which practice cannot do.",
            NEGLIGIBLE: "supported, but too small to matter.",
            NO_BETTER_THAN_CONSTANT: "the winning arm (without one, every arm) is not shown to beat a "
            "constant prediction.",
        },
        "words": WORDS | (PROBES if any(arm.probes for arm in results.arms) else {}),
    }
    for extension in context.extensions:
        found |= {part: found[part] | terms for part, terms in extension.terms(results).items()}
    return found


def _meaning(context: Context, experiment: Experiment, arm: Arm) -> str:
    """With the settings that set it apart from the first arm, and from a method that most arms have."""
    own = next(filter(None, (each.meaning(arm) for each in context.extensions)), None)
    commonest = mode(other.method for other in experiment.arms)
    alike = [other for other in experiment.arms if other.method == commonest]
    majority = 2 * len(alike) > len(experiment.arms)

    def usual(key: str, value: object) -> bool:
        shared = majority and all(getattr(other.training, key) == value for other in alike)
        return shared or getattr(experiment.arms[0].training, key) == value

    settings = {key: value for key, value in arm.training if not usual(key, value)} | arm.options
    settings |= {"network": arm.network.name} if arm.network else {}
    named = f", {arm.method}" * (arm.method != arm.name)
    text = own or METHODS.get(arm.method) or f"a method from a plugin{named}"
    return text + f" ({', '.join(f'{key}: {value}' for key, value in settings.items())})" * bool(settings)


def definitions(terms: dict[str, str]) -> Bullets:
    return Bullets([[Span(term, "strong"), f": {text}"] for term, text in terms.items()], small=True)


def section(found: Glossary) -> Section:
    """A term that two parts define, such as an arm named point, is linked to the first."""
    blocks, seen = [], set[str]()
    for part, terms in found.items():
        listing = definitions(terms)
        listing.anchors = [anchor("term", term, *[part] * (term in seen)) for term in terms]
        seen |= {*terms}
        blocks.append(Section(PARTS[part], part, [listing]))
    return Section("Glossary", "glossary", [*blocks])
