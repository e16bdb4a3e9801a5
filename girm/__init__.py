"""The `girm` command and the public Python API."""
