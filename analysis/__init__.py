"""Turns records into evidence, figures, the report and the audit. Never imports torch."""
