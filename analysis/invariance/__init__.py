"""The G-IRM paper's tests, controls and conclusions.

It registers these by name, as a plugin would. Nothing general imports it.
"""

from analysis.evidence.registry import STAGE_CHECKS, SUPPLEMENTS, TABLES, TESTS, TRACES

TESTS.build_in(__name__, {"concordance": "concordance:concordance", "correlation": "correlation:correlation"})
SUPPLEMENTS.build_in(__name__, {"invariance": "supplement:INVARIANCE"})
TABLES.build_in(__name__, {"adaptations": "tables:adaptations"})
TRACES.build_in(__name__, {"concordance": "audit:trace", "correlation": "audit:trace"})
STAGE_CHECKS.build_in(
    __name__, {"sda": "audit:FROM_ERM", "joint": "audit:FROM_ERM", "readaptation": "audit:READAPTATION"}
)
