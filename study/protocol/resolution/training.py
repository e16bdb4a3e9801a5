"""Which of the `training` settings an arm reads, and which may not go together."""

from study.methods import METHODS
from study.methods.base import Method
from study.protocol.schema import ERM, STACKED, Training
from study.protocol.source import Node

AT_SWITCH = ("calibration_batches", "warmup_method")


def resolve_training(experiment: Node, arm: Node, method: type[Method], *, own_range: bool) -> Training:
    """Settings that a method never reads go back to their defaults, and so stay out of its runs' ids.

    `own_range`: the arm draws `penalty_weight` from its method's range, which is one of λ and not of κ.
    """
    node = experiment.overlaid(arm)
    training = node.read(Training)
    unread = [] if method.uses_estimator else ["estimator"]
    switches = "warmup_fraction" in method.search
    if not switches:
        unread += ["warmup", "initial_penalty_weight", "reset_optimizer"]
    reasons = {}
    if own_range:
        reasons["calibration_batches"] = "needs a range of κ as `penalty_weight` in this arm's `search`"
    if "penalty_weight" not in method.search:
        reasons["calibration_batches"] = "is for a method with a penalty"
    if not (switches and method.starts_as_erm):
        reasons |= dict.fromkeys(AT_SWITCH, "is for a method that is ERM until its penalty is switched on")
    for field, reason in reasons.items():
        if field in arm.written() and not training.is_default(field):
            raise arm.get(field).error(f"this {reason}")
    if method.trainer != STACKED:
        unread = [field for field in Training.model_fields if field not in ("precision", "batches")]
    changes = {field: getattr(Training(), field) for field in (*unread, *reasons)}
    with node.get("warmup_method").blamed():
        training = training.model_copy(
            update={"warmup_method": METHODS.spell(training.warmup_method)} | changes
        )
    first = METHODS[training.warmup_method]
    if first.search or first.needs_mechanism or first.trainer != STACKED:
        raise node.get("warmup_method").error(
            f"expected a method with no hyperparameters of its own, such as {ERM} or tied-oracle"
        )
    plain = training.warmup == "step" and training.reset_optimizer and not training.initial_penalty_weight
    for field in AT_SWITCH:
        if not (plain or training.is_default(field)):
            raise node.get(field).error(
                "this needs the default warm-up: a step from a weight of 0, with `reset_optimizer`"
            )
    return training
