"""Draw the README's figure, which is the report's first, from the published study's results.json."""

import argparse
from pathlib import Path
from typing import Any

from analysis.evidence.models import Results
from analysis.report.charts import looks
from analysis.report.drawing import draw
from analysis.report.pages import Figures, templates

ROOT = Path(__file__).parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "reports/published/results.json")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/answer.svg")
    arguments = parser.parse_args()
    results = Results.model_validate_json(arguments.results.read_bytes())
    figures = Figures(results)
    parts: Any = templates(results, figure=figures.place).get_template("parts.html.jinja").module
    parts.effects([asked for asked in results.questions if asked.answer != "exploratory"], True)
    arguments.out.write_bytes(draw(figures.by_name["effects"], looks(results), ["svg"])["svg"] + b"\n")


if __name__ == "__main__":
    main()
