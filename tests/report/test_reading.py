"""The paper's reading of the verdicts."""

from analysis.evidence.status import NO_BETTER_THAN_CONSTANT
from analysis.invariance.sections.reading import reading
from analysis.report.document import words
from analysis.report.sections.context import Context


def test_experiments_that_read_alike_are_read_once_whichever_side_of_erm_they_end():
    experiments = [
        {
            "name": name,
            "arms": [
                {"name": "erm", "outcome": {"S1": {"mean": erm}}},
                {"name": "A2", "outcome": {"S1": {"mean": 30.0}}},
            ],
        }
        for name, erm in (("above", 20.0), ("below", 40.0))
    ]
    entry = {
        "hypothesis": "H1",
        "verdict": "supported",
        "labels": [NO_BETTER_THAN_CONSTANT],
        "confirmatory": True,
        "confirmed": True,
        "standing": "tested",
        "strategy": "S1",
        "arms": ["A2"],
    }
    hypotheses = [entry | {"experiment": one["name"]} for one in experiments]
    (section,) = reading(Context({"experiments": experiments, "hypotheses": hypotheses}, {}))
    _, names, bullets = section.blocks
    assert words(names.text) == "above and below"
    assert words(bullets.items[0]).endswith("the models are not shown to beat a constant prediction.")
