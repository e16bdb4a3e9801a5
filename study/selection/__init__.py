"""Strategies that choose one run of an arm. No torch."""
