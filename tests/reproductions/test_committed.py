"""The manual's account of the MRI paper's Colored MNIST cells, against the committed scores."""

import json
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
FOLDER = ROOT / "reports/mri-cmnist-one-seed"


def test_each_miss_is_listed_by_whether_the_authors_code_misses_too():
    runs = map(json.loads, (FOLDER / "authors.jsonl").read_text("utf-8").splitlines())
    theirs = {(run["experiment"], run["arm"]): run for run in runs}
    counts = {True: Counter(), False: Counter()}
    for cell in json.loads((FOLDER / "reproduction.json").read_bytes())["cells"]:
        if cell["verdict"] == "MISS":
            data = cell["experiment"].partition(".")[0]
            arm = cell["arm"]
            too = abs(theirs[data, arm][cell["quantity"]] - cell["published"]) > cell["tolerance"]
            counts[too][data[-1], arm.lower()] += 1
    page = (ROOT / "docs/reproductions.md").read_text("utf-8")
    tables = [table for table in page.split("\n\n") if table.startswith("| Data | Arm |")]
    listed = [re.findall(r"^\| CMNIST(.) \| (.+?) \| (\d+) \|", table, re.MULTILINE) for table in tables]
    assert [{(data, arm.lower()): int(n) for data, arm, n in rows} for rows in listed] == [*counts.values()]
