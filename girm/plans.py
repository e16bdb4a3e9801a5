"""What can be said of a study before it runs: its size, its missing data, its tests' power and its cost."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.evidence import planning
from girm.texts import render
from study.data.resolved import data_set
from study.devices import find_device, tune_process
from study.errors import say
from study.execution.capacity import worker_devices
from study.execution.estimate import estimate
from study.invariance.mechanisms.adapter import Adapter
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate, count_runs
from study.protocol.schema import Experiment, Protocol
from study.selection import rules
from study.store.contents import Contents
from study.store.folder import Store

START_SECONDS = 15  # for the imports, the workers' start and the report


class Plan:
    """The plan of a resolved protocol. `facts` is what `girm plan --json` prints, and `str` its text."""

    def __init__(self, protocol: Protocol, data: Path) -> None:
        self.protocol = protocol
        self.data = data
        experiments = [self._describe(experiment) for experiment in protocol.experiments]
        missing = [name for experiment in experiments for name in experiment["missing_data"]]
        self.facts: dict[str, Any] = {
            "profile": protocol.profile,
            "description": protocol.description,
            "protocol_hash": protocol.hash(),
            "runs": sum(experiment["runs"] for experiment in experiments),
            "experiments": experiments,
            "missing_data": list(dict.fromkeys(missing)),
            "family": len(protocol.family()),
            "tests": planning.attainable(protocol),
            "notes": list(dict.fromkeys(self._notes())),
        }

    def __str__(self) -> str:
        return render("plan", **self.facts, data=self.data, alpha=self.protocol.analysis.alpha)

    def add_power(self, pilot_runs: Path, effect: float | None) -> None:
        """Estimate from a pilot study what each test can find. `effect` defaults to the margin."""
        pilot = Contents(Store(pilot_runs))
        if pilot.protocol.seed == self.protocol.seed:
            say("the pilot has this profile's seed. Give the study another, or it will repeat the pilot")
        points = self.protocol.analysis.margin_points if effect is None else effect
        self.facts |= planning.power(self.protocol, pilot, points)

    def add_estimate(self, device_name: str) -> None:
        """Time a few steps of each experiment whose data is here, and predict the whole study's time."""
        device = find_device(device_name)
        workers = len(worker_devices(device, None))
        tune_process(threads=1)
        lacking = [
            experiment["name"] for experiment in self.facts["experiments"] if experiment["missing_data"]
        ]
        seconds = {}
        for experiment in self.protocol.experiments:
            if experiment.name not in lacking and not experiment.script:
                say(f"timing {experiment.name}")
                timed = estimate(self.protocol, experiment, self.data, device)
                seconds[experiment.name] = timed.seconds(workers)
        self.facts["estimate"] = {
            "seconds": START_SECONDS + sum(seconds.values()) if seconds else None,
            "device": device.type,
            "workers": workers,
            "experiments": seconds,
            "not_timed": lacking,
        }

    def _describe(self, experiment: Experiment) -> dict[str, Any]:
        described = experiment.model_dump(include={"name", "role", "replicates", "looks", "trials", "pool"})
        described |= {
            "data": experiment.data.name,
            "network": experiment.network.name,
            "arms": [arm.name for arm in experiment.arms],
            "runs": count_runs(experiment),
            "missing_data": [] if experiment.script else data_set(experiment).missing(self.data),
        }
        if experiment.script:
            described["commands"] = list(dict.fromkeys(shlex.join(arm.command) for arm in experiment.arms))
        if any(arm.mechanism for each in self.protocol.experiments for arm in each.arms):
            described |= self._layers(experiment)
        return described

    def _layers(self, experiment: Experiment) -> dict[str, Any]:
        """The layers of the first trial's network that each mechanism acts on, and those that none can."""
        names = dict.fromkeys(arm.mechanism for arm in experiment.arms if arm.mechanism)
        if not names:
            return {"mechanisms": {}, "unreached_layers": []}
        first = Replicate(self.protocol, experiment.model_copy(update={"trials": 1}), 0).runs[0]
        signature = data_set(experiment).signature(self.data)
        network = architecture_of(experiment, first.hyperparameters).build(signature)
        layers = {}
        unreached = []
        for name in names:
            placements = Adapter(name, network).placements
            layers[name] = list(dict.fromkeys(placement.layer.name for placement in placements))
            if not all(placement.mechanism.on_readout for placement in placements):
                unreached = list(network.unreached)
        return {"mechanisms": layers, "unreached_layers": unreached}

    def _notes(self) -> Iterator[str]:
        """Say where a strategy judges an arm by a stand-in, and where a hypothesis tests nothing."""
        protocol = self.protocol
        for hypothesis in protocol.hypotheses:
            for experiment in protocol.experiments:
                for arm in experiment.tested(hypothesis):
                    note = rules.strategy(hypothesis.strategy, protocol.analysis).note(arm)
                    if note:
                        yield f"{hypothesis.name}: {note}"
        for hypothesis in protocol.hypotheses:
            if not protocol.pools(hypothesis):
                yield (
                    f"{hypothesis.name} applies to no experiment: none has its baselines and a contender. "
                    "List those under `arms`."
                )
