"""Every mechanism's penalty on every finished run: what S3 selects by, and what the controls compare."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from study.data.base import Part
from study.errors import InputError
from study.invariance.mechanisms.adapter import Adapter
from study.invariance.mechanisms.gradients import Rows
from study.invariance.mechanisms.placement import Placement
from study.invariance.selection import recorded_mechanisms
from study.metrics.scores import Models, averages, sums
from study.stages.base import Stage


class HeldOutPenalties(Stage):
    """Records each mechanism's penalty, as the inner product of the gradients in α on the even and on the
    odd rows. The same pass gives the accuracy and the risk."""

    def every_run(self, models: Models) -> dict[str, Tensor]:
        if not models.network.layers:
            return {}
        placed = {}
        for name in recorded_mechanisms(self.experiment, models.arm):
            with suppress(InputError):  # an arm's own network may lack the layers of another's mechanism
                placed[name] = Adapter(name, models.network).placements
        placements = list(dict.fromkeys(p for each in placed.values() for p in each))
        metrics = {}
        for environment in self.draw.environments:
            for split, part in environment.parts().items():
                if split == "test":
                    continue
                where = f"{split}/{environment.name}"
                scores, products = self._pass(models, part, placements)
                metrics[f"accuracy/{where}"], metrics[f"risk/{where}"] = scores
                for name, each in placed.items():
                    total = torch.stack([products[p] for p in each]).sum(0)
                    metrics[f"penalty/{split}/{name}/{environment.name}"] = total
        return metrics

    def _pass(
        self, models: Models, part: Part, placements: Sequence[Placement]
    ) -> tuple[tuple[Tensor, Tensor], dict[Placement, Tensor]]:
        network = models.network.tapping(p.layer.name for p in placements)
        settings = self.experiment.evaluation
        rows = min(len(part), settings.max_samples)
        halved = min(rows, settings.penalty_samples) // 2 * 2
        totals = models.totals(part, torch.arange(halved, rows))
        halves: dict[Placement, list[Tensor]] = {}
        for x, labels in models.chunks(part, torch.arange(halved).view(-1, 2).T) if halved else ():
            # Gradients are taken in activations; a bias that asks for one has them recorded.
            weights = {n: w.detach().requires_grad_(n.endswith(".bias")) for n, w in models.weights.items()}
            with torch.enable_grad():
                output = network.forward(weights, x)
                batch = Rows(
                    network,
                    weights,
                    x,
                    labels,
                    row_weights=2 / halved,
                    groups=2,
                    output=output,
                    training=False,
                )
                found = batch.gradients(placements)
            totals = totals + sums(output.logits.detach(), labels)
            for placement, gradients in found.items():
                if placement in halves:
                    torch._foreach_add_(halves[placement], gradients)
                else:
                    halves[placement] = gradients
        products = {p: totals.new_zeros(models.count) for p in placements}
        for placement, gradients in halves.items():
            for g in gradients:
                products[placement] += (g[:, 0] * g[:, 1]).flatten(1).sum(1, dtype=torch.float64)
        return averages(totals, rows), products
