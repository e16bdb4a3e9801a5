"""Runs a user's own training script as an arm, and reads what it reports."""
