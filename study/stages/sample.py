"""Moved to study.stages.probes.sample."""

from study.stages.probes.sample import Sample, paired_sample

__all__ = ["Sample", "paired_sample"]
