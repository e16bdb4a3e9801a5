"""Pictures of a comparison: the paired gains, and the critical-difference diagram."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.importers.comparisons import Comparison
from analysis.inference.paired import PairedResult, toughest_baselines
from analysis.inference.ranks import RankResult
from analysis.inference.results import Array

MAX_DOTS = 500
BLUE, ORANGE = "#0072B2", "#D55E00"
# Without mathtext, a name with $ in it stays text.
STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42}


@rc_context(STYLE)
def draw_paired(comparison: Comparison[PairedResult], differences: Array, kind: str) -> bytes:
    """A row an arm, with a dot a replicate, above the interval that the verdict rests on."""
    result, context, count = comparison.result, comparison.context, len(comparison.arms)
    axes = _axes(comparison, 0.42 * count + 1.6)
    if margin := context["margin"]:
        axes.axvspan(-margin, margin, color="0.92", label=f"margin (±{margin:g})")
    axes.axvline(0, color="0.3", linewidth=0.8)
    shown = differences[np.linspace(0, len(differences) - 1, min(len(differences), MAX_DOTS)).astype(int)]
    dots = np.column_stack([shown[:, arm, b] for arm, b in enumerate(toughest_baselines(differences))])
    heights = np.arange(count) + np.random.default_rng(0).uniform(-0.2, 0.2, dots.shape)
    label = "replicate" if len(shown) == len(differences) else f"{len(shown)} of the replicates"
    axes.scatter(dots, heights, s=12, color=BLUE, alpha=0.55, linewidths=0, label=label)
    axes.plot(result.mean_difference, range(count), "|", color="black", ms=14, mew=1.8, label="mean")
    axes.update_datalim([(bound, count) for bound in result.interval if np.isfinite(bound)])
    axes.autoscale_view()
    ends = axes.set_xlim(axes.get_xlim())
    bar = "interval, unbounded" if np.isinf(result.interval).any() else "interval"
    level = f"{100 * (1 - context['alpha']):g}% {bar}"
    axes.plot(np.clip(result.interval, *ends), [count] * 2, color=ORANGE, linewidth=3, label=level)
    names, over = [*map(_short, comparison.arms)], [*map(_short, context["toughest_baseline"])]
    if several := isinstance(context["baseline"], list):
        names = [f"{arm}\nover {baseline}" for arm, baseline in zip(names, over, strict=True)]
    axes.set_yticks(range(count + 1), [*names, "largest\nexpected gain" if count > 1 else "expected gain"])
    axes.set_ylim(count + 0.6, -0.6)
    fall = " (a fall in the score)" if context["lower_is_better"] else ""
    axes.set_xlabel(f"gain over {'the toughest baseline' if several else over[0]}{fall}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return _picture(axes, kind)


@rc_context(STYLE)
def draw_ranks(comparison: Comparison[RankResult], kind: str) -> bytes:
    """The arms hang from an axis of mean ranks, and bars join those that are not told apart."""
    result, count = comparison.result, len(comparison.arms)
    half, top = (count + 1) // 2, 0.5 * len(result.groups) + 1
    axes = _axes(comparison, 0.25 * (top + half) + 1.0)
    pad = 0.04 * (count - 1)
    for place, arm in enumerate(result.order):
        rank, left = result.mean_ranks[arm], place < half
        depth, edge = top + min(place, count - 1 - place), 1 - pad if left else count + pad
        axes.plot([rank, rank, edge], [0, depth, depth], color="0.25", linewidth=0.9, clip_on=False)
        name = f" {_short(comparison.arms[arm])} ({rank:.2f}) "
        axes.text(edge, depth, name, ha="right" if left else "left", va="center")
    for row, group in enumerate(result.groups):
        ends = [result.mean_ranks[group[0]], result.mean_ranks[group[-1]]]
        axes.plot(ends, [0.5 * row + 0.55] * 2, "s-", color=ORANGE, linewidth=3.5, ms=2.5, clip_on=False)
    axes.set(xlim=(1, count), ylim=(top + half - 0.5, 0), yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.xaxis.tick_top()
    axes.spines[["left", "right", "bottom"]].set_visible(False)
    axes.set_xlabel(
        f"Mean rank in {result.replicates:,} replicates; 1 is best. "
        f"Friedman's p = {result.p_friedman:.3g}.\n"
        f"A bar joins arms not told apart by Wilcoxon's tests after Holm, at {comparison.context['alpha']:g}."
    )
    return _picture(axes, kind)


def _axes(comparison: Comparison, height: float) -> Axes:
    """Under the verdict and its caveats, so that the picture says no more than the test."""
    texts = [comparison.lines[0], *(f"caveat: {caveat}" for caveat in comparison.caveats)]
    title = [line for text in texts for line in textwrap.wrap(text, 95, max_lines=3)]
    figure = Figure(figsize=(7, height + 0.16 * len(title)), layout="constrained")
    figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize=9)
    return figure.add_subplot()


def _short(name: str) -> str:
    return name if len(name) <= 27 else f"{name[:13]}…{name[-13:]}"


def _picture(axes: Axes, kind: str) -> bytes:
    axes.figure.figure.savefig(picture := io.BytesIO(), format=kind, dpi=200)
    return picture.getvalue()
