"""Runs a scikit-learn estimator on the training environments' rows, joined and flattened.

It is never pickled, since opening a store must run no code from it. Its state is only its outputs on a few
training rows. Where it is needed again it is fitted again, and held to those.
"""

import inspect
import re
import warnings
import weakref
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import clone, is_classifier, is_regressor
from threadpoolctl import ThreadpoolController
from torch import Tensor

from study.data.base import Signature
from study.errors import InputError, RunError, expected_one_of
from study.methods.base import Method
from study.networks.base import Network, Weights
from study.protocol.plan import Run
from study.protocol.settings import Range, Value
from study.trainers.base import Predictor, Problem, Trainer, generators_kept, seed_generators

SMALLEST = 1e-15  # a probability of 0 would give an infinite risk, which passes for divergence
KEPT_ROWS = 64


class Wrapped(Method):
    trainer = "estimator"
    has_steps = False
    model: ClassVar[Any]

    @classmethod
    def revision_on(cls, signature: Signature) -> int:
        """One more where a searched real parameter has a whole number as its default. Run ids hold it."""
        defaults = cls.model.get_params()
        if any(type(defaults[name]) is int and not _is_count(cls, name, 1.5) for name in cls.search):
            return cls.revision + 1
        return cls.revision

    @classmethod
    def refusal(cls, network: Network) -> str | None:
        if network.signature.targets == 0:
            return None if is_classifier(cls.model) else "is a regressor, and this data set has classes"
        fits = is_regressor(cls.model) and network.signature.targets == 1
        return None if fits else "needs classes or real targets to match it, and this data set has others"


def estimator(model: Any, *, search: Mapping[str, Any] | None = None) -> type[Method]:
    """A method, for `register`, from a scikit-learn classifier, regressor or pipeline.

    `search` names its parameters, as `set_params` does. Its `random_state`, if None, is the trial's seed.
    """
    model = model() if isinstance(model, type) else model
    if not (hasattr(model, "get_params") and (is_classifier(model) or is_regressor(model))):
        raise InputError(f"estimator: expected a scikit-learn classifier or regressor, not {model!r}")
    known = [name for name in model.get_params() if name != "steps"]
    for name in search or ():
        if name not in known:
            expected = expected_one_of(name, known)
            raise InputError(f"{type(model).__name__} has no parameter '{name}': {expected}")
    members = {"model": clone(model), "search": dict(search or {}), "__module__": __name__}
    return type(type(model).__name__, (Wrapped,), members)


@dataclass(frozen=True)
class _Fitted:
    loaded: weakref.ref[Any]  # the data that it saw
    run: str
    predict: Predictor


class Estimator(Trainer):
    _latest: ClassVar[_Fitted | None] = None  # it is scored next, so it need not be fitted again

    def fit(self, problem: Problem) -> Iterator[tuple[int, Weights]]:
        x, y = map(torch.cat, zip(*problem.splits(), strict=True))
        model = _configured(problem.method, problem.hyperparameters, problem.seed)
        with _threads().limit(limits=torch.get_num_threads()):
            model.fit(_array(x), y.cpu().numpy())
        predict = _predictor(model, problem.signature.classes)
        Estimator._latest = _Fitted(weakref.ref(self.loaded), problem.run, predict)
        yield problem.checkpoints[-1], {"outputs": predict(x[:KEPT_ROWS])}

    def restore(self, run: Run, state: Weights) -> Predictor:
        latest = Estimator._latest
        if not (latest and latest.loaded() is self.loaded and latest.run == run.id):
            problem = self.problem(run)
            seed_generators(problem.seed)
            ((_, again),) = self.fit(problem)
            if not torch.allclose(again["outputs"], state["outputs"].cpu(), rtol=1e-4, atol=1e-6):
                Estimator._latest = None
                raise RunError(f"the estimator of run {run.id} does not fit to the same model again here")
        assert Estimator._latest
        return Estimator._latest.predict

    @classmethod
    def check(cls, method: Method, hyperparameters: dict[str, Value]) -> None:
        model = _configured(method, hyperparameters, 0)
        for part in (model, *model.get_params().values()):
            if error := _invalid_parameter(part):
                raise error


def _invalid_parameter(part: Any) -> Exception | None:
    """The error with which scikit-learn refuses one of an estimator's parameters, if it does.

    Its only public check of them is in `fit`, before that looks at the data. So scikit-learn's own `fit` is
    called on a copy, with no data. A user's `fit` never runs here: it could crash the command itself.
    """
    fits = [kind.fit for kind in type(part).__mro__ if _is_sklearns(kind) and "fit" in vars(kind)]  # type: ignore[attr-defined]
    if not fits:
        return None
    with generators_kept(), warnings.catch_warnings(action="ignore"):
        try:
            fits[0](_without_users_fits(part), None, None)
        except Exception as error:
            if type(error).__name__ == "InvalidParameterError":  # its class has no public home
                return error
    return None


def _is_sklearns(kind: type) -> bool:
    return kind.__module__.startswith("sklearn.")


def _without_users_fits(model: Any) -> Any:
    """A copy in which only scikit-learn's own classes can be fitted. A pipeline would call the others."""

    def refuse(*_: object, **__: object) -> None:
        raise NotImplementedError

    model = deepcopy(model)
    for part in (model, *model.get_params().values()):
        kind = type(part)
        if hasattr(kind, "fit") and not _is_sklearns(kind):
            members = {"fit": refuse, "fit_transform": refuse, "__slots__": ()}
            part.__class__ = type(kind.__name__, (kind,), members)
    return model


def _configured(method: Any, hyperparameters: dict[str, Value], seed: int) -> Any:
    defaults = method.model.get_params()
    chosen: dict[str, Any] = {
        n: seed for n, v in defaults.items() if n.endswith("random_state") and v is None
    }
    for name in method.search:
        value = hyperparameters[name]
        chosen[name] = round(value) if isinstance(value, float) and _is_count(method, name, value) else value
    return clone(method.model).set_params(**chosen)


def _is_count(method: Any, name: str, value: float) -> bool:
    """Whether the parameter needs a whole number in place of this one, which a range drew."""
    if value < 1:  # a count such as `min_samples_leaf` may also be given as a share
        return False
    parameters = method.model.get_params()
    path, _, own_name = name.rpartition("__")
    owner = parameters[path] if path else method.model

    def refuses(tried: object) -> bool:
        error = _invalid_parameter(clone(owner).set_params(**{own_name: tried}))
        return f"'{own_name}'" in str(error)

    if refuses(object()):  # so scikit-learn checks this parameter
        counts = (round(value), 2, 1000)  # the first may be out of range, or valid as a share too
        return refuses(value) and any(refuses(float(n)) and not refuses(n) for n in counts)
    for kind in type(owner).__mro__:  # a subclass may pass it on in **kwargs
        if parameter := inspect.signature(kind.__init__).parameters.get(own_name):  # type: ignore[misc]
            types = set(re.findall(r"\b(?:int|float)\b", str(parameter.annotation)))
            if len(types) == 1:
                return types == {"int"}
    written = method.search[name]
    ends = [] if written is None else Range.of(written).outcomes()
    return type(parameters[name]) is int and not any(isinstance(end, float) and end % 1 for end in ends)


def _predictor(model: Any, classes: int) -> Predictor:
    def predict(x: Tensor) -> Tensor:
        with _threads().limit(limits=torch.get_num_threads()):
            return torch.from_numpy(np.asarray(_outputs(model, _array(x), classes), np.float64))

    return predict


def _outputs(model: Any, x: np.ndarray, classes: int) -> np.ndarray:
    if is_regressor(model):
        return model.predict(x).reshape(len(x), -1)
    chances = np.zeros((len(x), classes))  # a class that no training row has stays at zero
    if hasattr(model, "predict_proba"):
        chances[:, model.classes_] = model.predict_proba(x)
    elif hasattr(model, "decision_function") and len(model.classes_) == classes:
        return model.decision_function(x).reshape(len(x), -1)
    else:
        chances[np.arange(len(x)), model.predict(x)] = 1
    logits = np.log(chances.clip(SMALLEST))
    return np.diff(logits) if classes == 2 else logits


def _array(x: Tensor) -> np.ndarray:
    return x.flatten(1).cpu().numpy().copy()  # an estimator may write to it


@cache
def _threads() -> ThreadpoolController:
    """What limits the libraries' own threads, since each core has a worker already."""
    return ThreadpoolController()
