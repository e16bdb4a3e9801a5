"""Pictures of a comparison: the paired gains, and the critical-difference diagram."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.importers.comparisons import Comparison, PairedComparison
from analysis.inference.ranks import RankResult

MAX_DOTS = 500
BLUE, ORANGE = "#0072B2", "#D55E00"
# Without mathtext, a name with $ in it stays text.
STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42}


@rc_context(STYLE)
def draw(comparison: Comparison, verdict: str, file_type: str) -> bytes:
    """The title is the verdict with its caveats, so that the picture says no more than the test."""
    figure = Figure(layout="constrained")
    if isinstance(comparison, PairedComparison):
        height = _draw_gains(figure.add_subplot(), comparison)
    else:
        height = _draw_ranks(figure.add_subplot(), comparison)
    title = textwrap.wrap(verdict, 95, max_lines=3)
    for caveat in comparison.caveats:
        title += textwrap.wrap(f"caveat: {caveat}", 95, max_lines=3)
    figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize=9)
    figure.set_size_inches(7, height + 0.16 * len(title))
    picture = io.BytesIO()
    figure.savefig(picture, format=file_type, dpi=200)
    return picture.getvalue()


def _draw_gains(axes: Axes, comparison: PairedComparison) -> float:
    """Draw a row of replicates for each arm, above the verdict's interval. Returns the height in inches."""
    result = comparison.result
    context = comparison.context
    count = len(comparison.arms)
    margin = context["margin"]
    if margin:
        axes.axvspan(-margin, margin, color="0.92", label=f"margin (±{margin:g})")
    axes.axvline(0, color="0.3", linewidth=0.8)

    toughest = context["toughest_baseline"]
    gains = comparison.gains[:, np.arange(count), [comparison.baselines.index(name) for name in toughest]]
    dots = gains[np.linspace(0, len(gains) - 1, min(len(gains), MAX_DOTS)).astype(int)]
    heights = np.arange(count) + np.random.default_rng(0).uniform(-0.2, 0.2, dots.shape)
    label = "replicate" if len(dots) == len(gains) else f"{len(dots)} of the replicates"
    axes.scatter(dots, heights, s=12, color=BLUE, alpha=0.55, linewidths=0, label=label)
    axes.plot(result.mean_difference, range(count), "|", color="black", ms=14, mew=1.8, label="mean")

    axes.update_datalim([(bound, count) for bound in result.interval if np.isfinite(bound)])
    axes.autoscale_view()
    left, right = axes.set_xlim(axes.get_xlim())
    label = f"{100 * (1 - context['alpha']):g}% interval"
    if np.isinf(result.interval).any():
        label += ", unbounded"
    axes.plot(np.clip(result.interval, left, right), [count, count], color=ORANGE, linewidth=3, label=label)

    names = [_short(arm) for arm in comparison.arms]
    title = f"gain over {_short(toughest[0])}"
    if len(comparison.baselines) > 1:
        names = [f"{arm}\nover {_short(baseline)}" for arm, baseline in zip(names, toughest, strict=True)]
        title = "gain over the toughest baseline"
    if context["lower_is_better"]:
        title += " (a fall in the score)"
    last_row = "true mean gain\nof the best arm" if count > 1 else "true mean gain"
    axes.set_yticks(range(count + 1), [*names, last_row])
    axes.set(ylim=(count + 0.6, -0.6), xlabel=title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return 0.42 * count + 1.6


def _draw_ranks(axes: Axes, comparison: Comparison[RankResult]) -> float:
    """Hang the arms from an axis of mean ranks, and join those that tie. Returns the height in inches."""
    result = comparison.result
    count = len(comparison.arms)
    half = (count + 1) // 2
    top = 0.5 * len(result.groups) + 1
    pad = 0.04 * (count - 1)
    for place, arm in enumerate(result.order):
        rank = result.mean_ranks[arm]
        on_the_left = place < half
        depth = top + min(place, count - 1 - place)
        edge = 1 - pad if on_the_left else count + pad
        axes.plot([rank, rank, edge], [0, depth, depth], color="0.25", linewidth=0.9, clip_on=False)
        name = f" {_short(comparison.arms[arm])} ({rank:.2f}) "
        axes.text(edge, depth, name, ha="right" if on_the_left else "left", va="center")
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
        f"A bar joins arms that Wilcoxon's tests cannot tell apart at {comparison.context['alpha']:g}, "
        "with Holm's correction."
    )
    return 0.25 * (top + half) + 1.0


def _short(name: str) -> str:
    return name if len(name) <= 27 else f"{name[:13]}…{name[-13:]}"
