"""The rows that a recorded value is about: an environment's, a group's, or several environments'."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from study.data.base import Draw
from study.errors import InputError
from study.protocol.schema import ALWAYS_MEASURED, GROUP, POOLED, Evaluation

SPLITS = {"fit": "training", "validation": "validation", "test": "test"}  # as recorded -> as said


class Unit(NamedTuple):
    name: str
    rows: Tensor  # among the first `max_samples` of each environment's split, one after another
    metrics: list[str]  # those to take from the outputs


def labels(draw: Draw, settings: Evaluation, split: str) -> Tensor:
    return torch.cat([getattr(e, split).y[: settings.max_samples].cpu() for e in draw.environments])


def units(draw: Draw, settings: Evaluation, split: str) -> Iterator[Unit]:
    """Outside the test split a group has the training environments' rows alone, since selection reads it."""
    parts = [getattr(environment, split) for environment in draw.environments]
    taken = [min(len(part), settings.max_samples) for part in parts]
    own = torch.arange(sum(taken)).split(taken)
    for environment, rows in zip(draw.environments, own, strict=True):
        if len(rows):
            yield Unit(environment.name, rows, [n for n in settings.metrics if n not in ALWAYS_MEASURED])

    def pooled(places: range) -> Tensor:
        """The same share of each environment's rows, so that the environments keep their weights."""
        sizes = {i: len(parts[i]) for i in places}
        if split == "test" and places.start < len(draw.training):
            sizes = {i: draw.environments[i].dealt_test_rows or size for i, size in sizes.items()}
        largest = max(settings.max_samples, *sizes.values())
        return torch.cat([own[i][: -(-size * settings.max_samples // largest)] for i, size in sizes.items()])

    seen = len(draw.training)
    every = list(ALWAYS_MEASURED | settings.metrics)
    scopes = {"all": range(len(parts)), "training": range(seen), "unseen": range(seen, len(parts))}
    for scope, places in scopes.items():
        if settings.pooled and any(taken[i] for i in places):
            yield Unit(POOLED + scope, pooled(places), every)
    if settings.groups:
        group = torch.cat([part.group[: settings.max_samples].cpu() for part in parts])
        rows = pooled(scopes["all" if split == "test" else "training"])
        asked = [name for name in every if name in ALWAYS_MEASURED or settings.metrics[name].by_group]
        for number, name in enumerate(settings.groups):
            members = rows[group[rows] == number]
            if len(members):
                yield Unit(GROUP + name, members, asked)
            elif split == "test" or (split == "validation" and _is_trained_on(draw, number)):
                raise InputError(
                    f"the group '{name}' has no rows in the {split} split. Merge it with another, or give "
                    "that split more rows, by its share or by `evaluation.max_samples`"
                )


def _is_trained_on(draw: Draw, group: int) -> bool:
    return any(e.fit.group is not None and bool((e.fit.group == group).any()) for e in draw.training)
