"""The G-IRM paper: its mechanisms, penalty and supervised domain adaptation."""
