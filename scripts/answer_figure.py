"""Draw the README's figure, which is the report's first, from the published study's results.json."""

import argparse
from pathlib import Path

from analysis.evidence.models import Results
from analysis.report.drawing import draw
from analysis.report.sections.overview import overview

ROOT = Path(__file__).parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "reports/extended/results.json")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/answer.svg")
    arguments = parser.parse_args()
    (figure,) = overview(Results.model_validate_json(arguments.results.read_bytes()))
    arguments.out.write_bytes(draw(figure.panels, ["svg"])[0]["svg"] + b"\n")


if __name__ == "__main__":
    main()
