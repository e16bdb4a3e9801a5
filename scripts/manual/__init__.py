"""The reference for protocols, made from the code. `python -m scripts.manual` writes it to docs/reference."""
