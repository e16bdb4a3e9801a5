"""The MRI paper's figures, drawn from our runs and numbered as there."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit

from analysis.evidence.grid import Grid
from analysis.inference.results import Array
from girm.reproductions.analytic import OPTIMA, trajectories
from girm.reproductions.tables import sides
from study.data.resolved import data_set
from study.networks.resolved import architecture_of
from study.protocol.plan import Replicate
from study.protocol.schema import Protocol

STYLE: dict[Any, Any] = {"font.size": 8, "axes.titlesize": 8, "figure.titlesize": 8, "text.parse_math": False}
PALETTE = "colorblind"
PANEL_WIDTH, PANEL_HEIGHT = 2.3, 2.0  # inches
COMPARED = ("IRM-v1", "MRI-v1")
SIDES = ("train", "test")
TOYS = {
    "toy-shape-texture": "Shape-Texture",
    "toy-cmnist-a": "CMNISTa",
    "toy-cmnist-b-printed": "CMNISTb, p_i = 0.9",
    "toy-cmnist-b": "CMNISTb, p_i = 0.95",
}
STARS = {
    "IRM-v1": ("zero", "positive", "negative", "invariant"),
    "IRM-relaxed": ("relaxed", "invariant"),
    "MRI-v1": ("invariant",),
}


@dataclass
class Problem:
    """An experiment whose model has two weights: an invariant one, w_i, and a spurious one, w_s.

    Its methods take weights [..., 2] and return a value for each of E environments, [..., E].
    """

    grid: Grid
    protocol: Protocol

    def __post_init__(self) -> None:
        self.replicate = Replicate(self.protocol, self.grid.experiment, 0)
        data = data_set(self.grid.experiment)
        self.network = architecture_of(self.grid.experiment, {}).build(data.signature(Path()))
        self.regression = bool(self.network.signature.targets)
        draw = data.draw(Path(), self.replicate.key)
        self.seen = len(draw.training)
        rows = (np.column_stack([np.asarray(e.fit.x), e.fit.y]) for e in draw.environments)
        self.rows = [np.unique(each, axis=0, return_counts=True) for each in rows]

    def mean(self, weights: Array, of: Callable[[Array, Array], Array]) -> Array:
        """The mean over each environment's rows of `of`, a function of outputs and labels."""
        means = [
            of(weights @ rows[:, :2].T, rows[:, 2]) @ counts / counts.sum() for rows, counts in self.rows
        ]
        return np.stack(means, -1)

    def risk(self, weights: Array) -> Array:
        if self.regression:
            return self.mean(weights, lambda o, y: (o - y) ** 2)
        return self.mean(weights, lambda o, y: np.logaddexp(0, o * (1 - 2 * y)))

    def accuracy(self, weights: Array) -> Array:
        return self.mean(weights, lambda o, y: (o > 0) == y)

    def constraint(self, weights: Array, arm: str) -> Array:
        """The arm's constraint in each training environment, as the trainer computes it."""
        if arm == "MRI-v1":
            values = self.mean(weights, lambda o, y: o * (2 * y if self.regression else y - 0.5))
        else:
            values = self.mean(weights, lambda o, y: o * (2 * (o - y) if self.regression else expit(o) - y))
        values = values[..., : self.seen]
        return values if arm == "IRM-v1" else values - values.mean(-1, keepdims=True)

    def side(self, values: Array, side: str) -> Array:
        return (values[..., : self.seen] if side == "train" else values[..., self.seen :]).mean(-1)

    def paths(self, arm: str) -> tuple[list[int], Array]:
        """The logged steps and the weights [starts, steps, 2], beginning with the initial ones."""
        steps, weights = trajectories(self.grid, arm)
        keys = [run.key for run in self.replicate.runs if run.arm.name == arm]
        starts = np.stack([self.network.initialise(key)["readout.weight"].numpy() for key in keys])
        return [0, *steps], np.concatenate([starts, weights], 1)

    def invariant_risk(self) -> float:
        """The lowest test risk with w_s = 0."""
        return float(self.side(self.risk(np.outer(np.linspace(0, 5, 501), [1, 0])), "test").min())


def _panels(rows: int, columns: int, title: str) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(PANEL_WIDTH * columns, PANEL_HEIGHT * rows + 0.4), layout="constrained")
    figure.suptitle(title, weight="bold")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _plane(reach: float) -> Array:
    """Weights [n, n, 2]. No point lies on w_s = 0, where a constraint's sign is rounding noise."""
    axis = np.linspace(-reach, reach, 120)
    return np.stack(np.meshgrid(axis, axis + 1e-6, indexing="ij"), -1)


def _shade(axes: Axes, plane: Array, values: Array, title: str) -> None:
    extent = (plane[0, 0, 1], plane[0, -1, 1], plane[0, 0, 0], plane[-1, 0, 0])
    image = axes.imshow(values, origin="lower", extent=extent, cmap="Greys", alpha=0.7, aspect="auto")
    axes.figure.colorbar(image, ax=axes)
    axes.set(title=title, xlabel="w_s", ylabel="w_i", xlim=extent[:2], ylim=extent[2:])


def _paths(axes: Axes, problem: Problem, arm: str) -> None:
    """Draw the way that the weights take from each start, with a cross at its end."""
    _, paths = problem.paths(arm)
    for path, colour in zip(paths, sns.color_palette(PALETTE, len(paths)), strict=True):
        w_i, w_s = path.T
        axes.plot(w_s, w_i, color=colour, linewidth=0.9, marker="o", markersize=2, markevery=[0])
        axes.plot(w_s[-1], w_i[-1], "X", color=colour, markersize=5, markeredgewidth=0, zorder=3)


def _risk_curves(axes: Axes, problem: Problem, arm: str, side: str, title: str = "") -> None:
    steps, weights = problem.paths(arm)
    curves = pd.DataFrame(problem.side(problem.risk(weights), side).T, index=steps)  # a column for each start
    palette = sns.color_palette(PALETTE, len(weights))
    sns.lineplot(curves, palette=palette, estimator=None, dashes=False, legend=False, linewidth=0.9, ax=axes)
    axes.axhline(problem.invariant_risk(), color="black", linestyle="--", linewidth=0.8)
    axes.set(title=title, xlabel="Step", ylabel=f"{side.capitalize()} risk", ylim=(0, 1.6))


def _figure_2(problem: Problem) -> Figure:
    title = "Linear regression. Stars: constrained optima. Crosses: ends of runs. Dashes: the invariant risk."
    figure, axes = _panels(4, len(STARS), title)
    plane = _plane(1.2)
    risk = problem.side(problem.risk(plane), "train")
    for column, arm in zip(axes.T, STARS, strict=True):
        constraint = problem.constraint(plane, arm)
        _shade(column[0], plane, risk, f"{arm}: risk, constraints")
        for e in range(problem.seen if arm == "IRM-v1" else 1):
            colours = [sns.color_palette(PALETTE)[e]]
            column[0].contour(plane[..., 1], plane[..., 0], constraint[..., e], [0], colors=colours)
        for name in STARS[arm]:
            colour = "gold" if name == "invariant" else "white"
            w_i, w_s = OPTIMA[name]
            column[0].plot(w_s, w_i, "*", color=colour, markersize=9, mec="black", mew=0.5)
        weight = float(problem.grid.experiment.arm(arm).search["penalty_weight"].values[0])
        _shade(column[1], plane, np.log10(risk + weight * (constraint**2).mean(-1)), "log₁₀ objective")
        _paths(column[1], problem, arm)
        _risk_curves(column[2], problem, arm, "train")
        _risk_curves(column[3], problem, arm, "test")
    return figure


def _figure_6(problems: dict[str, Problem]) -> Figure:
    figure, axes = _panels(
        4, len(problems), "Linear classification from each start. Dashes: the invariant risk."
    )
    for column, (name, problem) in zip(axes.T, problems.items(), strict=True):
        for one, (arm, side) in zip(column, product(COMPARED, SIDES), strict=True):
            _risk_curves(one, problem, arm, side, f"{TOYS[name]}: {arm}")
    return figure


def _figure_8(problems: dict[str, Problem]) -> Figure:
    title = "Toy Colored MNIST. Accuracy is the same wherever w_i > |w_s|; risk is invariant only at w_s = 0."
    figure, axes = _panels(len(problems), 6, title)
    plane = _plane(4)
    for row, (name, problem) in zip(axes, problems.items(), strict=True):
        for one, arm in zip(row[:2], COMPARED, strict=True):
            squared = (problem.constraint(plane, arm) ** 2).sum(-1)
            _shade(one, plane, np.log10(squared + 1e-6), f"{arm}: log₁₀ ‖c‖²")
            _paths(one, problem, arm)
        for one, (metric, side) in zip(row[2:], product(("risk", "accuracy"), SIDES), strict=True):
            values = problem.side(getattr(problem, metric)(plane), side)
            _shade(one, plane, values, f"{side.capitalize()} {metric}")
        row[0].set_ylabel(f"{TOYS[name]}\nw_i")
    return figure


def _linear_figures(grids: dict[str, Grid], protocol: Protocol) -> Iterator[tuple[int, Figure]]:
    toys = {name: Problem(grids[name], protocol) for name in TOYS}
    yield 2, _figure_2(Problem(grids["regression"], protocol))
    yield 6, _figure_6(toys)
    yield 8, _figure_8({name: problem for name, problem in toys.items() if "cmnist" in name})


def _box_plots(grid: Grid, arms: list[str], title: str) -> Figure:
    figure = Figure(figsize=(max(5.5, 1.2 * len(arms)), 4.6), layout="constrained")
    finite = {arm: rows[grid.finite[rows]] for arm, rows in grid.rows.items()}
    diverged = sum(grid.rows[arm].size - finite[arm].size for arm in arms)
    left_out = f"; {diverged} diverged runs are not drawn" if diverged else ""
    figure.suptitle(
        f"{title}\n{grid.experiment.trials} trials an arm{left_out}. Dashes: the oracle's test median."
    )
    upper, lower = figure.subplots(2)
    for axes, metric, label in ((upper, "risk", "Risk"), (lower, "accuracy", "Accuracy (%)")):
        by_arm = [pd.DataFrame(sides(grid, f"{metric}/test", finite[arm])).assign(arm=arm) for arm in arms]
        scores = pd.concat(by_arm).melt("arm", var_name="side")
        sns.boxplot(
            scores, x="arm", y="value", hue="side", order=arms, palette=PALETTE, legend=axes is upper, ax=axes
        )
        oracle = np.median(sides(grid, f"{metric}/test", finite["oracle"])["test"])
        axes.axhline(oracle, color="grey", linestyle="--", linewidth=0.8)
        axes.set(xlabel="", ylabel=label)
    upper.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def _figures(recipe: str, grids: dict[str, Grid], protocol: Protocol) -> Iterator[tuple[int, Figure]]:
    form = f"{protocol.profile} form"
    if recipe == "mri-analytic":
        yield from _linear_figures(grids, protocol)
    elif "search" not in grids:
        return
    elif recipe == "mri-shape-texture":
        title = f"Shape-Texture classification, {form}"
        yield 3, _box_plots(grids["search"], ["erm", "IRM-v1 (PM)", "MRI-v1 (PM)"], title)
        yield 7, _box_plots(grids["search"], ["IB-IRM", "GroupDRO", "MMD", "MRI-v1 (PM)"], title)
    elif recipe == "mri-cmnist":
        arms = [arm.name for arm in grids["search"].experiment.arms if arm.role != "oracle"]
        yield 4, _box_plots(grids["search"], arms, f"CMNISTb, p_i = 0.95, {form}")


def draw_figures(recipe: str, grids: dict[str, Grid], protocol: Protocol) -> dict[str, bytes]:
    """Draw the figures of a finished store, by file name. A user's matplotlibrc has no effect."""
    files = {}
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        for number, figure in _figures(recipe, grids, protocol):
            file = io.BytesIO()
            figure.savefig(file, format="png", dpi=130)
            files[f"figure-{number}.png"] = file.getvalue()
    return files
