"""Whether a comparison may be given a verdict, and what every comparison then reports."""

from typing import Literal

from analysis.evidence.outline import Outline
from analysis.evidence.plain import Json
from analysis.inference.concordance import ConcordanceResult
from analysis.inference.paired import PairedResult

# `provisional`: the study is unfinished. `descriptive`: too few replicates or mechanisms.
Status = Literal["tested", "descriptive", "provisional"]

FRAGILE = "usually better; mean gain not established"
NEGLIGIBLE = "negligible"
ORACLE = "oracle selection"
NO_BETTER_THAN_CONSTANT = "no better than constant"
NOT_REDUCED = "penalty not reduced"
PREFERS_SPURIOUS = "prefers the spurious solution"
NEEDS_COLLAPSE = "depends on models below the constant predictor"


def inference(
    result: PairedResult | Outline | ConcordanceResult | None, standing: Status, strategy: str
) -> Json:
    """The verdict, p-value, interval and labels. Only a tested comparison has a p-value or an interval."""
    labels = [ORACLE] if strategy == "S1" else []
    if result is None or standing != "tested":
        verdict = None if standing == "provisional" else "descriptive"
        return {"verdict": verdict, "p_two_sided": None, "interval": None, "labels": labels}
    fragile = not isinstance(result, ConcordanceResult) and result.fragile
    labels = [FRAGILE] * bool(fragile) + [NEGLIGIBLE] * result.negligible + labels
    return {
        "verdict": result.verdict,
        "p_two_sided": result.p_two_sided,
        "interval": result.interval,
        "labels": labels,
    }
