"""girm beside DomainBed, the IRM authors' script and an earlier girm, each a whole process on the same cores.

python -m benchmarks.peers --domainbed CHECKOUT --pacs FOLDER --irm main.py --earlier CHECKOUT [ROW ...]

Each row prints a line of JSON with its sizes. Networks start from random weights, so nothing is downloaded.
Against DomainBed both sides use --precision, and everything else is in float32.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product, zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

import joblib
import numpy as np
import torchvision
from PIL import Image
from ruamel.yaml import YAML
from safetensors.torch import save_file

from benchmarks.processes import ROOT, Command, Timing, timed
from girm.folders import data_folder
from study.data.sets import mnist
from study.data.sets.colored_mnist import ColoredMnist
from study.store.contents import Contents
from study.store.folder import Store

ALGORITHMS = ("ERM", "IRM", "VREx")
FULL_SIZE = 224
IRM_FLAGS = "--hidden_dim=390 --l2_regularizer_weight=0.00110794568 --lr=0.000489854 --penalty_weight=91257.2"
IRM_SWITCH = 190 / 501

Row = dict[str, Any]


@dataclass
class Bench:
    given: argparse.Namespace
    folder: Path

    def __post_init__(self) -> None:
        on_cpu = self.given.device == "cpu"
        self.precision = self.given.precision or ("float32" if on_cpu else "tf32")
        cores = joblib.cpu_count()
        self.workers = cores if on_cpu else 1
        # A peer's choices: so many processes, of so many threads each.
        self.layouts = list(dict.fromkeys([(self.workers, cores // self.workers), (1, cores)]))
        self.environment = {"GIRM_CACHE": str(self.folder / "cache")}
        self.environment |= {"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}

    def step(self) -> Row:
        """Seconds a step, with all cores at work. The peer's is its better layout's."""
        given = self.given
        data = self._images(given.size)
        protocol = self._protocol("step", **self._resnet(given.steps + 1))
        words = ["-m", "benchmarks.steps", protocol, "p", "--data", data, "--device", given.device]
        ours = timed([[*words, "--steps", given.steps]] * self.workers, self.workers, 1, self.environment)
        task = self._peer(
            "domainbed_steps", **self._domainbed(given.size), hparams=self._hparams(), steps=given.steps
        )
        theirs = {layout: timed([task] * layout[0], *layout, self.environment) for layout in self.layouts}

        def seconds(timing: Timing, arm: str) -> float:
            return fmean(each[arm] for each in timing.printed()) / len(timing.outputs)

        row: Row = {
            "size": f"{given.network}, {given.size} pixels, 96 images, the median of {given.steps} steps"
        }
        for arm, algorithm in (("erm", "ERM"), ("IRM", "IRM")):
            each = {layout: (seconds(timing, algorithm), timing) for layout, timing in theirs.items()}
            row[algorithm] = _compared((seconds(ours, arm), ours), each)
        return row

    def search(self) -> Row:
        given = self.given
        data = self._images(given.size)
        ours, training = self._ours("search", data, trials=given.trials, **self._resnet(given.search_steps))
        runs = list(product(ALGORITHMS, range(given.trials)))
        theirs = self._sweep(runs, data, given.search_steps, self._domainbed(given.size), {})
        return _compared((ours.seconds, ours), {self.layouts[0]: (theirs.seconds, theirs)}) | {
            "size": self._size(given.search_steps, given.size),
            "training_alone": fmean(theirs.printed()) * len(runs) * given.search_steps / training,
        }

    def heads(self) -> Row:
        """DomainBed runs the backbone at every step, for hours. So a few steps are timed, and scaled."""
        given = self.given
        data = self._images(FULL_SIZE)
        weights = self.folder / "backbone.safetensors"
        save_file(torchvision.models.get_model(given.network).state_dict(), weights)
        features = {"features": f"timm/{given.network}.tv_in1k", "feature_weights": str(weights)}
        search = {"steps": given.head_steps}
        training = {"precision": self.precision}
        ours, _ = self._ours(
            "heads", data, trials=given.trials, data=features, search=search, training=training
        )
        sample = [(name, 0) for name in ALGORITHMS[: self.workers]]
        count = len(ALGORITHMS) * given.trials
        setup = self._domainbed(FULL_SIZE) | {"frozen": True}
        theirs = self._sweep(sample, data, given.steps, setup, {"data_augmentation": False})
        a_run = theirs.seconds + (given.head_steps - given.steps) * fmean(theirs.printed())
        return _compared((ours.seconds, ours), {self.layouts[0]: (a_run * count / self.workers, theirs)}) | {
            "size": self._size(given.head_steps, FULL_SIZE),
            "peer_scaled_from": f"{len(sample)} runs of {given.steps} steps in {theirs.seconds:.1f} s",
            "peer_step": fmean(theirs.printed()),
        }

    def irm(self) -> Row:
        given = self.given
        data = data_folder(given.data)
        restarts = self.workers
        ours, training = self._ours("irm", data, replicates=restarts, search={"steps": given.irm_steps})
        images, digits = mnist.load(data)
        np.savez(self.folder / "digits.npz", images=images[:60_000], digits=digits[:60_000])
        rows = 2 * ColoredMnist(validation_share=0.01, test_share=0.01).split(len(digits) // 3)[0].stop
        flags = [*IRM_FLAGS.split(), f"--steps={given.irm_steps}"]
        flags.append(f"--penalty_anneal_iters={round(IRM_SWITCH * given.irm_steps)}")
        settings = {
            "script": str(given.irm.resolve()),
            "digits": str(self.folder / "digits.npz"),
            "rows": rows,
        }
        theirs = {}
        for processes, threads in self.layouts:
            task = self._peer(
                "irm_script", **settings, arguments=[*flags, f"--n_restarts={restarts // processes}"]
            )
            theirs[processes, threads] = timed([task] * processes, processes, threads, self.environment)
        step = min(fmean(each.printed()) / len(each.outputs) for each in theirs.values())
        return _compared((ours.seconds, ours), {k: (each.seconds, each) for k, each in theirs.items()}) | {
            "size": f"{restarts} restarts of {given.irm_steps} steps on {rows:,} rows",
            "training_alone": step * restarts * given.irm_steps * self.workers / training,
        }

    def study(self) -> Row:
        def run(checkout: Path, name: str) -> tuple[float, Timing]:
            words = ["-m", "girm", "run", "--profile", self.given.profile, *self._places(name)]
            timing = timed([words], environment=self.environment, checkout=checkout.resolve())
            return timing.seconds, timing

        ours, theirs = run(ROOT, "now"), run(self.given.earlier, "earlier")
        return _compared(ours, {self.layouts[0]: theirs}) | {"size": f"the profile {self.given.profile}"}

    def _ours(self, name: str, folder: Path, /, **changes: Any) -> tuple[Timing, float]:
        """A whole `girm run` with its report, and its workers' seconds of training."""
        words = ["-m", "girm", "run", self._protocol(name, **changes), "--data", folder, *self._places(name)]
        timing = timed([words], environment=self.environment)
        runs = Contents(Store(self.folder / name)).frame("run", name)
        return timing, sum(json.loads(details)["seconds"]["train"] for details in runs["details"])

    def _size(self, steps: int, pixels: int) -> str:
        runs = len(ALGORITHMS) * self.given.trials
        return f"{runs} runs of {steps} steps, {pixels} pixels, {self.given.images} images a domain"

    def _places(self, name: str) -> Command:
        store = self.folder / name
        return ["--runs", store, "--reports", store.with_suffix(".report"), "--device", self.given.device]

    def _protocol(self, name: str, /, **changes: Any) -> Path:
        yaml = YAML()
        path = self.folder / f"{name}.yaml"
        document = yaml.load(Path(__file__).with_suffix(".yaml"))
        document["profiles"] = {"p": {"seed": 0, "experiments": {name: changes}}}
        yaml.dump(document, path)
        return path

    def _resnet(self, steps: int) -> dict[str, Any]:
        network = {"name": self.given.network, "batch_norm": "frozen"}
        sizes = {"data": {"size": self.given.size}, "search": {"steps": steps}}
        return sizes | {"network": network, "training": {"precision": self.precision}}

    def _images(self, size: int) -> Path:
        """Makes a data folder with some of each domain, resized so that the peer's loader need not do it."""
        root = self.folder / f"{size} pixels"
        if root.exists():
            return root
        for domain in self.given.pacs.glob("*/"):
            classes = zip_longest(*(sorted(each.iterdir()) for each in domain.glob("*/")))
            for path in islice(filter(None, chain.from_iterable(classes)), self.given.images):
                target = root / "PACS" / path.relative_to(self.given.pacs)
                target.parent.mkdir(parents=True, exist_ok=True)
                Image.open(path).convert("RGB").resize((size, size)).save(target)
        return root

    def _sweep(
        self, runs: Sequence[tuple[str, int]], data: Path, steps: int, setup: Row, hparams: Row
    ) -> Timing:
        """DomainBed's training script for each algorithm and trial, as its sweep launches it."""
        tasks = []
        for algorithm, trial in runs:
            switches = {f"{name}_penalty_anneal_iters": steps // 2 for name in ("irm", "vrex")}
            flags = {"data_dir": data, "dataset": "PACS", "algorithm": algorithm, "hparams_seed": trial}
            flags |= {"test_envs": 3, "steps": steps, "checkpoint_freq": steps}
            flags |= {"hparams": json.dumps(self._hparams() | switches | hparams)}
            flags |= {"output_dir": tempfile.mkdtemp(dir=self.folder)}
            tasks.append(
                self._peer("domainbed_train", **setup, arguments=[f"--{k}={v}" for k, v in flags.items()])
            )
        return timed(tasks, *self.layouts[0], self.environment)

    def _domainbed(self, size: int) -> Row:
        checkout = str(self.given.domainbed.resolve())
        return {
            "checkout": checkout,
            "network": self.given.network,
            "size": size,
            "precision": self.precision,
        }

    def _hparams(self) -> Row:
        network = {"resnet18": self.given.network == "resnet18", "resnet50_augmix": False}
        return network | {"freeze_bn": True, "resnet_dropout": 0, "batch_size": 32}

    @staticmethod
    def _peer(task: str, **settings: Any) -> Command:
        return ["-m", "benchmarks.unedited", task, json.dumps(settings)]


def _compared(ours: tuple[float, Timing], theirs: dict[tuple[int, int], tuple[float, Timing]]) -> Row:
    seconds, best = min(theirs.values(), key=lambda each: each[0])
    return {
        "speedup": seconds / ours[0],
        "seconds": ours[0],
        "peer_seconds": {
            f"{count} × {threads} threads": each[0] for (count, threads), each in theirs.items()
        },
        "worker_mib": round(ours[1].peak_mib),
        "peer_worker_mib": round(best.peak_mib),
    }


ROWS: dict[str, tuple[Callable[[Bench], Row], tuple[str, ...]]] = {
    "step": (Bench.step, ("domainbed", "pacs")),
    "search": (Bench.search, ("domainbed", "pacs")),
    "heads": (Bench.heads, ("domainbed", "pacs")),
    "irm": (Bench.irm, ("irm",)),
    "study": (Bench.study, ("earlier",)),
}
PATHS = {  # what each names, and what must lie in it
    "domainbed": ("a checkout of DomainBed", "domainbed/scripts/train.py"),
    "pacs": ("PACS, as domain/class/image", "sketch"),
    "irm": ("the IRM authors' code/colored_mnist/main.py", ""),
    "earlier": ("a checkout of an earlier girm", "girm/__main__.py"),
}
SIZES = {  # the default, the least and what it is
    "size": (64, 32, "pixels, in `step` and `search`"),
    "images": (100, 40, "of each domain"),  # DomainBed's loader hangs on a split smaller than a batch
    "trials": (2, 1, "of each arm"),
    "steps": (5, 4, "that are timed, where the time of one is wanted"),  # one includes an evaluation
    "search-steps": (30, 4, "of a run in `search`"),
    "head-steps": (500, 2, "of a run in `heads`"),
    "irm-steps": (61, 2, "the recipe has 501"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; default: all that have their paths"
    )
    for name, (text, _) in PATHS.items():
        parser.add_argument(f"--{name}", type=Path, help=text)
    for name, (default, _, text) in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{text}; default: {default}")
    parser.add_argument("--data", type=Path, help="with MNIST; default: $GIRM_DATA, else your cache")
    parser.add_argument("--network", choices=["resnet18", "resnet50"], default="resnet18")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--precision", choices=["float32", "tf32"], help="default: as DomainBed's convolutions, tf32 on a GPU"
    )
    parser.add_argument("--profile", default="quick", help="for `study`; default: quick, as `make study`")
    parser.add_argument("--keep", type=Path, help="a new folder for the stores and reports")
    given = parser.parse_args()
    if given.keep and given.keep.exists():
        parser.error(f"--keep: {given.keep} exists, and a store in it would be resumed")
    for name, (text, inside) in PATHS.items():
        if (path := getattr(given, name)) and not (path / inside).exists():
            parser.error(f"--{name}: expected {text}, but there is no {path / inside}")
    for name, (_, least, _) in SIZES.items():
        if getattr(given, name.replace("-", "_")) < least:
            parser.error(f"--{name}: expected at least {least}")
    ready = [name for name, (_, needs) in ROWS.items() if all(getattr(given, need) for need in needs)]
    if not ready or set(given.rows) - set(ready):
        needed = (f"{name} needs --{' and --'.join(needs)}" for name, (_, needs) in ROWS.items())
        parser.error(f"expected rows with their paths: {'; '.join(needed)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys(given.rows or ready):
            bench = Bench(given, folder)
            measure, needs = ROWS[name]
            row = measure(bench)
            row["precision"] = bench.precision if "domainbed" in needs else "float32"
            print(json.dumps({"row": name} | row, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
