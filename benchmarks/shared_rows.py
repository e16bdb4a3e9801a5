"""Simulated studies whose learners really train, on one table that all replicates share.

Each arm reads features of its own, so arms with the same accuracy are equal in truth, and differ by luck on
any one table. The splits, the blocks of rows, their storage and the verdict are girm's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import ndtri, stdtrit

from analysis.inference.outcomes import Bracket, Score, ahead, behind
from analysis.inference.paired import Sides, decide_paired
from analysis.inference.results import Array
from analysis.inference.spending import levels
from analysis.inference.verdicts import DECIDED, at_most
from study.data.dealing import deal
from study.metrics.blocks import block_of, changes
from study.metrics.classes import Auroc
from study.protocol.schema import BLOCKS
from study.store.blocks import pack, unpack

ALPHA = 0.05
FEATURES = 3  # of an arm
TRIALS = 2  # of an arm
BATCH = 100  # the training rows that a trial's seed draws


@dataclass(frozen=True)
class Table:
    """One domain's rows."""

    x: Array  # [arms, n, FEATURES]
    y: np.ndarray  # [n], 0 or 1
    cluster: np.ndarray  # [n]: the row's subject, or its own number


@dataclass(frozen=True)
class Design:
    """The first arm is the baseline."""

    accuracies: Sequence[Sequence[float]] = ((75,), (75,))  # [arms, domains], of the best linear rule
    rows: int = 2000  # of each domain
    looks: tuple[int, ...] = (14,)
    fixed_split: bool = False
    subjects: int = 0  # in each domain. Each has an accuracy of its own under each arm
    domain_spread: float = 0.0  # the deviation of each arm's accuracy between domains, in points
    seed_noise: float = 0.0  # added to the weights
    metric: str = "accuracy"
    worst: bool = False  # the outcome is the worst domain's score, and not their mean
    held_out: bool = False  # each domain is held out in turn, and the experiments are pooled
    new_domains: bool = False
    tests: int = 1  # that share α

    def __call__(self, rng: Generator) -> dict[str, float]:
        tables = self._tables(rng)
        split_seed = rng.integers(2**32)
        experiments = range(len(tables)) if self.held_out else [None]
        found: list[list[Bracket]] = [[] for _ in experiments]
        for count, alpha in zip(self.looks, levels(self.looks, ALPHA / self.tests), strict=True):
            for unseen, own in zip(experiments, found, strict=True):
                while len(own) < count:
                    splitting = np.random.default_rng(split_seed) if self.fixed_split else rng
                    own.append(self._replicate(tables, unseen, splitting, rng))
            outcomes = Bracket.stack([Bracket.stack(own, axis=0) for own in found], axis=0)
            verdict = self._verdict(outcomes, alpha)
            if verdict in DECIDED:
                break
        gains = (outcomes.low.value[..., 1:] - outcomes.low.value[..., :1]).mean(axis=0)
        outcome = {"supported": verdict == "supported", "contradicted": verdict == "contradicted"}
        if len(self.looks) > 1:
            return {**outcome, "of the runs": count / self.looks[-1]}
        return {
            **outcome,
            "by a t-test over seeds": _t_test(gains, 0),
            "by Nadeau-Bengio": _t_test(gains, 1 / 4),
        }

    def _tables(self, rng: Generator) -> list[Table]:
        shape = np.shape(self.accuracies)
        accuracies = self.accuracies + self.domain_spread * rng.standard_normal(shape)
        tables = []
        for domain, signal in enumerate(ndtri(np.clip(accuracies.T, 1, 99) / 100)):
            cluster = np.arange(self.rows) % (self.subjects or self.rows)
            by_subject = (
                0.4 * rng.standard_normal((shape[0], self.subjects))[:, cluster] if self.subjects else 0
            )
            y = rng.integers(2, size=self.rows)
            mean = (signal[:, None] + by_subject) * (2 * y - 1) / np.sqrt(FEATURES)
            x = mean[..., None] + rng.standard_normal((shape[0], self.rows, FEATURES))
            tables.append(Table(x, y, domain * self.rows + cluster))
        return tables

    def _replicate(
        self, tables: list[Table], unseen: int | None, splitting: Generator, rng: Generator
    ) -> Bracket:
        """[arms]: the outcomes of the trials that validation selects."""
        dealt = list(
            deal({str(i): t.cluster for i, t in enumerate(tables)}, _shares, None, splitting).values()
        )
        training = [domain for domain in range(len(tables)) if domain != unseen]

        def rows(split: int) -> tuple[Array, np.ndarray]:
            own = [(tables[domain], dealt[domain][split]) for domain in training]
            return np.hstack([t.x[:, at] for t, at in own]), np.hstack([t.y[at] for t, at in own])

        trials = np.array([self._fit(*rows(0), rng) for _ in range(TRIALS)])
        x, y = rows(1)
        right = np.array([(np.einsum("anf,af->an", x, weights) > 0) == y for weights in trials])
        weights = trials[right.mean(axis=2).argmax(axis=0), np.arange(len(x))]

        tests = []
        validations = []
        by_block = []
        for domain in training if unseen is None else [unseen]:
            table = tables[domain]
            fit, validation, test = dealt[domain]
            test = test if unseen is None else np.hstack([fit, test])
            outputs = np.einsum("anf,af->an", table.x, weights)[..., None]
            tests.append(self._points(table.y[test], outputs[:, test]))
            validations.append(self._points(table.y[validation], outputs[:, validation]))
            given = (table.y[test], outputs[:, test], block_of(table.cluster[test], BLOCKS))
            labels, tested, block = map(torch.from_numpy, given)
            scale = 1 if self.metric == "accuracy" else 100
            by_block.append(
                [
                    scale * unpack(pack(own))
                    for own in changes(self.metric, labels, tested, block, BLOCKS).numpy()
                ]
            )
        score = Score(np.transpose(tests), np.swapaxes(by_block, 0, 1))
        return Bracket.of_worst(score, np.transpose(validations)) if self.worst else Bracket.of_mean(score)

    def _fit(self, x: Array, y: np.ndarray, rng: Generator) -> Array:
        """[arms, FEATURES]: least squares on a batch that all arms share."""
        batch = rng.integers(len(y), size=BATCH)
        x = x[:, batch]
        signs = 2.0 * y[batch, None] - 1
        weights = np.linalg.solve(x.swapaxes(1, 2) @ x, x.swapaxes(1, 2) @ signs)[..., 0]
        return weights + self.seed_noise * rng.standard_normal(weights.shape)

    def _points(self, labels: np.ndarray, outputs: Array) -> Array:
        if self.metric == "auroc":
            return np.array([100 * Auroc().score(labels, own) for own in outputs])
        return 100 * ((outputs[..., 0] > 0) == labels).mean(axis=1)

    def _verdict(self, outcomes: Bracket, alpha: float) -> str:
        def some(arms: slice) -> Bracket:
            low, high = (
                Score(s.value[:, :, arms], s.changes[:, :, arms]) for s in (outcomes.low, outcomes.high)
            )
            return Bracket(low, high)

        arms = some(slice(1, None))
        baseline = some(slice(1))
        new = self.new_domains
        sides = Sides(ahead(arms, baseline, new_domains=new), behind(arms, baseline, new_domains=new))
        return verdict(sides, alpha) if len(self.looks) == 1 else decide_paired(sides, alpha=alpha).verdict


def verdict(sides: Sides, alpha: float = ALPHA) -> str:
    """`inconclusive` also stands for `equivalent`, so that most studies need no costly interval."""
    arms, baselines = sides.ahead.p.shape
    if at_most(arms * sides.ahead.p.max(axis=1).min(), alpha / 2):
        return decide_paired(sides, alpha=alpha).verdict
    return (
        "contradicted" if at_most(baselines * sides.behind.p.min(axis=1).max(), alpha / 2) else "inconclusive"
    )


def _shares(rows: int) -> list[slice]:
    fifth = round(rows / 5)
    return [slice(0, rows - 2 * fifth), slice(rows - 2 * fifth, rows - fifth), slice(rows - fifth, rows)]


def _t_test(gains: Array, overlap: float) -> bool:
    """Says whether any arm of [R, M] wins a t-test. `overlap` is Nadeau and Bengio's ratio of rows."""
    count, arms = gains.shape
    error = gains.std(axis=0, ddof=1) * np.sqrt(1 / count + overlap)
    return bool((gains.mean(axis=0) > stdtrit(count - 1, 1 - ALPHA / 2 / arms) * error).any())


LOOKS = (10, 15, 20)
EIGHT = [(75,)] * 9
UNEQUAL = ((70, 70, 70), (70, 85, 85))
NULLS = {
    "300 rows, R = 10": Design(rows=300, looks=(10,)),
    "300 rows, R = 30": Design(rows=300, looks=(30,)),
    "2,000 rows, R = 10": Design(looks=(10,)),
    "2,000 rows, R = 30": Design(looks=(30,)),
    "300 rows, R = 30, fixed split": Design(rows=300, looks=(30,), fixed_split=True),
    "2,000 rows, R = 30, fixed split": Design(looks=(30,), fixed_split=True),
    "40 subjects": Design(subjects=40),
    "15 subjects, R = 30": Design(subjects=15, looks=(30,)),
    "40 subjects, fixed split": Design(subjects=40, fixed_split=True),
    "AUROC, 300 rows": Design(rows=300, metric="auroc"),
    "AUROC, 300 rows, fixed split": Design(rows=300, metric="auroc", fixed_split=True),
    "three pooled domains": Design([(70, 75, 80)] * 2, rows=300, held_out=True),
    "four domains as the sample": Design(
        [(75,) * 4] * 2, rows=300, held_out=True, domain_spread=4, new_domains=True
    ),
    "best of eight arms": Design(EIGHT),
    "best of eight arms, fixed split": Design(EIGHT, fixed_split=True),
    "worst case, (70, 85, 85) against (70, 70, 70)": Design(UNEQUAL, rows=700, worst=True),
    "the same, fixed split": Design(UNEQUAL, rows=700, worst=True, fixed_split=True),
    "the same, 150 rows, R = 30": Design(UNEQUAL, rows=150, worst=True, looks=(30,)),
    "worst case, (70, 70, 70) against (70, 85, 85)": Design(UNEQUAL[::-1], rows=700, worst=True),
    "looks at 10, 15 and 20": Design(looks=LOOKS),
    "looks, fixed split": Design(looks=LOOKS, fixed_split=True),
    "looks, best of eight arms": Design(EIGHT, looks=LOOKS),
}
# Sized so that a t-test over seeds finds them in about 97% and 93% of studies.
GAIN = ((75,), (79.2,))
NOISY_GAIN = ((75,), (83,))
EFFECTS = {
    "a gain of 4.2 points": Design(GAIN),
    "a gain of 8 points, noisy seeds": Design(NOISY_GAIN, seed_noise=0.3),
    "worst case, (75, 85, 85) against (70, 85, 85)": Design(((70, 85, 85), (75, 85, 85)), worst=True),
    "worst case, (75, 75, 75) against (70, 85, 85)": Design(((70, 85, 85), (75, 75, 75)), worst=True),
    "4.2 points, R = 20": Design(GAIN, looks=(20,)),
    "4.2 points, looks": Design(GAIN, looks=LOOKS),
    "8 points, noisy seeds, R = 20 as one of three tests": Design(
        NOISY_GAIN, seed_noise=0.3, looks=(20,), tests=3
    ),
    "8 points, noisy seeds, looks, as one of three tests": Design(
        NOISY_GAIN, seed_noise=0.3, looks=LOOKS, tests=3
    ),
    "12 points, looks": Design(((75,), (87,)), looks=LOOKS),
    "12 points, looks, one of eight arms and three tests": Design([*EIGHT[1:], (87,)], looks=LOOKS, tests=3),
}
