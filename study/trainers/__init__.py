"""Trainers: training splits, hyperparameters and a seed in; fitted models out."""
