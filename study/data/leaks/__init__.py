"""Finding, from the structure of a table, what would let a model score without learning."""
