"""The G-IRM paper's controls, concordance and conclusions."""
