"""No model trains on an unseen environment, so most of its training split can be tested on."""

from dataclasses import replace

import numpy as np

from study.data.base import Draw, Environment
from study.data.joined import rows_of
from study.protocol.streams import Key, stream


def with_more_test_rows(draw: Draw, adaptation_rows: int, key: Key) -> Draw:
    """Moves each unseen environment's training rows to its test split, where nothing has learnt of them.

    The first `adaptation_rows` stay, and so does every row that shares a source or a subject with one of
    those, with a training environment's training row, or with a validation row.
    """
    kept = min(adaptation_rows, *(len(environment.fit) for environment in draw.environments))
    used = np.concatenate(
        [
            *(environment.fit.cluster for environment in draw.training),
            *(environment.fit.cluster[:kept] for environment in draw.unseen),
            *(environment.validation.cluster for environment in draw.environments),
        ]
    )

    def moved(environment: Environment) -> Environment:
        fit = environment.fit
        test = environment.test
        stays = np.isin(fit.cluster, used)
        if stays.all():
            return environment
        tested = np.concatenate([np.flatnonzero(~stays), len(fit) + np.arange(len(test))])
        tested = stream(*key, "test rows", environment.name).permutation(tested)
        return replace(
            environment,
            fit=rows_of([fit], np.flatnonzero(stays)),
            test=rows_of([fit, test], tested),
            oracle_fit=None,
            dealt_test_rows=len(test),
        )

    return replace(draw, unseen=[moved(environment) for environment in draw.unseen])
