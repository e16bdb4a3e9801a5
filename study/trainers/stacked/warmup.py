"""The warm-up that arms share: until its penalty is switched on, an arm is ERM, which is trained once."""

from collections.abc import Sequence
from dataclasses import replace

from study.methods import METHODS
from study.protocol.plan import Replicate, Run
from study.protocol.schema import ERM, Arm, Training
from study.trainers.stacked.stack import Segment

AFTER_SWITCH = ("estimator", "calibration_batches", "shuffle_environments")


class Warmup:
    def __init__(self, replicate: Replicate) -> None:
        self.replicate = replicate
        arms = [arm for arm in replicate.experiment.arms if not (arm.network or arm.by_groups)]
        switching = [a for a in arms if METHODS[a.method].starts_as_erm and "warmup_fraction" in a.search]
        plain = sorted((arm for arm in arms if arm.method == ERM), key=lambda arm: arm.name != ERM)
        # Its runs are those of the first of these arms. An experiment with no ERM gets one, unrecorded.
        self.source = next(iter(plain + switching), None)
        self.arm = _as_erm(self.source) if self.source and not plain else self.source
        self.sharing = {arm.name for arm in switching if self.arm and _same_until_switch(arm, self.arm)}

    def serves(self, arm: Arm) -> bool:
        return arm is self.arm or arm.name in self.sharing

    def start(self, run: Run) -> int:
        """The step from which a run trains itself."""
        return run.switch if run.arm.name in self.sharing else 0

    def segments(self, trials: Sequence[int]) -> tuple[list[Segment], int]:
        """ERM's segment on each trial, with a stop at each switch; and the last step that is needed.

        Each runs to its end even where that is not needed: otherwise the stack's shape at a step, and so one
        arm's last bits, would depend on the other arms' switches.
        """
        assert self.arm
        arms = len(self.replicate.experiment.arms)
        segments = []
        last_switch = 0
        for trial in trials:
            runs = self.replicate.runs[trial * arms : (trial + 1) * arms]
            run = next(run for run in runs if run.arm is self.source)
            drawn = {
                name: value
                for name, value in run.hyperparameters.items()
                if name in self.arm.search or name not in run.arm.search
            }
            switches = [other.switch for other in runs if other.arm.name in self.sharing]
            segments.append(
                Segment(replace(run, arm=self.arm, hyperparameters=drawn), (run.steps, *switches))
            )
            last_switch = max([last_switch, *switches])
        is_recorded = self.arm is self.source
        return segments, max(each.length for each in segments) if is_recorded else last_switch


def own_warmup(run: Run) -> Run | None:
    """The run up to its switch, where that must be trained apart even if it cannot be shared."""
    arm = run.arm
    training = run.arm.training
    if training.warmup_method == ERM and not training.calibration_batches:
        return None
    first = _as_erm(arm).model_copy(update={"name": f"\t{arm.name}\t", "method": training.warmup_method})
    drawn = {n: v for n, v in run.hyperparameters.items() if n not in ("penalty_weight", "warmup_fraction")}
    return replace(run, arm=first, hyperparameters=drawn)


def _as_erm(arm: Arm) -> Arm:
    unread = (*AFTER_SWITCH, "warmup", "initial_penalty_weight", "reset_optimizer", "warmup_method")
    return arm.model_copy(
        update={
            "name": f"\t{ERM}",  # which no protocol can give an arm
            "method": ERM,
            "mechanism": None,
            "options": {},
            "search": {name: arm.search[name] for name in ("lr", "weight_decay", "batch_size", "steps")},
            "training": _without(arm.training, unread),
        }
    )


def _same_until_switch(arm: Arm, erm: Arm) -> bool:
    """Whether the arm's runs are ERM's own until then, and go on with a fresh optimiser."""
    as_erm = _without(arm.training, AFTER_SWITCH) == erm.training
    return as_erm and all(arm.search[name] == space for name, space in erm.search.items())


def _without(training: Training, settings: Sequence[str]) -> Training:
    return training.model_copy(update={name: getattr(Training(), name) for name in settings})
