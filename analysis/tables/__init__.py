"""A store's records as tidy tables, and as files for other tools."""
