"""Pretrained image models that are not trained: timm's by name, run quickly, with their features cached."""
