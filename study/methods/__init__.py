"""Methods: each defines an objective. The trainer owns the optimiser, the device and the schedule."""
