"""Traces each verdict to its runs, and checks that chain against the store. No torch, no data."""

from analysis.audit.checks import Audit, audit
from analysis.audit.outcome import LIMITS, Check

__all__ = ["LIMITS", "Audit", "Check", "audit"]
