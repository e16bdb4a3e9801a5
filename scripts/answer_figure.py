"""Draw the README's figure from the published study's results.json."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.evidence.models import ExperimentSummary, Results
from analysis.report.drawing import RULE, style

ROOT = Path(__file__).parent.parent
TITLES = {"colored-mnist": "Colored MNIST", "rotated-mnist": "Rotated MNIST"}
NAMES = {"erm": "ERM", "irmv1": "IRMv1", "A1": "A1 (IRM)", "oracle": "ERM on random colours"}
# Label, colour, marker, and distance from the arm's row.
STRATEGIES = {
    "S1": ("Chosen with the unseen environments (S1: H1, H1″)", "#0173b2", "o", -0.15),
    "S3a": ("Chosen without them (S3a: H1′)", "#d55e00", "s", 0.15),
}


def panel(axes: Axes, experiment: ExperimentSummary) -> None:
    arms = [arm for arm in experiment.arms if arm.name in NAMES or arm.role == "mechanism"]
    for strategy, (label, colour, marker, shift) in STRATEGIES.items():
        outcomes = [arm.outcome[strategy] for arm in arms]
        axes.errorbar(
            [outcome.mean for outcome in outcomes],
            [row + shift for row in range(len(arms))],
            xerr=[outcome.se for outcome in outcomes],
            fmt=marker,
            color=colour,
            markersize=4,
            label=label,
        )
    axes.axvline(experiment.constant, color=RULE, linestyle="--", linewidth=1, label="Constant prediction")
    axes.set_yticks(range(len(arms)), [NAMES.get(arm.name, arm.name) for arm in arms])
    axes.set(xlim=(0, 100), ylim=(len(arms) - 0.4, -0.6), xlabel="Worst-case test accuracy (%)")
    title = f"{TITLES[experiment.name]}, {len(experiment.replicates)} replicates"
    axes.set_title(title, loc="left", weight="bold")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "reports/core/results.json")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/answer.svg")
    arguments = parser.parse_args()
    results = Results.model_validate(json.loads(arguments.results.read_bytes()))
    matplotlib.rcdefaults()
    matplotlib.rcParams.update(style())
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(TITLES)), TITLES, strict=True):
        panel(axes, results.experiment(name))
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(arguments.out, dpi=150, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
