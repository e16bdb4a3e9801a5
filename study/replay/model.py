"""A trained run as an ordinary `nn.Module`, and its outputs as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from study.data.base import Draw
from study.data.survey import class_names
from study.errors import InputError
from study.networks.base import Network, Weights

BATCH = 256


class Model(nn.Module):
    """Raw data in, logits out. It prepares data as the run's own was, and is always in evaluation mode.

    Raw data is a DataFrame with a table's columns, an array laid out as in the .npz file, a list of image
    files, or else an array of rows. `classes` has the classes in order, and `state_dict` the run's
    weights.
    """

    def __init__(self, network: Network, state: Weights, draw: Draw) -> None:
        super().__init__()
        self.classes = [] if network.signature.targets else class_names(draw)
        self._network = network
        self._encode = draw.encode
        self._decode = draw.decode
        self._target_scale = draw.target_scale
        fixed = network.buffers() if network.layers else state  # only its trainer can read another's state
        for name, tensor in state.items():
            *path, last = name.split(".")
            owner = self
            for part in path:
                owner = owner._modules.setdefault(part, nn.Module())  # type: ignore[assignment]
            if name in fixed or not tensor.is_floating_point():
                owner._buffers[last] = tensor
            else:
                owner._parameters[last] = nn.Parameter(tensor)
        self._opaque: dict[torch.device, Weights] = {}
        self.eval()

    def forward(self, raw: Any) -> Tensor:
        """Gives logits [n, outputs]. Two classes share one logit, which is the second's."""
        return self._outputs(self._rows(raw))

    @torch.no_grad()
    def predict(self, raw: Any) -> pd.DataFrame:
        """Each row's class and probabilities or, for a regression, its estimate in the target's unit."""
        outputs = torch.cat([self._outputs(rows) for rows in self._rows(raw).split(BATCH)])
        index = raw.index if isinstance(raw, pd.DataFrame) else None
        return pd.DataFrame(predicted(outputs, self.classes, self._target_scale), index=index)

    def _rows(self, raw: Any) -> Tensor:
        rows = self._encode(raw)
        if not len(rows):
            raise InputError("expected at least one row")
        return rows

    def _outputs(self, rows: Tensor) -> Tensor:
        network = self._network
        state = self.state_dict(keep_vars=True)
        like = state[f"{network.layers[0].name}.weight"] if network.layers else next(iter(state.values()))
        x = self._decode(rows.to(like.device))
        shape = network.signature.shape
        if x.shape[1:] != shape:
            raise InputError(f"expected rows of the shape {shape}, not {tuple(x.shape[1:])}")
        x = network.cast(x, like.dtype if network.layers else torch.float32)
        weights = {name: w[None] for name, w in state.items()}
        if not network.layers:  # a new mapping would have its predictor built anew, or even fitted
            weights = self._opaque.setdefault(like.device, weights)
        return network.forward(weights, x[None]).logits[0]


def predicted(outputs: Tensor, classes: Sequence[str], scale: tuple[float, float]) -> dict[str, np.ndarray]:
    """Turns outputs [n, outputs] into a table's columns. A regression has no classes."""
    outputs = outputs.cpu().double()
    if not classes:
        return in_unit("estimate", outputs, scale)
    logits = torch.cat([torch.zeros_like(outputs), outputs], 1) if outputs.shape[1] == 1 else outputs
    shares = logits.softmax(1).numpy().T
    names = {"prediction": np.array(classes)[logits.argmax(1).numpy()]}
    return names | {f"probability/{name}": column for name, column in zip(classes, shares, strict=True)}


def in_unit(name: str, values: Tensor, scale: tuple[float, float]) -> dict[str, np.ndarray]:
    """Standardised values [n, 1], or a complex number's two parts [n, 2], as the data has them."""
    mean, deviation = scale
    columns = (mean + deviation * values.cpu().double()).numpy().T
    return dict(zip((name, f"{name}_imaginary"), columns, strict=False))
