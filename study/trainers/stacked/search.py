"""Moved to study/search.py."""

from study.search import run_record, run_unit, steps_to_train
from study.trainers.base import ONE_BY_ONE, SPLIT

__all__ = ["ONE_BY_ONE", "SPLIT", "run_record", "run_unit", "steps_to_train"]
