"""The data sets. Those whose files begin with `own` read the user's own data."""
