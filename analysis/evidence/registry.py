"""The tests, and what a paper adds to the evidence, the tables and the audit, all by name.

An entry is imported when it is asked for, so this module knows nothing of any.
"""

from typing import Any

from study.registry import Registry

TESTS: Registry[Any] = Registry("test")
"""A test is a function from a `Case` to an `Entry`. Its return annotation names its own kind of entry."""
TESTS.build_in("analysis.evidence", {"paired": "gains:paired"})

SUPPLEMENTS: Registry[Any] = Registry("supplement")
"""A `Supplement` holds a paper's further analyses."""

TABLES: Registry[Any] = Registry("table")
"""Further tables for `girm export`. Each is a function of a store's contents and some of its experiments."""

TRACES: Registry[Any] = Registry("trace")
"""By a test's name, a function that shows its workings in the audit. Without one, its runs are listed."""
TRACES.build_in("analysis.audit", {"paired": "gains:trace"})

STAGE_CHECKS: Registry[Any] = Registry("stage check")
"""By a stage's name, the `StageCheck` with which the audit reads its records."""
