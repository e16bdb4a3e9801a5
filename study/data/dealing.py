"""Which rows go to the training, validation and test splits."""

from collections.abc import Callable

import numpy as np

from study.errors import InputError

SPLITS = ("training", "validation", "test")
ByDomain = dict[str, np.ndarray]
Dealt = dict[str, list[np.ndarray]]  # domain -> the rows of each split


def deal(
    sources: ByDomain,
    split: Callable[[int], list[slice]],
    cap: int | None,
    rng: np.random.Generator,
    what: str = "distinct rows",
    strata: ByDomain | None = None,
) -> Dealt:
    """Deals each domain's rows to the splits. A source goes to the same split in all domains that have it.

    All domains follow one random order of the sources, so those that share them are paired row by row.
    Each of the `strata` is shared out by itself, and a source counts for that of its first row.
    """
    everything = np.unique(np.concatenate(list(sources.values())))
    rank = rng.permutation(len(everything))
    kind = np.full(len(everything), -1)  # each source's split, by its rank; -1 until it is dealt
    dealt = {}
    for name in sorted(sources):
        ranks = rank[np.searchsorted(everything, sources[name])]
        rows = np.argsort(ranks, kind="stable")[:cap]
        ranks = ranks[rows]
        new = rng.permutation(np.unique(ranks[kind[ranks] < 0]))
        strata_of_new = strata[name][rows[ranks.searchsorted(new)]] if strata else np.zeros(len(new))
        for stratum in np.unique(strata_of_new):
            own = new[strata_of_new == stratum]
            for number, share in enumerate(split(len(own))):
                kind[own[share]] = number
        dealt[name] = [rows[kind[ranks] == number] for number in range(len(split(0)))]
        for part, chosen in zip(SPLITS, dealt[name], strict=False):
            if not len(chosen):
                raise InputError(
                    f"domain '{name}' has too few {what} ({len(np.unique(ranks))}) to give its {part} split "
                    "any; add rows or change the shares"
                )
    return dealt


def deal_fixed(
    sources: ByDomain,
    splits: ByDomain,
    validation_share: float,
    cap: int | None,
    rng: np.random.Generator,
    strata: ByDomain | None,
) -> Dealt:
    """Keeps the given splits, numbered as in SPLITS. If there are no validation rows, it takes some from
    the training rows."""
    carve = not any((split == 1).any() for split in splits.values())
    dealt = {}
    for name in sorted(splits):
        rows = rng.permutation(len(splits[name]))[:cap]
        dealt[name] = [rows[splits[name][rows] == number] for number in range(len(SPLITS))]
        for number, part in enumerate(SPLITS):
            if len(dealt[name][number]) or (carve and number == 1):
                continue
            if number in splits[name]:
                raise InputError(f"`images: {cap}` leaves domain '{name}' no {part} rows; raise it")
            raise InputError(
                f"`split_column` gives domain '{name}' no {part} rows, and every domain needs some. If the "
                "split goes by domain, leave it out and name `train` and `test`; or name no domains and no "
                "`environment_column`, so that all rows are one environment"
            )
    if carve:

        def two(count: int) -> list[slice]:
            first = count - round(count * validation_share)
            return [slice(0, first), slice(first, count)]

        training = {name: sources[name][rows[0]] for name, rows in dealt.items()}
        strata = strata and {name: strata[name][rows[0]] for name, rows in dealt.items()}
        for name, halves in deal(training, two, None, rng, "training rows or subjects", strata).items():
            dealt[name][:2] = [dealt[name][0][np.sort(half)] for half in halves]
    return dealt


def connected(sources: ByDomain, subjects: ByDomain) -> ByDomain:
    """A number for each row, equal for rows that share a subject or a source, even by way of others."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    source, subject = (
        np.unique(np.concatenate([column[name] for name in sorted(sources)]), return_inverse=True)[1]
        for column in (sources, subjects)
    )
    source += subject.max() + 1
    graph = coo_array((np.ones(len(source)), (subject, source)), shape=(source.max() + 1,) * 2)
    numbers = connected_components(graph, directed=False)[1][subject]
    ends = np.cumsum([len(sources[name]) for name in sorted(sources)])
    return dict(zip(sorted(sources), np.split(numbers, ends[:-1]), strict=True))
