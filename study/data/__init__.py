"""Data sets: each draws, for a replicate, environments with disjoint training, validation and test splits."""
