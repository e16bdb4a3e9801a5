"""Turns records into evidence, figures, the report and the audit. Never imports torch."""

from importlib import import_module

import_module("analysis.invariance")  # it lists the paper's analyses by name, and imports none of them
