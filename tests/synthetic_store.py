"""A run store with planted effects, written through the real store classes. No torch, no training.

    store = write_store(folder, protocol(experiment("a", replicates=12)), gains={"A2": 8})

A run's accuracy on the unseen environment is `BASE + gains[arm]` plus noise. SDA gains half of
`sda_gains[mechanism]`.
`edit` sees every record before it is written, and returns it, a changed copy, or None to leave it out.
Follow-ups are made from the edited runs, as the runner would make them.
"""

# mypy: ignore-errors

import math
from dataclasses import replace

from analysis.evidence.grid import stages
from study.invariance.selection import recorded_mechanisms
from study.protocol.plan import replicates as planned_replicates
from study.protocol.schema import Arm, Component, Experiment, Hypothesis, Protocol, prefix
from study.protocol.settings import Range
from study.protocol.streams import digest, stream
from study.selection import rules
from study.store.folder import Store
from study.store.lock import FORMAT_VERSION, Amendment, Execution, Lock, difference
from study.store.shards import Record, read_records

BASE = 55.0
CONSTANT = 50.0
MECHANISMS = ("A1", "A2", "A3-in", "A3-out", "A3-all", "A1+A2")
GAINS = {"oracle": 17, "irmv1": 12, "A1": 3, "A2": 12, "A3-in": 0, "A3-out": 6, "A3-all": -3, "A1+A2": 9}
PAPER = "Generalized Invariant Risk Minimization"  # the title with which a study gets the paper's readings
DEPTHS = ("first", "last")
HYPOTHESES = [
    Hypothesis(name="H1", test="paired", strategy="S1", baseline="A1", question="Does G-IRM beat IRM?"),
    Hypothesis(name="H1p", test="paired", strategy="S3a", baseline="erm", question="Does G-IRM beat ERM?"),
    Hypothesis(
        name="H1pp", test="concordance", strategy="S1", question="Do better adapters make better penalties?"
    ),
]


def arm(name, method="girm", role="mechanism", mechanism=None):
    """A G-IRM arm's mechanism defaults to its name."""
    search = {
        "lr": {"log_uniform": [1e-4, 1e-2]},
        "weight_decay": {"log_uniform": [1e-6, 1e-2]},
        "steps": 100,
    }
    if method == "girm":
        search |= {"penalty_weight": {"log_uniform": [1.0, 1e8]}, "warmup_fraction": {"uniform": [0.1, 0.9]}}
        mechanism = mechanism or name
    ranges = {key: Range.of(value) for key, value in search.items()}
    return Arm(name=name, method=method, role=role, mechanism=mechanism, search=ranges)


def arms(mechanisms=MECHANISMS):
    return [
        arm("erm", "erm", "baseline"),
        arm("erm-tuned", "erm-tuned", "baseline"),
        arm("oracle", "oracle", "oracle"),
        arm("irmv1", role="baseline"),
        *(arm(name) for name in mechanisms),
    ]


def experiment(name="planted", replicates=12, trials=4, **fields):
    defaults = {
        "data": Component(name="teacher_anticausal"),
        "training_environments": ["e1", "e2"],
        "unseen_environments": ["reversed"],
        "network": Component(name="mlp", search={"width": Range.of({"powers_of_two": [32, 128]})}),
        "arms": arms(),
    }
    return Experiment(name=name, replicates=replicates, trials=trials, **defaults | fields)


def protocol(*experiments, **fields):
    defaults = {"title": PAPER, "profile": "synthetic", "seed": 0}
    return Protocol(
        experiments=list(experiments or [experiment()]), **defaults | {"hypotheses": HYPOTHESES} | fields
    )


def lock(frozen, **fields):
    defaults = {
        "format_version": FORMAT_VERSION,
        "frozen_at": "2020-01-01T00:00:00Z",
        "execution": Execution(device="cpu", threads=1, tactics={}),
        "data": {e.name: {"files": {}} for e in frozen.experiments},
        "software": {"python": "3.11"},
        "hardware": {"cpu": "none"},
    }
    return Lock(protocol=frozen, protocol_hash=frozen.hash(), **defaults | fields)


def amend(store, changed, reason="a change of plan", after_runs=True):
    """Put `changed` in force. Call `write_records` afterwards if it plans new runs."""
    locks = store.locks()
    amendment = Amendment(
        reason=reason,
        diff=difference(locks[-1].protocol, changed),
        previous_hash=locks[-1].protocol_hash,
        after_runs=after_runs,
    )
    data = lock(changed).data | locks[-1].data
    store.freeze(lock(changed, amendment=amendment, data=data), len(locks))


def write_store(root, frozen=None, *, lock_fields=None, **effects):
    store = Store(root)
    store.freeze(lock(frozen or protocol(), **lock_fields or {}), 0)
    write_records(store, **effects)
    return store


def write_records(store, gains=GAINS, sda_gains=None, noise=1.0, edit=lambda record: record):
    """A shard for each trial and each follow-up. By default SDA ranks the mechanisms as `gains` does."""
    stored = {r.id: r for path in store.shard_paths() for r in read_records(path) if r.status != "failed"}
    for replicate in planned_replicates(store.lock().protocol):
        shared = stream(*replicate.key, "replicate").normal(0, noise)
        made = [
            stored.get(run.id) or edit(_run(replicate.experiment, run, shared, gains, noise))
            for run in replicate.runs
        ]
        runs = [record for record in made if record]
        _append(store, [record for record in runs if record.id not in stored])
        if len(runs) == len(made) and all(record.status != "failed" for record in runs):
            followup = _followup(replicate, runs, gains if sda_gains is None else sda_gains, noise)
            _append(store, [record for record in map(edit, followup) if record])


def diverged(record):
    """A run as the trainer records it when a weight is not finite."""
    kept = {k: v for k, v in record.metrics.items() if k.startswith(("constant/", "size/"))}
    return Record(**vars(record) | {"status": "diverged", "metrics": kept, "curve": {}})


def failed(record):
    return Record(
        **vars(record) | {"status": "failed", "message": "out of memory", "metrics": {}, "curve": {}}
    )


def _append(store, records):
    units = {}
    for record in records:
        units.setdefault(record.unit, []).append(record)
    for unit in units.values():
        store.append(unit)


def _run(setting, run, shared, gains, noise):
    rng = stream(run.id)
    normal = iter(rng.normal(size=200 + 6 * len(setting.environments)).tolist())
    unseen = BASE + gains.get(run.arm.name, 0) + shared + noise * next(normal)
    # Penalised arms and the oracle have a tenth of ERM's penalty.
    scale = 0.01 * run.hyperparameters.get("width", 32) / 32
    scale *= 0.1 if run.arm.mechanism or run.arm.role == "oracle" else 1.0
    mechanisms = recorded_mechanisms(setting) if "penalty" in setting.stage_names else []
    penalties = {name: scale * math.exp(0.3 * next(normal)) for name in mechanisms}
    metrics = {"weight_norm": 10 + next(normal)}
    for name in setting.environments:
        level = unseen if name in setting.unseen_environments else 85.0
        for part in ("fit", "validation", "test"):
            accuracy = min(100.0, round(level + 0.5 * noise * next(normal), 1))
            metrics[f"accuracy/{part}/{name}"] = accuracy
            metrics[f"risk/{part}/{name}"] = -math.log(max(accuracy, 1) / 100)
            metrics[f"constant/{part}/{name}"] = CONSTANT
            metrics[f"size/{part}/{name}"] = 1000.0
            if part != "test":
                metrics |= {f"penalty/{part}/{m}/{name}": value for m, value in penalties.items()}
    metrics["worst_case_error"] = 100 - min(metrics[f"accuracy/test/{n}"] for n in setting.environments)
    for depth in DEPTHS if "probe" in stages(setting) else ():
        metrics[f"cka/linear/{depth}"] = unseen / 100
        metrics |= {f"decode/ridge/class/{depth}": 75.0, f"decode/ridge/domain/{depth}": 100 - unseen}
    metrics |= {f"sweep/{c}": unseen + (85 - unseen) * c for c in (0.1, 0.5, 0.9)}
    curve = {
        "step": [0, 50, 100],
        "risk": [0.7, 0.45, 0.4],
        "accuracy": [50.0, 80.0, 85.0],
        "unseen_accuracy": [50.0, 45.0, unseen],
        "penalty": [None, 10 * scale, scale] if run.arm.mechanism else [None] * 3,
    }
    place = {"experiment": setting.name, "replicate": run.replicate, "trial": run.trial, "arm": run.arm.name}
    return Record(
        id=run.id,
        kind="run",
        unit=digest(run.key)[:16],
        mechanism=run.arm.mechanism or "",
        seconds=0.5,
        metrics=metrics,
        hyperparameters=run.hyperparameters,
        curve=curve,
        details={"device": "cpu", "threads": 1, "fallbacks": []},
        **place,
    )


def _followup(replicate, runs, sda_gains, noise):
    setting = replicate.experiment
    unit = replicate.followup_id
    rng = stream(unit)

    def record(kind, subject, **fields):
        identity = digest(
            [unit, kind, subject and subject.id, fields.get("mechanism"), subject and subject.details]
        )[:16]
        if subject:
            fields |= {"subject": subject.id, "trial": subject.trial, "arm": subject.arm}
            fields["details"] = fields.get("details", {}) | subject.details
        return Record(identity, kind, unit, setting.name, replicate.index, **fields)

    def adapted(subject, gain, parameters):
        metrics = {"parameters": float(parameters)}
        for name in setting.environments:
            before = subject.metrics[f"accuracy/test/{name}"]
            after = min(100.0, round(before + gain + noise * rng.normal(), 1))
            for when, accuracy in (("before", before), ("after", after)):
                metrics[f"accuracy/{when}/{name}"] = accuracy
                metrics[f"risk/{when}/{name}"] = -math.log(max(accuracy, 1) / 100)
            metrics[f"lr/{name}"] = 0.01
        return metrics

    def probed(subject):
        metrics = {}
        for place, depth in enumerate(DEPTHS):
            level = subject.metrics[f"cka/linear/{depth}"] * (0.7 + 0.3 * place)
            for kernel in ("linear", "rbf"):
                metrics |= {f"cka/{kernel}/{depth}": level, f"cka_erm/{kernel}/{depth}": 1 - level}
            for decoder in ("logistic", "svc"):
                metrics[f"decode/{decoder}/class/{depth}"] = 70 + 10.0 * place
                for target in ("domain", "domain_within_class"):
                    metrics[f"decode/{decoder}/{target}/{depth}"] = 100 * (1 - level)
        return metrics

    def at(finite, trial, k):
        """A run as if its checkpoint k were its last."""
        own = {
            name.removeprefix(prefix(k)): v
            for name, v in finite[trial].metrics.items()
            if name.startswith(prefix(k))
        }
        return replace(
            finite[trial], metrics=finite[trial].metrics | own, details={"checkpoint": k} if k else {}
        )

    records = []
    start = None
    for one in setting.arms:
        finite = {run.trial: run for run in runs if run.arm == one.name and run.status == "done"}
        seen = {trial: run.metrics for trial, run in finite.items()}
        chosen = rules.choices(setting, replicate.protocol.analysis, one, seen)
        if one.name == "erm" and chosen:
            start = at(finite, *chosen["S2"])
        for choice in sorted(set(chosen.values()), key=str):
            subject = at(finite, *choice)
            details = {"strategies": [s for s in chosen if chosen[s] == choice]}
            if "probe" in stages(setting):
                records.append(record("probe", subject, metrics=probed(subject), details=details))
            records += [
                record(kind, subject, metrics={"size": 3.5}, details=details) for kind in setting.stages
            ]
            if one.mechanism:
                metrics = adapted(subject, 1.0, 10)
                records.append(record("readaptation", subject, mechanism=one.mechanism, metrics=metrics))
    for place, mechanism in enumerate(dict.fromkeys(a.mechanism for a in setting.arms if a.mechanism)):
        for kind in ("sda", "joint") if setting.erm else ():
            metrics = adapted(start, 0.5 * sda_gains.get(mechanism, 0), 10 * 2**place) if start else {}
            status = "done" if start else "diverged"
            records.append(record(kind, start, mechanism=mechanism, status=status, metrics=metrics))
    return [*records, Record(unit, "followup", unit, setting.name, replicate.index)]
