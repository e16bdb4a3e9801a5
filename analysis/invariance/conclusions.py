"""What follows from the study as a whole for the paper."""

from pydantic import Field

from analysis.evidence.models import Entry, Model, Results
from analysis.invariance.expectations import Expected, over_the_study

TITLE = "Generalized Invariant Risk Minimization"
# A protocol that was frozen by girm 0.3 or earlier has all its interpretations, as bare sentences.
# Those that begin so concern only these data sets.
ABOUT_DATA = {
    "Anti-causal teacher data": {"teacher_anticausal", "teacher_causal"},
    "Background and foreground Colored MNIST": {"background_mnist"},
    "ImageNet-C and ImageNet-R": {"imagenet_c", "imagenet_r"},
}


class Conclusions(Model):
    """The paper's expectations are judged over the whole study. No other study has these conclusions."""

    expectations: dict[str, Expected] = Field(default={})


def conclude(results: Results) -> None:
    for entry in results.every_entry:
        beside = _beside(entry)
        if beside:
            entry.beside = beside
    if results.title != TITLE:
        return
    results.add(Conclusions(expectations=over_the_study(results.experiments)))
    used = {experiment.data.name for experiment in (*results.experiments, *results.earlier_experiments)}
    absent = tuple(start for start, data_sets in ABOUT_DATA.items() if not data_sets & used)
    results.relevant_interpretations = [one for one in results.interpretations if not one.startswith(absent)]


def _beside(entry: Entry) -> list[str]:
    """IRMv1 can be far stronger than A1; and where A1 is best, a win over ERM may be IRM's alone."""
    found = []
    if "against_irmv1" in entry.sensitivity:
        found.append("against_irmv1")
    others = entry.sensitivity.get("without_A1")
    if others and others.best_arm != entry.best_arm:
        found.append("without_A1")
    return found
