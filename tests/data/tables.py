"""Seeded tables: ordinary ones, which must be read, and ones that leak, which must be refused.

Each maker takes a generator and a number of rows, and returns a frame and the data set's options.
"""

import numpy as np
import pandas as pd

REGRESSION = {"task": "regression"}


def framed(rng, x, label, **columns):
    sites = rng.permutation(np.resize(["a", "b", "c"], len(label)))
    frame = pd.DataFrame(np.round(x, 3)).add_prefix("x").assign(label=label, environment=sites)
    return frame.assign(**columns)


def signal(rng, x, classes=2, noise=1.0):
    z = (x - x.mean(0)) / (x.std(0) + 1e-9)
    score = z @ rng.normal(size=x.shape[1]) + noise * rng.normal(size=len(x))
    return score.argsort().argsort() * classes // len(x) if classes else score.round(3)


def measured(rng, n):
    x = rng.normal(size=(n, rng.integers(1, 30))).round(rng.integers(4))
    return framed(rng, x, signal(rng, x, rng.integers(2, 5))), {}


def separable(rng, n):
    x = rng.integers(0, rng.choice([6, 15, 60]), (n, 3))
    return framed(rng, x, x[:, 0] >= np.median(x[:, 0]).clip(2)), {}


def discrete(rng, n):
    trait = rng.normal(size=(n, 1))
    x = (trait + rng.normal(size=(n, rng.integers(2, 16)))).round().clip(0, rng.integers(1, 5))
    return framed(rng, x, signal(rng, x)), {}


def whole_numbers(rng, n):
    age = rng.integers(18, 90, n)
    x = np.column_stack([age, 2024 - age, 100 + age + rng.integers(30, size=n), rng.lognormal(10, 1, n)])
    return framed(rng, x.round(), signal(rng, x)), {}


def one_measurement(rng, n):
    x = rng.integers(300, 300 + rng.choice([3, 9]) * n, (n, 1))
    return framed(rng, x, x[:, 0] > np.median(x)), {}


def rare_class(rng, n):
    x = rng.poisson(rng.uniform(0.1, 30, 12), (n, 12))
    return framed(rng, x, signal(rng, x, 20) == 0), {}


def sorted_by_label(rng, n):
    frame, _ = rng.choice([measured, whole_numbers, discrete])(rng, n)
    return frame.sort_values(["environment", "label"] if rng.integers(2) else "label"), {}


def sorted_by_feature(rng, n):
    return rng.choice([measured, whole_numbers])(rng, n)[0].sort_values("x0"), {}


def time_series(rng, n):
    hour = np.arange(n) % 24
    drift = rng.normal(size=(n, 3)).cumsum(0) / 5
    x = np.column_stack([hour, np.arange(n) // 24 % 7, drift.round(1)])
    y = np.sin(hour / 4) * 2 + signal(rng, drift, 0, 0.5)
    times = pd.date_range("2020", periods=n, freq="h")
    frame = framed(rng, x, y.round(2), time=times, environment=np.repeat([*"abc"], n // 3))
    return frame, REGRESSION | {"ignore": ["time"]}


def one_hot(rng, n):
    codes = [rng.integers(levels, size=n) for levels in rng.integers(2, 14, 3)]
    x = np.hstack([pd.get_dummies(own).to_numpy(float) for own in codes])
    return framed(rng, x, signal(rng, x)), {}


def categories(rng, n):
    levels = rng.integers(3, 30)
    kind = rng.integers(levels, size=n)
    x = rng.normal(size=(n, 3))
    score = signal(rng, x, 0) + rng.normal(size=levels)[kind]
    frame = framed(rng, x, score > np.median(score), kind=[f"k{each}" for each in kind])
    return frame, {"categorical": ["kind"]}


def shortcut(rng, n):
    y = rng.permutation(n) % 2
    return framed(rng, rng.normal(size=(n, 2)), y, colour=np.where(rng.permutation(n) < n / 20, 1 - y, y)), {}


def regression(rng, n):
    x = rng.normal(size=(n, rng.integers(1, 10))).round(3)
    y = signal(rng, x, 0, rng.choice([0.05, 1]))
    return framed(rng, x, np.exp(y / y.std()).round(3) if rng.integers(2) else y), REGRESSION


def harmless_id(rng, n):
    frame, options = measured(rng, n)
    return frame.assign(x0=rng.normal(size=n), number=np.arange(n)), options


def fixed_split(rng, n):
    frame, options = rng.choice([measured, discrete, one_hot, rare_class, whole_numbers])(rng, n)
    part = np.array(["train", "train", "train", "val", "test"])[frame.groupby("environment").cumcount() % 5]
    return frame.assign(part=part), options | {"split_column": "part"}


ORDINARY = [
    *(measured, separable, discrete, whole_numbers, rare_class, sorted_by_label, sorted_by_feature),
    *(time_series, one_hot, categories, shortcut, regression, harmless_id, fixed_split, one_measurement),
]


def _visits(rng, n, spread=0.3):
    count = max(20, n // rng.choice([3, 6, 15]))
    who = rng.permutation(np.arange(n) % count)
    x = rng.normal(size=(count, 6))[who] + spread * rng.normal(size=(n, 6))
    return who, count, x


def _listed(rng, frame, options):
    """The column `who` as numbers or text, and as a feature, ignored or unlisted."""
    way = [{}, {"ignore": ["who"]}, {"features": [name for name in frame if name.startswith("x")]}]
    listed = way[rng.integers(3)]
    if rng.integers(2):
        return frame.assign(who="p" + frame.who.astype(str)), options | (listed or {"categorical": ["who"]})
    return frame, options | listed


def subjects(rng, n):
    who, count, x = _visits(rng, n)
    frame = framed(rng, x, rng.permutation(count)[who] % 2, who=rng.permutation(9000)[who])
    return _listed(rng, frame, {})


def subjects_in_order(rng, n):
    """Numbered class by class, each at one site, and with features that do not tell them apart."""
    who, count, x = _visits(rng, n, spread=5)
    frame = framed(rng, x, 2 * who // count, who=who, environment=np.array([*"abc"])[who % 3])
    return _listed(rng, frame.sort_values("who") if count**2 < n or rng.integers(2) else frame, {})


def subjects_alike(rng, n):
    who, _, x = _visits(rng, n)
    return _listed(rng, framed(rng, x, signal(rng, x), who=who), {})


def subjects_with_a_level(rng, n):
    who, count, x = _visits(rng, n, spread=1)
    y = rng.normal(size=count)[who] + 0.3 * rng.normal(size=n)
    return _listed(rng, framed(rng, x, y.round(3), who=who), REGRESSION)


def id_by_class(rng, n):
    frame = measured(rng, n)[0].sort_values("label")
    frame = frame.assign(who=1000 + rng.integers(1, rng.choice([2, 3]), n).cumsum())
    return frame.sample(frac=1, random_state=rng) if rng.integers(2) else frame, {}


def id_on_copies(rng, n):
    x = rng.normal(size=(n // 2, 5))
    frame = pd.concat([framed(rng, x, signal(rng, x))] * 2).sample(frac=1, random_state=rng)
    return frame.assign(who=range(len(frame))), {}


def relabelled_target(rng, n):
    frame, _ = measured(rng, n)
    if rng.integers(2):
        return frame.assign(who=rng.normal(size=4).round(3)[frame.label]), {}
    return frame.assign(who=np.array([*"wxyz"])[frame.label]), {"categorical": ["who"]}


def rescaled_target(rng, n):
    frame, options = regression(rng, n)
    return frame.assign(who=-np.arcsinh(frame.label).round(4)), options


def sum_of_parts(rng, n):
    parts = rng.gamma(2, 20, (2, n))
    digits = rng.choice([0, 2])
    total = parts.sum(0).round(2) if digits else parts.round().sum(0)
    columns = {"who": parts[0].round(digits), "rest": parts[1].round(digits)}
    return framed(rng, rng.normal(size=(n, 4)), total, **columns), REGRESSION


LEAKING = [
    *(subjects, subjects_in_order, subjects_alike, subjects_with_a_level),
    *(id_by_class, id_on_copies, relabelled_target, rescaled_target, sum_of_parts),
]
