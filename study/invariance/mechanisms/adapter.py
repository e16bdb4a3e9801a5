"""Moved to study.networks.adapter."""

from study.networks.adapter import Adapter, Placement, Rows, spell
from study.networks.base import each_repeated

__all__ = ["Adapter", "Placement", "Rows", "each_repeated", "spell"]
