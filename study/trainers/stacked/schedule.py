"""Everything that depends on the step's number, as a table that the device looks up."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from study.protocol.plan import Run
from study.protocol.schema import ADAM_EPSILON, Training


class Rates(NamedTuple):
    """One row of the table; each is [S, 1]."""

    risk: Tensor  # 1 / max(1, λ)
    penalty: Tensor  # λ / max(1, λ)
    penalised: Tensor
    decay: Tensor  # of the weights, added to the gradient; under AdamW, taken from the weights
    step_size: Tensor
    epsilon: Tensor


def penalty_weights(run: Run) -> np.ndarray:
    """λ at each of a run's steps."""
    training = run.arm.training
    steps = np.arange(run.steps)
    weight = float(run.hyperparameters.get("penalty_weight", 0))
    if training.warmup == "linear" and run.switch:
        return weight * np.minimum(1, steps / run.switch)
    return np.where(steps < run.switch, training.initial_penalty_weight, weight)


def reset_step(run: Run) -> int:
    """The step before which the optimiser forgets its state; 0 if it never does."""
    training = run.arm.training
    return run.switch if training.warmup == "step" and training.reset_optimizer else 0


def adam_rates(lr: float | np.ndarray, age: np.ndarray, training: Training) -> tuple[np.ndarray, np.ndarray]:
    """The step size and ε after `age` updates, with both bias corrections folded in."""
    root = np.sqrt(1 - training.betas[1] ** age)
    return lr * root / (1 - training.betas[0] ** age), ADAM_EPSILON * root


def lr_factors(steps: int, training: Training) -> np.ndarray:
    """The learning rate at each step, as a share of the drawn one."""
    step = np.arange(steps)
    rise = min(round(training.lr_warmup * steps), steps - 1)
    progress = (step - rise) / (steps - rise)
    after = {"constant": np.ones(steps), "linear": 1 - progress, "cosine": (1 + np.cos(np.pi * progress)) / 2}
    return np.where(step < rise, (step + 1) / max(1, rise), after[training.lr_schedule])


def rates(run: Run) -> np.ndarray:
    """A run's table, [steps, fields of `Rates`]."""
    training = run.arm.training
    weight = penalty_weights(run)
    scale = np.maximum(1, weight) if training.rescale else np.ones(run.steps)
    lr = float(run.hyperparameters["lr"]) * lr_factors(run.steps, training)
    steps = np.arange(run.steps)
    age = 1 + np.where(steps < reset_step(run), steps, steps - reset_step(run))
    step_size, epsilon = adam_rates(lr, age, training)
    if training.optimizer == "sgd":
        step_size = lr
    decay = float(run.hyperparameters["weight_decay"])
    decays = decay * lr if training.optimizer == "adamw" else decay / scale
    # ε is divided too. Otherwise it would swallow the risk's gradient at λ = 1e10.
    return np.stack([1 / scale, weight / scale, weight > 0, decays, step_size, epsilon / scale], 1)
