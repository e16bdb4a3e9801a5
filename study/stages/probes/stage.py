"""What is recorded about representations, named as in docs/records.md."""

from functools import cached_property

from torch import Tensor

from study.metrics.scores import Models
from study.protocol.plan import Run
from study.stages.base import Stage
from study.stages.followup import Followup, Numbers
from study.stages.probes import cka, decoding
from study.stages.probes.sample import Sample, features, paired_sample
from study.store.shards import Record


class Probes(Stage):
    """Light probes of every run, and full ones of the selected."""

    @cached_property
    def _light(self) -> Sample | None:
        return paired_sample(self.draw, self.experiment.evaluation.probe_samples)

    @cached_property
    def _full(self) -> Sample | None:
        return paired_sample(self.draw, self.experiment.probes.samples)

    def every_run(self, models: Models) -> dict[str, Tensor]:
        return light_probes(models, self._light) if self._light and models.network.layers else {}

    def measure(self, model: Models, erm: Models | None = None) -> Numbers:
        if not (self._full and model.network.layers):
            return {}
        return full_probes(model, erm, self._full, self.experiment.probes.folds)

    def needs(self, followup: Followup) -> list[Run]:
        """ERM's finite runs in the trials that were chosen."""
        trials = {run.trial for run in followup.chosen}
        erm = [run for run in followup.replicate.runs if run.arm is followup.experiment.erm]
        return [run for run in erm if run.trial in trials and run.id in followup.finite]

    def records(self, kind: str, followup: Followup) -> list[Record]:
        references = {run.trial: run for run in self.needs(followup)}

        def measure(run: Run) -> Numbers:
            erm = references.get(run.trial, run)  # at its final checkpoint
            return self.measure(followup.model(run), None if erm.id == run.id else followup.model(erm))

        return self.each_chosen(kind, followup, measure)


def light_probes(models: Models, sample: Sample) -> dict[str, Tensor]:
    """Measures linear CKA and a linear decoder on every run. Each result has the shape [S]."""
    metrics = {}
    for depth, found in features(models, sample).items():
        metrics[f"cka/linear/{depth}"] = cka.across_environments(found, "linear")
        metrics |= {
            f"decode/ridge/{target}/{depth}": v for target, v in decoding.ridge(found, sample).items()
        }
    return metrics


def full_probes(model: Models, erm: Models | None, sample: Sample, folds: int) -> dict[str, float]:
    """Probes one selected model, and compares it with the ERM model of its trial if there is one."""
    metrics = {}
    reference = features(erm, sample) if erm else {}
    for depth, found in features(model, sample).items():
        for kernel in ("linear", "rbf"):
            metrics[f"cka/{kernel}/{depth}"] = float(cka.across_environments(found, kernel))
            if depth in reference:
                metrics[f"cka_erm/{kernel}/{depth}"] = float(
                    cka.between_models(found, reference[depth], kernel)
                )
        for decoder in ("logistic", "svc"):
            decoded = decoding.decode(found[0].cpu().numpy(), sample, decoder, folds)
            metrics |= {f"decode/{decoder}/{target}/{depth}": value for target, value in decoded.items()}
    return metrics
