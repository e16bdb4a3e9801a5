"""A test's result in plain words, for a terminal."""

import math
from collections.abc import Sequence

from analysis.inference.concordance import ConcordanceResult
from analysis.inference.paired import PairedResult
from analysis.inference.verdicts import MIN_ARMS, MIN_REPLICATES, fewest_replicates


def describe_paired(
    result: PairedResult, baseline: str, arms: Sequence[str], alpha: float, margin: float
) -> list[str]:
    subject = arms[0] if len(arms) == 1 else f"at least one of the {len(arms)} arms"
    meaning = {
        "supported": f"{subject} beats {baseline}",
        "contradicted": f"{arms[0] if len(arms) == 1 else 'every arm'} is worse than {baseline}",
        "equivalent": f"the best arm is within {margin:g} points of {baseline}",
        "inconclusive": "neither a difference nor its absence is shown",
        "not testable": "every difference is zero",
    }[result.verdict]
    if result.fragile:
        meaning = f"{subject} is usually better than {baseline}; mean gain not established (fragile)"
    if result.negligible:
        meaning += f"; the gain is negligible, under {margin:g} points"
    rows = [("arm", "mean gain", "median", "wins/ties/losses", "p (one-sided, Holm)")] + [
        (arm, f"{mean:+.2f}", f"{median:+.2f}", "/".join(map(str, counts)), f"{p:.3g}")
        for arm, mean, median, counts, p in zip(
            arms,
            result.mean_difference,
            result.median_difference,
            result.wins_ties_losses,
            result.p_greater_holm,
            strict=True,
        )
    ]
    lines = [
        f"{result.verdict}: {meaning}",
        f"Largest expected gain, in points: {_interval(result.interval, alpha)}",
        f"Two-sided p = {result.p_two_sided:.3g} "
        f"({'exact' if result.exact else 'sampled'}, {result.replicates} replicates)",
        "",
        *aligned(rows),
        "",
    ]
    if len(arms) > 1:
        lines.append(
            f"The best mean ({arms[result.best_mechanism_index]}) is optimistic. Choosing the arm on "
            f"the other replicates gains {result.leave_one_out_mean:+.2f}. "
            f"Max-T one-sided p = {result.p_max_t:.3g}."
        )
    return [*lines, f"Events rarer than {result.unseen_event_rate:.0%} of replicates may have gone unseen."]


def describe_concordance(
    result: ConcordanceResult, arms: Sequence[str], alpha: float, margin: float
) -> list[str]:
    meaning = {
        "supported": "the two tables tend to order these arms alike",
        "contradicted": "the two tables tend to order these arms in reverse",
        "equivalent": f"any link is within ±{margin:g} in τ",
        "inconclusive": "neither a link nor its absence is shown",
        "not testable": result.not_testable_because,
    }[result.verdict]
    if result.negligible:
        meaning = f"{meaning}; the link is negligible, under {margin:g} in τ"
    lines = [f"{result.verdict}: {meaning}"]
    if result.verdict != "not testable":
        lines += [
            f"Cross-replicate Kendall τ = {result.tau:+.2f}, {_interval(result.interval, alpha)}; "
            f"two-sided p = {result.p_two_sided:.3g} ({result.replicates} replicates)",
            f"Same-replicate τ, which includes shared noise: {result.same_replicate_tau:+.2f}",
        ]
    if result.replicates > 1:
        lines.append(
            f"SDA's concordance with itself: {result.sda_self_concordance:+.2f}, "
            f"at least {result.sda_self_concordance_lower:+.2f}"
        )
    if result.spearman_of_means is not None:
        lines.append(
            f"Spearman's ρ of the means: {result.spearman_of_means:+.2f}, "
            f"one-sided p = {result.spearman_p_greater:.3g} (a sensitivity analysis)"
        )
    return [*lines, f"The result covers these arms only: {', '.join(arms)}"]


def size_warnings(result: PairedResult | ConcordanceResult, alpha: float) -> list[str]:
    """Where a table is smaller than the analysis plan asks."""
    warnings = []
    if result.replicates < MIN_REPLICATES:
        warnings.append(f"with fewer than {MIN_REPLICATES} replicates the result is descriptive only")
    if isinstance(result, ConcordanceResult):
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


def _interval(interval: tuple[float, float], alpha: float) -> str:
    lower, upper = (f"{bound:+.2f}" if math.isfinite(bound) else "unbounded" for bound in interval)
    return f"{100 * (1 - alpha):g}% interval [{lower}, {upper}]"
