"""Turns a plan into records: units of work, the workers that run them, and resuming."""
