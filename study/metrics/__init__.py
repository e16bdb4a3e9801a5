"""Metrics, and their measurement on trained weights."""
