"""Warnings that a table of scores is too small for a verdict."""

from analysis.inference.concordance import ConcordanceResult
from analysis.inference.correlation import CorrelationResult
from analysis.inference.paired import PairedResult
from analysis.inference.ranks import RankResult
from analysis.inference.verdicts import MIN_ARMS, MIN_REPLICATES, fewest_replicates


def size_warnings(
    result: PairedResult | RankResult | ConcordanceResult | CorrelationResult, alpha: float
) -> list[str]:
    """Says where a table is smaller than the analysis plan asks."""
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
