"""What follows a replicate's selection."""
