"""The worked cases of the analysis plan, whose answers were found in exact arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest

from analysis.inference.concordance import concordance_test
from analysis.inference.paired import paired_test

SPECIFICATION = json.loads((Path(__file__).parent / "analysis_cases.json").read_text())
COMPUTE = {
    "paired": lambda accuracy: paired_test(np.array(accuracy)[:, 1:] - np.array(accuracy)[:, :1]),
    "concordance": lambda sda, girm: concordance_test(sda, girm),
}
CASES = [case for case in SPECIFICATION["cases"] + SPECIFICATION["extra_cases"] if case["kind"] in COMPUTE]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_worked_case(case):
    result = COMPUTE[case["kind"]](**case["input"]).to_json()
    result = json.loads(json.dumps(result, allow_nan=False))
    for key, expected in case["expected"].items():
        if key == "wins_ties_losses":
            assert result[key] == expected
        else:
            assert result[key] == pytest.approx(expected, abs=1e-9), key
