"""Recomputes the p-values in evidence.json, beside this file, from the selected runs' outcomes.

It needs numpy and scipy, and shares no code with the study. It exits 1 if a p-value differs.
Arrays are [R, M]: a row a replicate, a column an arm.
"""

import json
import math
import sys
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtr

TIE = 1e-9  # smaller differences are ties
SAMPLED = 100_000


def flips(replicates: int) -> np.ndarray:
    """[patterns, R], true where a sign is flipped: all up to R = 20, else none and 99,999 seeded ones."""
    blocks = math.ceil(replicates / 8)
    if replicates <= 20:
        octets = np.arange(2**replicates, dtype="<u4").view(np.uint8).reshape(-1, 4)
    else:
        words = np.random.PCG64(0).random_raw(blocks * SAMPLED // 8)
        octets = np.asarray(words, dtype="<u8").view(np.uint8).reshape(blocks, SAMPLED).T.copy()
        octets[0] = 0
    return np.unpackbits(octets, axis=1, count=replicates, bitorder="little")


def paired(differences: np.ndarray) -> float:
    """Flipping some signs reaches the observed sum when the flipped differences sum to at most zero.

    With B baselines it is [R, M, B]. An arm must beat them all, and is worse if it loses to any.
    """
    layers, patterns = np.moveaxis(np.atleast_3d(differences), 2, 0), flips(len(differences))
    slack, greater, less = TIE * patterns.sum(axis=1, keepdims=True), [], []
    for layer in layers:
        sums = patterns @ layer
        greater.append((sums <= slack).mean(axis=0))
        less.append((sums >= -slack).mean(axis=0))
    support = differences.shape[1] * np.max(greater, axis=0).min()
    contradiction = len(layers) * np.min(less, axis=0).max()
    return min(1.0, 2 * min(support, contradiction))


def concordance(gains: np.ndarray, outcomes: np.ndarray) -> float:
    """Kendall's tau-a of the gains in one replicate with the outcomes in another, and its jackknife."""
    count, pairs = len(gains), list(combinations(range(gains.shape[1]), 2))
    gaps = (np.array([side[:, a] - side[:, b] for a, b in pairs]).T for side in (gains, outcomes))
    left, right = (np.sign(gap) * (np.abs(gap) >= TIE) for gap in gaps)
    taus = left @ right.T / len(pairs)

    def across(kept: np.ndarray) -> float:
        return taus[np.ix_(kept, kept)][~np.eye(len(kept), dtype=bool)].mean()

    every = np.arange(count)
    without = np.array([across(np.delete(every, r)) for r in every])
    error = max(math.sqrt((count - 1) * without.var()), 2 / (count * len(pairs)))
    return 2 * stdtr(count - 1, -abs(across(every)) / error)  # Student's t


def order(values: np.ndarray) -> np.ndarray:
    """[M] -> [M, M]: 1 where the row's arm is the higher, -1 where it is the lower."""
    gaps = values[:, None] - values
    return np.sign(gaps) * (np.abs(gaps) >= TIE)


def permuted(gains: np.ndarray, outcomes: np.ndarray) -> tuple[float, float]:
    """The shares of orders of the arms in which Kendall's τ of their means is at least, and at most, ours."""
    left, right, arms = order(gains.mean(axis=0)), order(outcomes.mean(axis=0)), gains.shape[1]
    if np.count_nonzero(left * right) == arms * (arms - 1):
        from scipy import stats  # a second to import

        ranks = (left.sum(axis=1), right.sum(axis=1))
        found = [stats.kendalltau(*ranks, method="exact", alternative=side) for side in ("greater", "less")]
        return found[0].pvalue, found[1].pvalue
    if arms <= 8:
        orders = np.array(list(permutations(range(arms))))
    else:
        orders = np.tile(np.arange(arms), (SAMPLED, 1))
        orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    sums = np.zeros(len(orders))
    for a, b in combinations(range(arms), 2):
        sums += left[a, b] * right[orders[:, a], orders[:, b]]
    return float(np.mean(sums >= sums[0])), float(np.mean(sums <= sums[0]))


def correlation(gains: np.ndarray, outcomes: np.ndarray) -> float:
    """The weaker of the permutations and of τ between half circles of replicates, with its two jackknives."""
    if min(gains.shape) < 4:
        return 1.0
    greater, less = permuted(gains, outcomes)
    count, arms, pairs = min(len(gains), 32), gains.shape[1], math.comb(gains.shape[1], 2)
    left, right = (np.array([b.mean(axis=0) for b in np.array_split(s, count)]) for s in (gains, outcomes))

    def without_each_arm(dropped: int | None) -> np.ndarray:
        agreement = np.zeros((arms, arms))
        for start in range(count):
            circle = np.roll(np.arange(count), -start)
            first, second = (half[half != dropped] for half in np.split(circle, [count // 2]))
            agreement += order(left[first].mean(axis=0)) * order(right[second].mean(axis=0)) / count
        return (agreement.sum() - 2 * agreement.sum(axis=1)) / ((arms - 1) * (arms - 2))

    whole, each = without_each_arm(None), np.array([without_each_arm(r) for r in range(count)])
    cells = (arms - 1) * (each - each.mean(axis=0)).var(axis=1).mean()  # both jackknives count this noise
    of_replicates = (count - 1) * max(0.0, each.mean(axis=1).var() - cells)
    of_arms = max((arms - 1) * whole.var(), (2 / pairs) ** 2)
    freedom = (of_arms + of_replicates) ** 2 / (of_arms**2 / (arms - 1) + of_replicates**2 / (count - 1))
    tau = whole.mean()
    p = stdtr(freedom, -tau * math.sqrt(max(1 - tau**2, 2 / pairs) / (of_arms + of_replicates)))
    return min(1.0, 2 * max(greater, p), 2 * max(less, 1 - p))


def outcome(run: dict[str, Any]) -> float:
    """In a pool, the mean over its experiments. A stand-in for a diverged arm is taken as reported."""
    own = [split["outcome"] for split in run["splits"]]
    return sum(own) / len(own) if own and not run["stand_in"] else run["outcome"]


def p_value(entry: dict[str, Any]) -> float:
    chain = entry["chain"]
    outcomes = np.array([[outcome(run) for run in one["arms"]] for one in chain])
    if entry["test"] == "paired":
        baselines = np.array([[outcome(run) for run in one["baselines"]] for one in chain])
        return paired(outcomes[:, :, None] - baselines[:, None, :])
    gains = np.array([[run["sda"]["gain"] for run in one["arms"]] for one in chain])
    return {"concordance": concordance, "correlation": correlation}[entry["test"]](gains, outcomes)


def holm(p: float, family: list[float]) -> float:
    """The family's p-values are the report's. Each is recomputed in its own hypothesis's bundle."""
    return min(1.0, max(q * (len(family) - rank) for rank, q in enumerate(sorted(family)) if q <= p))


def main() -> int:
    evidence = json.loads(Path(__file__).with_name("evidence.json").read_bytes())
    family = {(member["hypothesis"], member["experiment"]): member["p"] for member in evidence["family"]}
    agreed = True
    for entry in evidence["experiments"]:
        key = (entry["hypothesis"], entry["experiment"])
        print(f"{key[0]} in {key[1]}: {entry['verdict']}")
        if entry["p_two_sided"] is None:
            print(f"  no p-value: {entry['descriptive_because']}")
            continue
        found = {"p_two_sided": p_value(entry)}
        if key in family:
            entered = 1.0 if entry["verdict"] == "not testable" else found["p_two_sided"]
            found["p_holm"] = holm(entered, list((family | {key: entered}).values()))
        for name, p in found.items():
            same = math.isclose(p, entry[name], rel_tol=1e-8)
            agreed &= same
            print(f"  {name} = {p:.10g}; reported {entry[name]:.10g}: {'agrees' if same else 'DIFFERS'}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
