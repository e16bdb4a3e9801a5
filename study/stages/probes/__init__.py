"""Probes of representations: kernel alignment, and decoding of class and domain."""
