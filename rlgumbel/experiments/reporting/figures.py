"""Learning curves and gradient variance as pictures."""

import math
import textwrap
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlgumbel.experiments.reporting.results import Results, at_temperature
from rlgumbel.experiments.reporting.statistics import MIN_SEEDS

_WIDTH, _HEIGHT, _LEGEND_ROW = 5.2, 3.5, 0.2
_ROUNDING = 1e-8
_LINE_STYLES = ("-", "--", ":", "-.")
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def _look(index: int) -> dict[str, Any]:
    style, colour = divmod(index, 10)
    return {"color": f"C{colour}", "linestyle": _LINE_STYLES[style % len(_LINE_STYLES)]}


def learning_curves(results: Results, x: str) -> Figure:
    """Return against `step` or `seconds`, with a panel for each environment."""
    envs, arms = list(results.runs["env"].unique()), list(results.runs["arm"].unique())
    columns = min(3, len(envs))
    rows = math.ceil(len(envs) / columns)
    legend_columns = max(1, 65 * columns // (max(map(len, arms)) + 8))
    footer = 0.4 + _LEGEND_ROW * math.ceil(len(arms) / legend_columns)
    height = rows * _HEIGHT + footer
    with mpl.rc_context(_STYLE):
        # Fixed margins: working out a tight layout would draw every panel twice more.
        margins = {"left": 0.15 / columns, "right": 1 - 0.04 / columns, "top": 1 - 0.45 / height}
        figure = Figure(figsize=(columns * _WIDTH, height))
        grid = figure.add_gridspec(rows, columns, bottom=(footer + 0.5) / height, hspace=0.4, wspace=0.25, **margins)
        panels = {env: figure.add_subplot(grid[index]) for index, env in enumerate(envs)}
        for env, panel in panels.items():
            panel.set(xlabel="steps" if x == "step" else "seconds of training", ylabel="evaluation return")
            panel.set_title(textwrap.fill(env, 60), y=1)
            panel.xaxis.set_major_formatter(EngFormatter(sep="") if x == "step" else "{x:g}")
            panel.locator_params(nbins=5)  # Ticks are most of the time that a figure takes.
            panel.grid(alpha=0.25)
        lines = {}
        for curve in results.curves("return", x):
            look, panel = _look(arms.index(curve.arm)), panels[curve.env]
            if curve.x[-1] == 0:  # A policy written by hand takes no time.
                lines[curve.arm] = panel.axhline(curve.middle[0], **look)
                continue
            (lines[curve.arm],) = panel.plot(curve.x, curve.middle, marker="o" if len(curve.x) == 1 else None, **look)
            panel.fill_between(curve.x, curve.low, curve.high, color=look["color"], alpha=0.15, linewidth=0)
        if lines:
            title = f"Interquartile mean, with its 95% interval (the range, below {MIN_SEEDS} seeds)"
            figure.legend(
                lines.values(), list(lines), loc="lower center", ncols=legend_columns, frameon=False, title=title
            )
    return figure


def variance_by_factors(results: Results) -> Figure:
    """A panel for each critic. An exact estimator has no variance, and so no place on the logarithmic axis."""
    table = results.variance_by_factors
    table = table.assign(measured=list(map(at_temperature, table["measured"], table["temperature"])))
    estimators, critics = list(table["measured"].unique()), table.groupby("critic")
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(len(critics) * _WIDTH + 1.6, _HEIGHT), layout="constrained")
        lines = {}
        for index, (critic, rows) in enumerate(critics, 1):
            panel = figure.add_subplot(1, len(critics), index, title=f"the {critic} critic", xscale="log", yscale="log")
            panel.set(xlabel="factors", ylabel="median relative variance of the gradient")
            panel.set_xticks(rows["factors"].unique())
            panel.xaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_major_formatter("{x:g}")
            panel.minorticks_off()
            panel.grid(alpha=0.25)
            for name, points in rows[rows["variance"] > _ROUNDING].groupby("measured"):
                look = _look(estimators.index(name))
                (lines[name],) = panel.plot(points["factors"], points["variance"], marker="o", **look)
        figure.legend(lines.values(), list(lines), loc="outside right center", frameon=False)
    return figure
