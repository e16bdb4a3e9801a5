"""The report's sections about the G-IRM paper."""
