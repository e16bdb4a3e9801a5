"""Whether arms are shown to do better than the constant predictor."""

from analysis.evidence.models import NO_BETTER_THAN_CONSTANT, Control, OverConstant
from analysis.evidence.pool import Pool
from analysis.inference.medians import median_interval
from analysis.inference.paired import p_greater
from analysis.inference.results import TIE, Array
from analysis.inference.verdicts import at_most, holm


def against_constant(pool: Pool, outcomes: Array, *, tested: bool) -> list[Control]:
    """Gives a control for each arm of the [R, M] outcomes, labelled unless it beats the constant predictor.

    With many arms and few replicates, Holm's correction cannot reject whatever the scores are. So an arm that
    is ahead in every replicate, which is the most that the sign flips can ask, is never labelled.
    """
    alpha = pool.first.grid.analysis.alpha
    gains = outcomes - pool.constant[:, None]
    p_values = holm(p_greater(gains)) if tested else [None] * gains.shape[1]
    found = []
    for own, p in zip(gains.T, p_values, strict=True):
        summary = OverConstant(**vars(median_interval(own, alpha=alpha)), p_greater_holm=p)
        control = Control(over_constant=summary, labels=[])
        if p is not None and not at_most(p, alpha / 2) and not (own > TIE).all():
            control.labels.append(NO_BETTER_THAN_CONSTANT)
        found.append(control)
    return found
