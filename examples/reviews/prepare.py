"""Joins the IMDb reviews of Kaushik, Hovy and Lipton (2020) into reviews.csv:  python prepare.py FOLDER

FOLDER is a copy of their repository, acmi-lab/counterfactually-augmented-data. In it, each original review is
followed by a revision, in which a crowd worker changed as little as would reverse its sentiment.
"""

import sys
from pathlib import Path

import pandas as pd

folder = Path(sys.argv[1], "sentiment", "combined", "paired")
table = pd.concat(pd.read_csv(folder / f"{split}_paired.tsv", sep="\t") for split in ("train", "dev", "test"))
table = table.rename(columns={"Text": "review", "Sentiment": "sentiment", "batch_id": "pair"})
table["review"] = table["review"].str.replace("<br />", " ")

# The originals make two domains, by their length, and the revisions a third.
is_revision = table.duplicated("pair")
length = table["review"].str.len()
table["domain"] = "short"
table.loc[length > length[~is_revision].median(), "domain"] = "long"
table.loc[is_revision, "domain"] = "revised"
table.to_csv("reviews.csv", index=False)
