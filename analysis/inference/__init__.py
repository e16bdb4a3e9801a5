"""The tests of the analysis plan, as functions of arrays. Nothing here reads a store or a file."""
