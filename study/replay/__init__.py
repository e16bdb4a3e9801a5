"""A stored run as a model again: its predictions, and its retraining."""
