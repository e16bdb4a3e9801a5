"""A logistic regression, trained by ERM or by V-REx. Put your own training in its place.

girm needs only the last line that this prints. The script imports nothing but Python's own modules.
"""

import argparse
import csv
import json
import math
import random
from pathlib import Path
from statistics import fmean

Row = tuple[int, list[float], int]  # its id, its features and its label

parser = argparse.ArgumentParser()
parser.add_argument("--method", choices=["erm", "vrex"], required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--out", type=Path, required=True)
args = parser.parse_args()

sites: dict[str, list[Row]] = {}
with Path("data.csv").open() as file:
    for number, line in enumerate(csv.DictReader(file)):
        features = [float(line["signal"]), float(line["shortcut"])]
        sites.setdefault(line["site"], []).append((number, features, int(line["label"])))

# The seed makes the split, so all arms of a replicate get the same one.
random.seed(args.seed)
test = sites.pop("west")
training, validation = [], []
for rows in sites.values():
    random.shuffle(rows)
    training.append(rows[100:])
    validation += rows[:100]


def probability(features: list[float]) -> float:
    return (1 + math.tanh(sum(w * x for w, x in zip(weights, features, strict=True)) / 2)) / 2


def is_right(row: Row) -> int:
    return int((probability(row[1]) > 0.5) == row[2])


def risk_and_gradient(rows: list[Row]) -> tuple[float, list[float]]:
    errors = [probability(features) - label for _, features, label in rows]
    risk = fmean(-math.log(max(1 - abs(error), 1e-12)) for error in errors)
    return risk, [fmean(e * row[1][i] for e, row in zip(errors, rows, strict=True)) for i in range(2)]


weights = [0.0, 0.0]
penalty_weight = 100 if args.method == "vrex" else 0
for _ in range(60):
    by_site = [risk_and_gradient(rows) for rows in training]
    mean_risk = fmean(risk for risk, _ in by_site)
    for risk, gradient in by_site:  # the gradient of the risks' mean, plus so many times their variance
        share = (1 + 2 * penalty_weight * (risk - mean_risk)) / len(by_site) / math.sqrt(1 + penalty_weight)
        weights = [w - args.lr * share * g for w, g in zip(weights, gradient, strict=True)]

# This file is optional. With each test row's score, the verdict also holds for new rows.
with (args.out / "rows.csv").open("w", newline="") as file:
    csv.writer(file).writerows([("id", "score"), *((row[0], is_right(row)) for row in test)])
print(json.dumps({"val_acc": fmean(map(is_right, validation)), "test_acc": fmean(map(is_right, test))}))
