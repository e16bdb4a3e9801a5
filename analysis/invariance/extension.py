"""How the G-IRM paper's analyses enter the harness, as a plugin's would."""

from typing import Any

from analysis.evidence.models import Entry, Result, Results
from analysis.hooks import Extension
from analysis.invariance import controls
from analysis.invariance.sections import design, expectations, experiments, reading
from analysis.report.document import Block
from analysis.report.sections.context import View
from study.invariance.selection import VARIANTS


class Invariance(Extension):
    strategies = ("S3a", "S3b", *VARIANTS)
    labels = (controls.NOT_REDUCED, controls.PREFERS_SPURIOUS)
    names = design.NAMES
    analyses = controls.ANALYSES

    terms = staticmethod(design.terms)
    panels = staticmethod(experiments.panels)
    control_columns = staticmethod(experiments.control_columns)
    sections = staticmethod(reading.reading)
    introduction = staticmethod(design.introduction)
    spoken = staticmethod(design.spoken)
    meaning = staticmethod(design.meaning)
    representations = staticmethod(expectations.of_study)

    def concerns(self, results: Results) -> bool:
        asked = (
            one.strategy in self.strategies or one.test in ("concordance", "correlation")
            for one in results.questions
        )
        return any(arm.mechanism for arm in results.arms) or any(asked)

    def beside(self, entry: Entry) -> dict[str, Result]:
        """IRMv1 can be far stronger than A1; and where A1 is best, a win over ERM may be IRM's alone."""
        scalar, others = (entry.sensitivity.get(key) for key in ("against_irmv1", "without_A1"))
        found = {"Against the scalar IRMv1": scalar} if scalar else {}
        if others and others.best_arm != entry.best_arm:
            found[f"Without {entry.best_arm}, which is IRM"] = others
        return found

    def experiment(self, view: View, kept: Any) -> list[Block]:
        if kept is None:
            return []
        return [
            *view.part("Adaptation", experiments.adaptation(view)),
            *view.part("Penalties", [*experiments.penalties(view, kept), *experiments.calibration(view)]),
            *view.part("The paper's expectations of representations", expectations.of_experiment(view)),
        ]
