"""Moved to study/trainers/base.py."""

from study.trainers.base import NOT_CAPTURED, NOT_COMPILED

__all__ = ["NOT_CAPTURED", "NOT_COMPILED"]
