"""Joins the four hospitals of UCI's Heart Disease data into heart.csv:  python prepare.py FOLDER

The data is by Janosi, Steinbrunn, Pfisterer and Detrano. FOLDER holds each hospital's 14-column file.
"""

import sys
from pathlib import Path

import pandas as pd

COLUMNS = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak"]
COLUMNS += ["slope", "ca", "thal", "diagnosis"]

tables = []
for hospital in ("cleveland", "hungarian", "switzerland", "va"):
    paths = sorted(Path(sys.argv[1]).glob(f"*{hospital}.*data"), key=lambda p: "processed" not in p.name)
    table = pd.read_csv(paths[0], sep=r"[,\s]+", engine="python", names=COLUMNS, na_values=["?", -9])
    tables.append(table.assign(hospital=hospital, disease=(table.pop("diagnosis") > 0).astype(int)))
pd.concat(tables).to_csv("heart.csv", index=False)
