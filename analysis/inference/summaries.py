"""A test's result in plain words, for a terminal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.inference.concordance import ConcordanceResult
from analysis.inference.correlation import CorrelationResult
from analysis.inference.paired import PairedResult
from analysis.inference.ranks import RankResult
from analysis.inference.verdicts import MIN_ARMS, MIN_REPLICATES, fewest_replicates

DIRECTIONS = {False: "Higher is better.", True: "Lower is better."}


@dataclass(frozen=True)
class Reading:
    """What the scores were taken to be."""

    margin: float  # 0 for none
    in_points: bool
    lower_is_better: bool
    folds: int


def describe_paired(
    result: PairedResult,
    baselines: Sequence[str],
    toughest: Sequence[str],
    arms: Sequence[str],
    alpha: float,
    reading: Reading,
) -> list[str]:
    """`toughest` names each arm's baseline."""
    margin, unit = reading.margin, " points" if reading.in_points else ""
    terms = f"The margin is {margin:g}{unit}." if margin else "Equivalence is tested only with a --margin."
    if reading.folds:
        terms += f" Nadeau and Bengio's t-test for {reading.folds} folds must agree."
    subject = arms[0] if len(arms) == 1 else f"at least one of the {len(arms)} arms"
    every = one = best = baselines[0]
    if len(baselines) > 1:
        every, one, best = (
            f"{word} of {', '.join(baselines)}" for word in ("all", "at least one", "the best")
        )
    meaning = {
        "supported": f"{subject} beats {every}",
        "contradicted": f"{arms[0] if len(arms) == 1 else 'every arm'} is worse than {one}",
        "equivalent": f"the best arm is within {margin:g}{unit} of {best}",
        "inconclusive": "neither a difference nor its absence is shown",
        "not testable": "every difference is zero",
    }[result.verdict]
    meaning = result.inconclusive_because or meaning
    if result.negligible:
        meaning += f"; the gain is negligible, under {margin:g}{unit}"
    form = number_format(result, margin)
    rows = [("arm", "mean gain", "median", "wins/ties/losses", "p (one-sided, Holm)")] + [
        (
            arm + f" (over {baseline})" * (len(baselines) > 1),
            f"{mean:{form}}",
            f"{median:{form}}",
            "/".join(map(str, counts)),
            f"{p:.3g}",
        )
        for arm, baseline, mean, median, counts, p in zip(
            arms,
            toughest,
            result.mean_difference,
            result.median_difference,
            result.wins_ties_losses,
            result.p_greater_holm,
            strict=True,
        )
    ]
    lines = [
        f"{result.verdict}: {meaning}",
        f"Largest expected gain{unit and ', in' + unit}: {_interval(result.interval, alpha, form)}",
        f"Two-sided p = {result.p_two_sided:.3g} "
        f"({'exact' if result.exact else 'sampled'}, {result.replicates:,} replicates)",
        f"{DIRECTIONS[reading.lower_is_better]} {terms}",
        "This holds for new replicates like these, on the test rows behind the table.",
        "",
        *aligned(rows),
        "",
    ]
    if len(arms) > 1:
        lines.append(
            f"The best mean ({arms[result.best_mechanism_index]}) is optimistic. Choosing the arm on "
            f"the other replicates gains {result.leave_one_out_mean:{form}}."
            + ("" if result.p_max_t is None else f" Max-T one-sided p = {result.p_max_t:.3g}.")
        )
    rate = float(f"{100 * result.unseen_event_rate:.2g}")
    return [*lines, f"Events rarer than {rate:g}% of replicates may have gone unseen."]


def number_format(result: PairedResult, margin: float) -> str:
    """Two decimals, or as many as show two digits of the margin and of the largest mean."""
    scale = min(filter(None, [margin, max(map(abs, result.mean_difference)), 1]))
    return f"+.{max(2, 1 - math.floor(math.log10(scale)))}f"


def describe_concordance(
    result: ConcordanceResult, arms: Sequence[str], alpha: float, margin: float
) -> list[str]:
    meaning = {
        "supported": "the two tables tend to order these arms alike",
        "contradicted": "the two tables tend to order these arms in reverse",
        "equivalent": f"any concordance is within ±{margin:g} in τ",
        "inconclusive": "neither concordance nor its absence is shown",
        "not testable": result.not_testable_because,
    }[result.verdict]
    if result.negligible:
        meaning = f"{meaning}; the concordance is negligible, under {margin:g} in τ"
    lines = [f"{result.verdict}: {meaning}"]
    if result.verdict != "not testable":
        lines += [
            f"Cross-replicate Kendall τ = {result.tau:+.2f}, {_interval(result.interval, alpha)}; "
            f"two-sided p = {result.p_two_sided:.3g} ({result.replicates} replicates)",
            f"Same-replicate τ, which includes shared noise: {result.same_replicate_tau:+.2f}",
        ]
    if result.replicates > 1:
        lines.append(
            f"The second table's concordance with itself: {result.sda_self_concordance:+.2f}, "
            f"at least {result.sda_self_concordance_lower:+.2f}"
        )
    if result.spearman_of_means is not None:
        lines.append(
            f"Spearman's ρ of the means: {result.spearman_of_means:+.2f}, "
            f"one-sided p = {result.spearman_p_greater:.3g} (a sensitivity analysis)"
        )
    return [*lines, f"The result covers these arms only: {', '.join(arms)}"]


def describe_correlation(result: CorrelationResult, alpha: float, margin: float) -> list[str]:
    meaning = {
        "supported": "across arms like these, the two tables tend to agree on which is higher",
        "contradicted": "across arms like these, the two tables tend to disagree on which is higher",
        "equivalent": f"any correlation across arms is within ±{margin:g} in τ",
        "inconclusive": "neither a correlation across arms nor its absence is shown",
        "not testable": result.not_testable_because,
    }[result.verdict]
    if result.negligible:
        meaning = f"{meaning}; the correlation is negligible, under {margin:g} in τ"
    if result.verdict == "not testable":
        return [f"{result.verdict}: {meaning}"]
    return [
        f"{result.verdict}: {meaning}",
        f"Kendall τ = {result.tau:+.2f}, {_interval(result.interval, alpha)} over {result.mechanisms} arms "
        f"and {result.replicates:,} replicates; two-sided p = {result.p_two_sided:.3g}, the larger of:",
        f"  p = {result.p_permutation:.3g} by permuting the arms, whose means have "
        f"τ = {result.tau_of_means:+.2f}",
        f"  p = {result.p_jackknife:.3g} by the jackknife, with the tables taken from different halves of "
        "the replicates",
        f"Between those halves the first table agrees with itself at {result.outcome_reliability:+.2f}, and "
        f"the second at {result.predictor_reliability:+.2f}",
    ]


def mention_correlation(opening: str, result: CorrelationResult, alpha: float) -> str:
    """One line, beside another test's result."""
    if result.verdict == "not testable":
        return f"{opening}: not testable, as {result.not_testable_because}"
    bounds = _interval(result.interval, alpha)
    return f"{opening}: {result.verdict}; τ = {result.tau:+.2f}, {bounds}, p = {result.p_two_sided:.3g}"


def describe_ranks(result: RankResult, arms: Sequence[str], alpha: float, lower_is_better: bool) -> list[str]:
    meaning = {
        "supported": f"the {len(arms)} arms do not all rank alike",
        "inconclusive": "no difference among the arms' ranks is shown",
        "not testable": "every arm has the same score in every replicate",
    }[result.verdict]
    ranks = [("arm", "mean rank", "")] + [
        (arms[i], f"{result.mean_ranks[i]:.2f}", " ".join("|" if i in g else " " for g in result.groups))
        for i in result.order
    ]
    pairs = [("pair", "wins/ties/losses", "p (two-sided)", "p (Holm)", "differ")] + [
        (
            f"{arms[pair.first]} vs {arms[pair.second]}",
            "/".join(map(str, pair.wins_ties_losses)),
            f"{pair.p:.3g}",
            f"{pair.p_holm:.3g}",
            "yes" if pair.differ else "",
        )
        for pair in result.pairs
    ]
    return [
        f"{result.verdict}: {meaning}",
        f"Friedman's χ² = {result.friedman:.2f}, p = {result.p_friedman:.3g} "
        f"({result.replicates:,} replicates). {DIRECTIONS[lower_is_better]}",
        "",
        *aligned(ranks),
        "",
        f"Rank 1 is best. A bar joins arms that Wilcoxon's tests do not tell apart at {alpha:g}, after Holm.",
        f"Nemenyi's critical difference, for comparison, is {result.critical_difference:.2f} in mean rank.",
        "",
        *aligned(pairs),
    ]


def size_warnings(
    result: PairedResult | RankResult | ConcordanceResult | CorrelationResult, alpha: float
) -> list[str]:
    """Where a table is smaller than the analysis plan asks."""
    warnings = []
    if result.replicates < MIN_REPLICATES:
        warnings.append(f"with fewer than {MIN_REPLICATES} replicates the result is descriptive only")
    if isinstance(result, RankResult):
        needed = fewest_replicates(len(result.pairs), alpha=alpha)
        if needed and result.replicates < needed:
            warnings.append(f"no pair can be told apart: with so many arms that takes {needed} replicates")
        return warnings
    if not isinstance(result, PairedResult):
        if result.mechanisms < MIN_ARMS:
            warnings.append(f"with fewer than {MIN_ARMS} arms the concordance is descriptive only")
        return warnings
    untied = max(wins + losses for wins, _, losses in result.wins_ties_losses)
    needed = fewest_replicates(len(result.p_greater), alpha=alpha)
    if needed is None:
        warnings.append(f"no number of replicates can reach support at alpha = {alpha:g} with this many arms")
    elif untied < needed:
        warnings.append(
            f"support is impossible: it takes {needed} untied replicates, and the table has {untied}"
        )
    return warnings


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as lines, the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def _interval(interval: tuple[float, float], alpha: float, form: str = "+.2f") -> str:
    lower, upper = (f"{bound:{form}}" if math.isfinite(bound) else "unbounded" for bound in interval)
    return f"{100 * (1 - alpha):g}% interval [{lower}, {upper}]"
