"""Measurements on trained weights: accuracy, penalties, representations and adaptation."""
