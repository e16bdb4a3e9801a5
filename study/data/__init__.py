"""Data sets: each draws, for a replicate, environments with disjoint fit, validation and test parts."""
