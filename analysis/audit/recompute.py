"""Recomputes the p-values in evidence.json, beside this file, from the selected runs' outcomes.

It needs numpy and scipy, and shares no code with the study. It exits 1 unless every p-value agrees.
Arrays are [R, M]: a row a replicate, a column an arm.
"""

import json
import math
import sys
from functools import cache
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtr

TIE = 1e-9  # smaller differences are ties
SAMPLED = 100_000


@cache
def flips(replicates: int) -> np.ndarray:
    """[patterns, R], true where a sign is flipped: all up to R = 20, else none and 99,999 seeded ones."""
    blocks = math.ceil(replicates / 8)
    if replicates <= 20:
        octets = np.arange(2**replicates, dtype="<u4").view(np.uint8).reshape(-1, 4)
    else:
        words = np.random.PCG64(0).random_raw(blocks * SAMPLED // 8)
        octets = np.asarray(words, dtype="<u8").view(np.uint8).reshape(blocks, SAMPLED).T.copy()
        octets[0] = 0
    return np.unpackbits(octets, axis=1, count=replicates, bitorder="little").astype(float)


def p_ahead(values: np.ndarray, scope: str) -> float:
    """That one arm's gain over one baseline is positive. `values` is [domains, R, 1 + blocks]: the gain, and
    then how it changes without each block of rows. The p-value is the largest of all the scope's tests."""
    pooled = values.mean(axis=0)
    gains, changes = pooled[:, 0], pooled[:, 1:]
    count = len(pooled)
    # Flipping some signs reaches the observed sum when the flipped gains sum to at most zero.
    p = float(np.mean(flips(count) @ (gains - TIE) <= 0))
    if scope != "seeds":
        if np.isnan(changes).any(axis=1).all():
            return max(p, 0.5)
        changes = np.nan_to_num(changes)
        blocks = changes.shape[1]
        centred = changes - changes.mean(axis=1, keepdims=True)
        products = (centred @ centred.T)[~np.eye(count, dtype=bool)]
        rows = max(0.0, (blocks - 1) / blocks * products.mean())
        seeds = gains.var(ddof=1) / count
        filled = int((np.abs(changes) > TIE).any(axis=0).sum())
        spread = seeds**2 / (count - 1) + rows**2 / max(1, filled - 1)
        p = max(p, student(gains.mean(), rows + seeds, (rows + seeds) ** 2 / spread if spread else 1))
    if scope == "domains":
        means = values[:, :, 0].mean(axis=1)
        p = max(p, student(means.mean(), means.var(ddof=1) / len(means), len(means) - 1))
    return p


def student(mean: float, variance: float, freedom: float) -> float:
    return float(stdtr(freedom, -mean / max(math.sqrt(variance), TIE)))


def estimates(run: dict[str, Any], replicate: int, entry: dict[str, Any], rows: dict[str, Any]) -> np.ndarray:
    """[2, domains, 1 + blocks]: an outcome as it is, and then with any worst case taken where validation is
    worst. A stand-in for a diverged arm is taken as reported."""
    if entry["scope"] == "seeds":
        return np.full((2, 1, 1), outcome(run))
    found = []
    for arms in rows.values():
        own = {key: np.array(value, float) for key, value in arms[run["arm"]][str(replicate)].items()}
        units = np.column_stack([own["test"], own["changes"]])
        if entry.get("aggregate", "worst") == "worst":
            found.append(units[[own["test"].argmin(), np.nan_to_num(own["validation"], nan=np.inf).argmin()]])
        else:
            found.append(np.array([units.mean(axis=0)] * 2))
    both = np.stack(found, axis=1)
    if run["stand_in"]:
        both[:, :, 0] += run["outcome"] - both[0, :, 0].mean()
    return both


def paired(entry: dict[str, Any], rows: dict[str, Any]) -> float:
    """An arm must beat every baseline, and is worse if it loses to any."""

    def columns(side: str) -> np.ndarray:
        """[arms, 2, domains, R, 1 + blocks]."""
        table = [
            [estimates(run, one["replicate"], entry, rows) for run in one[side]] for one in entry["chain"]
        ]
        return np.moveaxis(np.array(table), 0, 3)

    arms, baselines = columns("arms"), columns("baselines")
    scope = entry["scope"]
    ahead = [max(p_ahead(arm[0] - baseline[1], scope) for baseline in baselines) for arm in arms]
    behind = [min(p_ahead(baseline[0] - arm[1], scope) for baseline in baselines) for arm in arms]
    return min(1.0, 2 * len(arms) * min(ahead), 2 * len(baselines) * max(behind))


def concordance(gains: np.ndarray, outcomes: np.ndarray) -> float:
    """Kendall's tau-a of the gains in one replicate with the outcomes in another, and its jackknife."""
    count = len(gains)
    pairs = list(combinations(range(gains.shape[1]), 2))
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
    left, right = order(gains.mean(axis=0)), order(outcomes.mean(axis=0))
    arms = gains.shape[1]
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
    count = min(len(gains), 32)
    arms = gains.shape[1]
    pairs = math.comb(arms, 2)
    left, right = (np.array([b.mean(axis=0) for b in np.array_split(s, count)]) for s in (gains, outcomes))

    def without_each_arm(dropped: int | None) -> np.ndarray:
        agreement = np.zeros((arms, arms))
        for start in range(count):
            circle = np.roll(np.arange(count), -start)
            first, second = (half[half != dropped] for half in np.split(circle, [count // 2]))
            agreement += order(left[first].mean(axis=0)) * order(right[second].mean(axis=0)) / count
        return (agreement.sum() - 2 * agreement.sum(axis=1)) / ((arms - 1) * (arms - 2))

    whole = without_each_arm(None)
    each = np.array([without_each_arm(r) for r in range(count)])
    cells = (arms - 1) * (each - each.mean(axis=0)).var(axis=1).mean()  # both jackknives count this noise
    of_replicates = (count - 1) * max(0.0, each.mean(axis=1).var() - cells)
    of_arms = max((arms - 1) * whole.var(), (2 / pairs) ** 2)
    freedom = (of_arms + of_replicates) ** 2 / (of_arms**2 / (arms - 1) + of_replicates**2 / (count - 1))
    tau = whole.mean()
    p = stdtr(freedom, -tau * math.sqrt(max(1 - tau**2, 2 / pairs) / (of_arms + of_replicates)))
    return min(1.0, 2 * max(greater, p), 2 * max(less, 1 - p))


def outcome(run: dict[str, Any]) -> float:
    """A pool's outcome is the mean over its experiments. A diverged arm's stand-in is taken as reported."""
    own = [split["outcome"] for split in run["splits"]]
    return sum(own) / len(own) if own and not run["stand_in"] else run["outcome"]


def p_value(entry: dict[str, Any], rows: dict[str, Any]) -> float:
    if entry["test"] == "paired":
        return paired(entry, rows)
    outcomes = np.array([[outcome(run) for run in one["arms"]] for one in entry["chain"]])
    gains = np.array([[run["sda"]["gain"] for run in one["arms"]] for one in entry["chain"]])
    return {"concordance": concordance, "correlation": correlation}[entry["test"]](gains, outcomes)


def main() -> int:
    evidence, blocks = (
        json.loads(Path(__file__).with_name(n).read_bytes()) for n in ("evidence.json", "rows.json")
    )
    agreed = True
    for entry, rows in zip(evidence["experiments"], blocks, strict=True):
        amended = ", as amended" if entry["after_amendment"] else ""
        print(f"{entry['hypothesis']} in {entry['experiment']}{amended}: {entry['verdict']}")
        if entry["p_two_sided"] is None:
            print(f"  no p-value: {entry['descriptive_because']}")
            continue
        if entry["test"] not in ("paired", "concordance", "correlation"):
            print(f"  NOT CHECKED: this script does not know the test {entry['test']}")
            agreed = False
            continue
        p = p_value(entry, rows)
        reported = entry["p_two_sided"]
        same = math.isclose(p, reported, rel_tol=1e-8)
        agreed &= same
        print(f"  p_two_sided = {p:.10g}; reported {reported:.10g}: {'agrees' if same else 'DIFFERS'}")
        print(f"  its level is {entry['alpha']:.4g}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
