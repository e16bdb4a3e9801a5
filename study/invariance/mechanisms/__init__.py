"""Adaptation mechanisms: maps from (weights, α) to effective weights, where α = 0 changes nothing."""
