"""Trainers: training splits, hyperparameters and a seed in; a predictor for each checkpoint out."""
