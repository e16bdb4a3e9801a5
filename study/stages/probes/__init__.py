"""Probes of representations: kernel alignment, and decoding of class and domain."""

from study.stages.probes.stage import full_probes, light_probes

__all__ = ["full_probes", "light_probes"]
