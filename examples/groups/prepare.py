"""Writes birds.csv, a made-up table with Waterbirds' structure:  python prepare.py

The place agrees with the label in 95% of the training rows, and in half of the others.
"""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
tables = []
for split, rows, agreement in (("train", 2000, 0.95), ("val", 600, 0.5), ("test", 1200, 0.5)):
    y = rng.integers(2, size=rows)
    place = np.where(rng.random(rows) < agreement, y, 1 - y)
    features = {"bird": rng.normal(2 * y - 1, 1.0), "background": rng.normal(2 * place - 1, 0.3)}
    tables.append(pd.DataFrame({"split": split, "y": y, "place": place, **features}))
pd.concat(tables).round(4).to_csv("birds.csv", index=False)
