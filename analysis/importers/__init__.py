"""Other tools' results, as tables of scores."""
