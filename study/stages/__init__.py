"""What is done with trained models: to every run, and after selection to the chosen ones."""
