"""The manual's reference, made from the code. `python -m scripts.manual` writes it to docs/reference."""
