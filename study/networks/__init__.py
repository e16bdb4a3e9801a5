"""Networks as functions of their weights, with a leading axis of runs on every tensor."""
