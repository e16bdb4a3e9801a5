"""Trains stacks of runs: one objective, run eagerly, compiled or as a CUDA graph."""
