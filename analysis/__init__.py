"""Turns records into evidence, figures, the report and the audit. Never imports torch."""

from analysis import invariance  # noqa: F401  # it lists the paper's analyses by name, and imports none of them
