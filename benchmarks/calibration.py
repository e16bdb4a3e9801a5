"""Error rates and power of the primary tests on simulated studies: `python -m benchmarks.calibration`.

Exits 1 if false support exceeds 5% under a null that the tests claim to handle.
"""

import argparse
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from analysis.inference.concordance import adjust_for_parameter_count, concordance_test
from analysis.inference.correlation import correlation_test
from analysis.inference.paired import Sides, gains_over, paired_test
from analysis.inference.rank_permutation import rank_permutation_test
from analysis.inference.results import Array
from analysis.inference.spending import levels
from benchmarks import folds, shared_rows

REPLICATES = 20
MECHANISMS = 8
TRIALS = 16
CHANCE = 50.0
WORKING = 68.0
LEVEL = 0.025
LIMIT = 0.05
X = np.linspace(-1, 1, MECHANISMS)
FAMILY = np.digitize(X, [-1 / 3, 1 / 3])


def searches(rng: Generator, found: ArrayLike, gain: ArrayLike = 0.0, replicates: int = REPLICATES) -> Array:
    """[R, M] differences between arms that each search 16 trials and keep the best on validation.

    `found` is the chance that an arm's search holds a trial that works, and `gain` is what such a trial adds.
    Each is one number, or one an arm with the baseline first. Other trials score exactly 50; 5% diverge.
    """
    shape = (replicates, MECHANISMS + 1, TRIALS)

    def noise(arms: int, trials: int) -> Array:
        return rng.standard_normal((replicates, arms, trials))

    cut = ndtri(1 - (1 - np.reshape(found, (-1, 1))) ** (1 / TRIALS))
    works = (noise(1, TRIALS) + noise(*shape[1:])) / np.sqrt(2) < cut
    true = WORKING + np.reshape(gain, (-1, 1)) + noise(1, 1) + noise(1, TRIALS) + noise(*shape[1:])
    validation = np.where(works, np.round((true + 1.5 * noise(*shape[1:])) * 10) / 10, CHANCE)
    test = np.where(works, np.round((true + noise(*shape[1:])) * 20) / 20, CHANCE)
    validation[rng.random(shape) < 0.05] = -np.inf
    selected = np.take_along_axis(test, validation.argmax(axis=2)[..., None], axis=2)[..., 0]
    return selected[:, 1:] - selected[:, :1]


def unequal_noise(rng: Generator) -> Array:
    outcomes = rng.standard_normal((REPLICATES, MECHANISMS + 1)) * np.linspace(0.5, 4, MECHANISMS + 1)
    return outcomes[:, 1:] - outcomes[:, :1]


def two_modes(rng: Generator, working: float, arms: int) -> Array:
    """[R, arms] outcomes that are near 68 with probability `working`, and otherwise 50."""
    shape = (REPLICATES, arms)
    return np.where(rng.random(shape) < working, WORKING + rng.standard_normal(shape), CHANCE)


def steady(rng: Generator, working: float, arms: int) -> Array:
    """[R, arms] outcomes with the same mean as `two_modes`, and one mode."""
    return CHANCE + working * (WORKING - CHANCE) + rng.standard_normal((REPLICATES, arms))


def collapsing_mechanisms(rng: Generator, rate: float, arms: int = MECHANISMS) -> Array:
    return two_modes(rng, 1 - rate, arms) - steady(rng, 1 - rate, 1)


def lucky_baseline(rng: Generator) -> Array:
    return steady(rng, 0.1, MECHANISMS) - two_modes(rng, 0.1, 1)


def winner_beside_a_collapse(rng: Generator) -> Array:
    outcomes = steady(rng, 1.0, MECHANISMS)
    outcomes[:, 0] += 2
    outcomes[:, 1:2] = two_modes(rng, 0.7, 1)
    return outcomes - steady(rng, 1.0, 1)


def several_baselines(rng: Generator, baselines: ArrayLike, arms: int = 1, noise: ArrayLike = 1.0) -> Array:
    """[R, arms, B] differences. The arms have mean 0 and SD 1; `baselines` and `noise` are the others'."""
    others = np.add(baselines, np.multiply(noise, rng.standard_normal((REPLICATES, np.size(baselines)))))
    return gains_over(rng.standard_normal((REPLICATES, arms)), others)


def searching_baselines(rng: Generator) -> Array:
    """Six arms against three baselines: one that is their equal, and two whose searches often fail."""
    scores = np.insert(searches(rng, [0.7, 0.25, 0.25] + [0.7] * 6), 0, 0.0, axis=1)
    return gains_over(scores[:, 3:], scores[:, :3])


def pooled_splits(rng: Generator, gains: ArrayLike) -> Array:
    """[R, M] means over held-out domains, each with searches of its own and one of `gains` for every arm."""
    return np.mean([searches(rng, 0.7) + gain for gain in np.ravel(gains)], axis=0)


def checkpoints(rng: Generator, worst: bool) -> Array:
    """[R, 2] differences of equal arms that choose among 40 checkpoints, on four groups of unequal size."""
    noise = np.array([0.5, 0.5, 2, 6])
    true = 70 + rng.standard_normal((REPLICATES, 3, 40, 1)) + np.array([10, 10, 0, -5])
    validation, test = (true + noise * rng.standard_normal(true.shape) for _ in range(2))
    aggregate = np.min if worst else np.mean
    chosen = aggregate(validation, axis=3).argmax(axis=2)[..., None]
    selected = np.take_along_axis(aggregate(test, axis=3), chosen, axis=2)[..., 0]
    return selected[:, 1:] - selected[:, :1]


def guessing(rng: Generator) -> Array:
    """[R, 1, 2]: an arm that guesses on 200 test rows, against a worse baseline and a constant."""
    return gains_over(
        rng.binomial(200, 0.5, REPLICATES) / 2, rng.binomial(200, [0.2, 0.5], (REPLICATES, 2)) / 2
    )


def rankings(
    rng: Generator, sda_mean: ArrayLike, girm_mean: ArrayLike, shared: float = 0.5, cap: float = np.inf
) -> tuple[Array, Array]:
    """SDA and G-IRM outcomes [R, M]. Half the noise belongs to a mechanism's family; G-IRM may collapse."""

    def noise() -> Array:
        by_family = rng.standard_normal((REPLICATES, 3))[:, FAMILY]
        return (by_family + rng.standard_normal((REPLICATES, MECHANISMS))) / np.sqrt(2)

    replicate = rng.standard_normal((REPLICATES, 1))
    common = noise()
    quality = np.asarray(girm_mean) + shared * common + np.sqrt(1 - shared**2) * noise()
    sda = np.minimum(85 + np.asarray(sda_mean) + common + replicate, cap)
    return sda, np.where(quality < -0.52, CHANCE, WORKING + quality + replicate)


def sampled_arms(
    rng: Generator,
    tau: float = 0.0,
    arms: int = 24,
    noise: float = 1.0,
    shared: float = 0.5,
    unequal: float = 0.0,
    swing: float = 0.0,
) -> tuple[Array, Array]:
    """Two [12, arms] measures, whose true means are standard normal with Kendall's `tau`.

    Their noise correlates at `shared`, and its log SD varies between arms by `unequal`. In each replicate the
    second leans on the first's true means by a random slope, with an SD of `swing`.
    """

    def pair(correlation: float, *shape: int) -> Array:
        first, own = rng.standard_normal((2, *shape))
        return np.array([first, correlation * first + np.sqrt(1 - correlation**2) * own])

    true = pair(np.sin(np.pi * tau / 2), 1, arms)
    scale = noise * np.exp(unequal * rng.standard_normal(arms))
    left, right = true + scale * pair(shared, 12, arms)
    return left, right + swing * rng.standard_normal((12, 1)) * true[0]


def saturated(rng: Generator) -> tuple[Array, Array]:
    sda, girm = sampled_arms(rng)
    return np.minimum(sda, 1.0), np.where(girm < -0.5, CHANCE + girm / 10, WORKING + girm)


Outcome = Mapping[str, float]
Study = Callable[[Generator], Outcome]


def paired(draw: Callable[..., Array], *settings: object, **named: object) -> Study:
    def study(rng: Generator) -> Outcome:
        return {"supported": shared_rows.verdict(Sides.of(draw(rng, *settings, **named))) == "supported"}

    return study


def concordance(draw: Callable[..., tuple[Array, Array]], *settings: object, **named: object) -> Study:
    def study(rng: Generator) -> Outcome:
        verdict = concordance_test(*draw(rng, *settings, **named), spearman=False).verdict
        return {"supported": verdict == "supported", "contradicted": verdict == "contradicted"}

    return study


def correlation(
    draw: Callable[..., tuple[Array, Array]] = sampled_arms,
    size: Callable[[Array], Array] | None = None,
    **named: float,
) -> Study:
    """`size` adds a curve in the log parameter count to both measures, and the count is then held fixed."""

    def study(rng: Generator) -> Outcome:
        tables = np.array(draw(rng, **named))
        z = rng.uniform(-1, 1, [tables.shape[2]])
        found = correlation_test(*tables + (size(z) if size else 0), parameter_counts=size and np.exp(z))
        return {
            "supported": found.verdict == "supported",
            "contradicted": found.verdict == "contradicted",
            "covered": found.interval[0] <= named.get("tau", 0) <= found.interval[1],
            "permuting alone": found.p_permutation <= 2 * LEVEL and found.tau_of_means > 0,
        }

    return study


def equal_to_every_baseline(rng: Generator) -> Outcome:
    verdict = paired_test(several_baselines(rng, [0, 0, 0])[:12]).verdict
    return {"supported": verdict == "supported", "contradicted": verdict == "contradicted"}


def across_mechanisms(rng: Generator) -> Outcome:
    verdict = rank_permutation_test(*rankings(rng, *rng.standard_normal((2, MECHANISMS)))).verdict
    return {"supported": verdict == "supported", "contradicted": verdict == "contradicted"}


def repeated_looks(rng: Generator) -> Outcome:
    differences = searches(rng, 1.0)
    looks = tuple(range(10, 21, 2))
    planned = zip(looks, levels(looks, 2 * LEVEL), strict=True)
    return {
        "supported": any(shared_rows.verdict(Sides.of(differences[:n]), a) == "supported" for n, a in planned)
    }


def gain_at_the_margin(rng: Generator, rare: bool) -> Outcome:
    """One mechanism whose mean gain is exactly the margin of 2 points, so `equivalent` is an error."""
    gain = 18.0 * (rng.random(REPLICATES) < 1 / 9) if rare else 2.0
    verdict = paired_test(gain + 2 * rng.standard_normal(REPLICATES), max_t=False).verdict
    return {"equivalent": verdict == "equivalent"}


def unrelated_families(rng: Generator) -> tuple[Array, Array]:
    return rankings(rng, rng.standard_normal(3)[FAMILY], rng.standard_normal(3)[FAMILY])


def cubic_in_size(rng: Generator) -> tuple[Array, Array]:
    sda, girm = rankings(rng, 2 * X**3, 2 * X**3)
    return adjust_for_parameter_count(sda, np.exp(X)), adjust_for_parameter_count(girm, np.exp(X))


def first(count: int, value: float, others: float) -> list[float]:
    """A setting an arm: `value` for the first `count` mechanisms, `others` for the baseline and the rest."""
    return [others] + [value] * count + [others] * (MECHANISMS - count)


@dataclass(frozen=True)
class Scenario:
    kind: Literal["null", "failure", "power"]
    name: str
    study: Study


SCENARIOS = (
    Scenario("null", "paired: every search works", paired(searches, 1.0)),
    Scenario("null", "paired: 70% of searches work", paired(searches, 0.7)),
    Scenario("null", "paired: 25% of searches work", paired(searches, 0.25)),
    Scenario("null", "paired: noise SD from 0.5 to 4 by arm", paired(unequal_noise)),
    Scenario("null", "paired: every search works, R = 10", paired(searches, 1.0, replicates=10)),
    Scenario("null", "paired: every search works, R = 24 (sampled)", paired(searches, 1.0, replicates=24)),
    Scenario("null", "baselines: one equal, two far worse", paired(several_baselines, [0, -5, -5])),
    Scenario("null", "baselines: the same, eight arms", paired(several_baselines, [0, -5, -5], 8)),
    Scenario("null", "baselines: one equal and noisy", paired(several_baselines, [0, -1], noise=[4, 0.5])),
    Scenario("null", "baselines: searches, one equal", paired(searching_baselines)),
    Scenario("null", "baselines: three equal, R = 12", equal_to_every_baseline),
    Scenario("null", "outcomes: four pooled splits", paired(pooled_splits, [0, 0, 0, 0])),
    Scenario(
        "null", "outcomes: pooled splits with gains that cancel", paired(pooled_splits, [6, -2, -2, -2])
    ),
    Scenario("null", "outcomes: checkpoints, worst group", paired(checkpoints, worst=True)),
    Scenario("null", "outcomes: checkpoints, mean", paired(checkpoints, worst=False)),
    Scenario("null", "outcomes: a guess against ERM and the constant", paired(guessing)),
    Scenario("null", "across mechanisms: independent means", across_mechanisms),
    Scenario("null", "correlation: independent means", correlation()),
    Scenario("null", "correlation: 8 arms", correlation(arms=8)),
    Scenario("null", "correlation: much shared noise", correlation(noise=2, shared=0.9)),
    Scenario("null", "correlation: unequal, shared noise", correlation(unequal=0.7, shared=0.9)),
    Scenario("null", "correlation: saturation and collapses", correlation(saturated)),
    Scenario("null", "correlation: both linear in log size, held fixed", correlation(size=lambda z: 3 * z)),
    Scenario("null", "correlation: replicates swing the ranking", correlation(swing=2)),
    Scenario("null", "concordance: 0, 0", concordance(rankings, 0, 0)),
    Scenario("null", "concordance: 2x, 0", concordance(rankings, 2 * X, 0)),
    Scenario("null", "concordance: 0, x", concordance(rankings, 0, X)),
    Scenario("null", "concordance: 2x, 2x² − 1", concordance(rankings, 2 * X, 2 * X**2 - 1)),
    Scenario("null", "concordance: 2x, 0, SDA capped at 84", concordance(rankings, 2 * X, 0, cap=84)),
    Scenario("null", "concordance: 2x, 0, no shared noise", concordance(rankings, 2 * X, 0, shared=0)),
    Scenario("null", "paired: equal means, mechanisms collapse 10%", paired(collapsing_mechanisms, 0.1)),
    Scenario("null", "paired: equal means, mechanisms collapse 20%", paired(collapsing_mechanisms, 0.2)),
    Scenario("failure", "paired: equal means, one arm collapses 10%", paired(collapsing_mechanisms, 0.1, 1)),
    Scenario("failure", "paired: equal means, baseline succeeds 10%", paired(lucky_baseline)),
    Scenario("null", "paired: six looks from R = 10 to 20", repeated_looks),
    Scenario(
        "failure", "paired: gain at the margin, from rare successes", partial(gain_at_the_margin, rare=True)
    ),
    Scenario("failure", "paired: gain at the margin, steady", partial(gain_at_the_margin, rare=False)),
    Scenario("failure", "concordance: unrelated family means", concordance(unrelated_families)),
    Scenario("failure", "concordance: both cubic in log size, adjusted", concordance(cubic_in_size)),
    Scenario("failure", "concordance: independent means, 24 arms", concordance(sampled_arms)),
    Scenario("failure", "correlation: three unrelated families", correlation(unrelated_families)),
    Scenario(
        "failure",
        "correlation: both a step in size, held fixed",
        correlation(size=lambda z: np.where(z > 0, 6.0, 0.0)),
    ),
    Scenario("power", "correlation: τ = 0.3", correlation(tau=0.3)),
    Scenario("power", "correlation: τ = 0.5", correlation(tau=0.5)),
    Scenario("power", "correlation: τ = 0.5, twice the noise", correlation(tau=0.5, noise=2)),
    Scenario("power", "paired: one gains 2 points", paired(searches, 1.0, first(1, 2, 0))),
    Scenario(
        "power", "paired: one lifts working searches from 50 to 95%", paired(searches, first(1, 0.95, 0.5))
    ),
    Scenario("power", "paired: four lift them from 50 to 80%", paired(searches, first(4, 0.8, 0.5))),
    Scenario("power", "paired: one gains 2, another collapses 30%", paired(winner_beside_a_collapse)),
    Scenario("power", "baselines: gains of 1, 2 and 3", paired(several_baselines, [-1, -2, -3])),
    Scenario("power", "concordance: 2x, 0.3x", concordance(rankings, 2 * X, 0.3 * X)),
    Scenario("power", "concordance: 2x, x", concordance(rankings, 2 * X, X)),
    *(Scenario("null", f"learners: {name}", design) for name, design in shared_rows.NULLS.items()),
    *(Scenario("power", f"learners: {name}", design) for name, design in shared_rows.EFFECTS.items()),
    *(Scenario("null", f"folds: {name}", design) for name, design in folds.NULLS.items()),
    *(Scenario("power", f"folds: {name}", design) for name, design in folds.EFFECTS.items()),
)


def simulate(scenario: Scenario, studies: int, seed: int = 0) -> dict[str, float]:
    """The share of studies with each outcome. Each scenario has its own stream, keyed by its name."""
    rng = np.random.default_rng([seed, zlib.crc32(scenario.name.encode())])
    outcomes = [scenario.study(rng) for _ in range(studies)]
    return {key: sum(outcome[key] for outcome in outcomes) / studies for key in outcomes[0]}


def _run(studies: int, seed: int, only: str) -> Iterator[bool]:
    for scenario in (each for each in SCENARIOS if only in each.name):
        rates = simulate(scenario, studies, seed)
        shares = ", ".join(f"{key} {rate:.1%}" for key, rate in rates.items())
        print(f"{scenario.kind:8}{scenario.name:64}  {shares}", flush=True)
        yield scenario.kind == "null" and rates["supported"] > LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2_000, help="for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="TEXT", help="the scenarios with this in their names")
    options = parser.parse_args()
    if options.studies < 1 or options.seed < 0:
        parser.error("--studies must be positive and --seed must not be negative")
    torch.set_num_threads(1)
    exceeded = sum(_run(options.studies, options.seed, options.only))
    print(f"{exceeded} nulls above {LIMIT:.0%} false support; {time.process_time():.0f} s of CPU time")
    sys.exit(1 if exceeded else 0)


if __name__ == "__main__":
    main()
