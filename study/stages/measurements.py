"""An experiment's stages, and all that is measured on each of its runs."""

from functools import cached_property

from torch import Tensor

from study.data.base import Draw
from study.metrics.scores import Models, of_stack, reference_changes, reference_scores, scores
from study.protocol.schema import ALWAYS_MEASURED, Experiment
from study.stages import STAGES
from study.stages.base import Stage


def stages_of(experiment: Experiment) -> dict[str, type[Stage]]:
    return {name: STAGES[name] for name in experiment.stage_names}


class Measurements:
    """All that one replicate's runs record of their final weights."""

    def __init__(self, experiment: Experiment, draw: Draw) -> None:
        self.experiment = experiment
        self.draw = draw
        self.stages = {name: kind(experiment, draw) for name, kind in stages_of(experiment).items()}

    @cached_property
    def reference(self) -> dict[str, float]:
        """What needs no model, so that a run which diverged has it too."""
        return reference_scores(self.draw, self.experiment.evaluation)

    @cached_property
    def reference_changes(self) -> dict[str, Tensor]:
        return reference_changes(self.draw, self.experiment.evaluation)

    def __call__(self, models: Models) -> dict[str, Tensor]:
        found = {name: v for stage in self.stages.values() for name, v in stage.every_run(models).items()}
        return scores(models, self.experiment, found)

    def left_out(self, models: Models, name: str) -> dict[str, Tensor]:
        """Measures models that were trained without this training environment on its training split."""
        settings = self.experiment.evaluation
        part = next(environment.fit for environment in self.draw.training if environment.name == name)
        labels = part.y[: settings.max_samples]
        outputs = models.outputs(part, settings.max_samples)
        return {
            f"left_out/fit/{metric}/{name}": of_stack(metric, labels, outputs, "fit", name).to(models.device)
            for metric in ALWAYS_MEASURED | settings.metrics
        }
