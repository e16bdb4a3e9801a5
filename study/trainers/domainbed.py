"""Runs an unedited DomainBed `Algorithm`. DomainBed is not imported: any class of that shape will do."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field, create_model
from torch import Tensor, nn

from study.errors import InputError, RunError, expected_one_of
from study.methods.base import Method
from study.networks.base import Weights
from study.protocol.settings import Settings, Value
from study.trainers.base import Predictor, Problem, Trainer, generators_kept
from study.trainers.hparams import Hparams, WatchedHparams, names_read

FOR_THE_OPTIMISER = ("lr", "weight_decay")
FOR_THE_LOOP = ("batch_size", "steps")


class Wrapped(Method):
    trainer = "domainbed"
    needs_classes = True
    algorithm: ClassVar[Any]
    fixed: ClassVar[dict[str, Any]]
    without: ClassVar[tuple[str, ...]]


def domainbed(
    algorithm: type,
    *,
    search: Mapping[str, Any] | None = None,
    hparams: Mapping[str, Any] | None = None,
    without: Collection[str] = (),
) -> type[Method]:
    """A method, for `register`, from a class with `update(minibatches)` and `predict(x)`.

    It is built as `algorithm(input_shape, num_classes, num_domains, hparams)`. The trial's values replace
    those in `hparams`, so DomainBed's `default_hparams` can be given whole. An algorithm that does not read
    the trial's `lr` or `weight_decay` must name them in `without`; its runs then draw neither.
    """
    module = isinstance(algorithm, type) and issubclass(algorithm, nn.Module)
    if not (module and hasattr(algorithm, "update") and hasattr(algorithm, "predict")):
        raise InputError(f"domainbed: expected an nn.Module class with update and predict, not {algorithm!r}")
    without = (without,) if isinstance(without, str) else tuple(without)
    for name in without:
        if name not in FOR_THE_OPTIMISER or name in (search or ()):
            raise InputError(
                f"domainbed: expected `without` to name lr or weight_decay, if not in `search`; not {name!r}"
            )
    drawn = {*FOR_THE_OPTIMISER, *FOR_THE_LOOP, *(search or ())} - set(without)
    fixed = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in (hparams or {}).items()
        if name not in drawn
    }
    # As options, they are frozen and reported, and an arm can change them.
    fields: Any = {n: (Value, Field(default=v)) for n, v in fixed.items() if isinstance(v, Value)}
    options = create_model("Options", __base__=Settings, **fields)
    members = {"algorithm": algorithm, "fixed": fixed, "search": dict(search or {}), "Options": options}
    return type(algorithm.__name__, (Wrapped,), members | {"without": without, "__module__": __name__})


class DomainBed(Trainer):
    def fit(self, problem: Problem) -> Iterator[tuple[int, Weights]]:
        hparams = _hparams(problem.method, problem.hyperparameters)
        algorithm = _build(problem.method, hparams).to(problem.device)
        last = problem.checkpoints[-1]
        for step in range(1, last + 1):
            batch = problem.batch(step - 1)
            algorithm.update(batch)
            if step == last:
                x, _ = batch[0]
                self._check_state(problem, algorithm, x[:16])
            if step in problem.checkpoints:
                yield step, algorithm.state_dict()

    @classmethod
    def predictor(cls, method: Method, hyperparameters: dict[str, Value], state: Weights) -> Predictor:
        algorithm = _build(method, _hparams(method, hyperparameters)).to(next(iter(state.values())).device)
        # Not load_state_dict: training may resize a buffer (GroupDRO) or add a module (Fish).
        for name, tensor in algorithm.state_dict(keep_vars=True).items():
            if tensor.shape != state[name].shape:
                tensor.data = torch.empty_like(state[name])
            tensor.detach().copy_(state[name])
        return _predictor(algorithm, method)

    @classmethod
    def check(cls, method: Method, hyperparameters: dict[str, Value]) -> None:
        hparams = WatchedHparams(_hparams(method, hyperparameters))
        with generators_kept(), torch.no_grad():
            algorithm = _build(method, hparams)
            _predictor(algorithm, method)(torch.zeros(3, *method.setup.network.signature.shape))
        read = names_read(algorithm, hparams)
        chosen = [*hyperparameters, *sorted(method.options.model_fields_set)]
        unread = [name for name in chosen if name not in (*read, *FOR_THE_LOOP)]
        if hyperparameters.get("weight_decay") == 0 and unread == ["weight_decay"]:
            return  # the default, which is as good as none
        if unread:
            raise InputError(_never_read(type(algorithm).__name__, unread, sorted(read)))

    @classmethod
    def not_drawn(cls, method: Any) -> Collection[str]:
        return method.without

    def _check_state(self, problem: Problem, algorithm: Any, x: Tensor) -> None:
        """Raise unless the state alone gives the algorithm's predictions, since scores come from that."""
        rebuilt = self.predictor(problem.method, problem.hyperparameters, algorithm.state_dict())
        outputs = []
        for predict in (_predictor(algorithm, problem.method), rebuilt):
            with generators_kept(), torch.no_grad():
                outputs.append(predict(x))
        if not torch.allclose(outputs[0], outputs[1], rtol=1e-4, atol=1e-5, equal_nan=True):
            raise RunError(
                f"{type(algorithm).__name__}.predict depends on something that training changes and that is "
                "not in its state_dict. Keep that in a parameter or with register_buffer."
            )


def _never_read(algorithm: str, unread: list[str], read: list[str]) -> str:
    if own := [name for name in unread if name not in FOR_THE_OPTIMISER]:
        return (
            f"{algorithm} never reads '{own[0]}', so it would have no effect: {expected_one_of(own[0], read)}"
        )
    return (
        f"{algorithm} never reads the trial's {' or '.join(unread)}. "
        f"It reads {', '.join(read) or 'nothing'}. "
        f"Call domainbed(...) with without={unread}, and put what it does read in `search` or `hparams`"
    )


def _hparams(method: Any, hyperparameters: dict[str, Value]) -> Hparams:
    return Hparams(method.fixed | method.options.model_dump() | hyperparameters)


def _build(method: Any, hparams: Hparams) -> Any:
    signature = method.setup.network.signature
    return method.algorithm(signature.shape, signature.classes, method.setup.environments, hparams)


def _predictor(algorithm: Any, method: Method) -> Predictor:
    classes = method.setup.network.signature.classes
    algorithm.eval()

    def predict(x: Tensor) -> Tensor:
        logits = algorithm.predict(x)
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if found != (len(x), classes):
            raise RunError(
                f"{type(algorithm).__name__}.predict gave {found} for {len(x)} rows. Expected a tensor of "
                f"the shape {(len(x), classes)}: a logit for each class."
            )
        return logits.diff() if classes == 2 else logits

    return predict
