"""A class in DomainBed's form, which girm runs unedited. One from a DomainBed checkout is wrapped alike."""

import torch
from torch import nn
from torch.nn import functional

from girm.extend import domainbed, register


class Smoothed(nn.Module):
    """ERM with label smoothing, on a head of its own."""

    def __init__(
        self, input_shape: tuple[int, ...], num_classes: int, num_domains: int, hparams: dict
    ) -> None:
        super().__init__()
        self.smoothing = hparams["smoothing"]
        self.network = nn.Sequential(nn.Linear(input_shape[0], 128), nn.ReLU(), nn.Linear(128, num_classes))
        self.optimizer = torch.optim.Adam(
            self.parameters(), hparams["lr"], weight_decay=hparams["weight_decay"]
        )

    def update(self, minibatches: list[tuple[torch.Tensor, torch.Tensor]], unlabeled: None = None) -> dict:
        x, y = map(torch.cat, zip(*minibatches, strict=True))
        loss = functional.cross_entropy(self.predict(x), y, label_smoothing=self.smoothing)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item()}

    def predict(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)


register("smoothed")(domainbed(Smoothed, search={"smoothing": {"uniform": [0.05, 0.3]}}))
