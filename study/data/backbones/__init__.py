"""Pretrained models that are not trained: timm's for images and sentence encoders for text."""
