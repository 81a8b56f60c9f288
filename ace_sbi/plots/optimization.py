"""Plots regret curves, and the posterior of a one-dimensional function and its optimum."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ._common import BLUE, GREY, ORANGE, label


def plot_regret(
    runs: Mapping[str, ArrayLike],
    optimum: float | None = None,
    *,
    evaluations: ArrayLike | None = None,
    floor: float = 1e-3,
    ax: Axes | None = None,
) -> Figure:
    """Show how far the best value so far lies above the optimum: the median, and the quartiles.

    Args:
        runs: For each method, the values of one search (n,) or of several (runs, n).
        optimum: The least value; by default the least that any run found.
        evaluations: The number of evaluations at each of the n values; by default 1 to n.
        floor: The least regret that is shown.
        ax: Where to draw; by default in a new figure.

    Returns:
        The figure that holds the axes.

    Example:
        >>> plot_regret({"one": [3.0, 1.0, 0.2], "two": [[2.0, 2.5, 0.1], [4.0, 0.5, 0.6]]}, 0.0)
    """
    tables = {name: _padded(values) for name, values in runs.items()}
    tables = {name: np.where(np.isfinite(y), y, np.nan) for name, y in tables.items()}
    least = min(map(np.nanmin, tables.values())) if optimum is None else optimum
    ax = ax or plt.subplots(figsize=(5, 3.4), layout="constrained")[1]
    lines = []
    for name, values in tables.items():
        regret = np.maximum(np.fmin.accumulate(values, 1) - least, floor)
        low, middle, high = np.quantile(regret, [0.25, 0.5, 0.75], axis=0)
        steps = np.arange(len(middle)) + 1 if evaluations is None else np.asarray(evaluations)
        lines += ax.plot(steps, middle, label=label(str(name)))
        ax.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    ax.set(xlabel="evaluations", ylabel="regret", yscale="log")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(lines, [label(str(name)) for name in tables], frameon=False)
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def plot_optimum(
    name: str,
    grid: ArrayLike,
    band: ArrayLike,
    evaluations: tuple[ArrayLike, ArrayLike],
    optima: tuple[ArrayLike, ArrayLike],
    given: tuple[float, ArrayLike],
    *,
    log: bool = False,
) -> Figure:
    """Show a function's band, with the density of the optimal value beside it and its place below.

    Args:
        name: The name of the coordinate.
        grid: Places (n,) across the box.
        band: The function's lower, middle and upper quantiles there, (3, n).
        evaluations: The places and the values that were seen.
        optima: Joint draws of the optimum's place and value.
        given: One optimal value, and draws of the place given it.
        log: Whether the coordinate is on a log scale.

    Returns:
        A figure of three axes.
    """
    figure, axes = plt.subplot_mosaic(
        "fv;p.", width_ratios=[5, 1], height_ratios=[3, 1], figsize=(7, 4.8), layout="constrained"
    )
    function, value, place = axes["f"], axes["v"], axes["p"]
    value.sharey(function)
    place.sharex(function)
    places, (low, middle, high) = np.asarray(grid), np.asarray(band)
    function.fill_between(places, low, high, color=BLUE, alpha=0.2, linewidth=0, label="90% band")
    function.plot(places, middle, color=BLUE, label="median")
    function.plot(*evaluations, "o", color="black", markersize=4, label="evaluations")

    bottom, top = np.quantile(np.asarray(optima[1]), 0.1), np.quantile(middle, 0.99)
    bottom, top = min(bottom, given[0]) - 0.1 * (top - bottom), top + 0.3 * (top - bottom)
    levels = np.linspace(bottom, top, 80).tolist()
    value.hist(optima[1], levels, color=GREY, orientation="horizontal", histtype="stepfilled")
    for ax in function, value:
        ax.axhline(given[0], color=ORANGE, linestyle="--", linewidth=1)
    edges = (np.geomspace if log else np.linspace)(places[0], places[-1], 81).tolist()
    for draws, color, text in (
        (optima[0], GREY, "any value"),
        (given[1], ORANGE, f"value {given[0]:.3g}"),
    ):
        place.hist(draws, edges, histtype="stepfilled", color=color, alpha=0.55, label=text)

    function.set(ylim=(bottom, top), ylabel="value", xscale="log" if log else "linear")
    function.set_xlim(places[0], places[-1])
    value.set(xticks=[], xlabel="optimal value")
    place.set(yticks=[], xlabel=label(name), ylabel="optimal place")
    function.tick_params(labelbottom=False)
    value.tick_params(labelleft=False)
    function.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    place.legend(frameon=False)
    for ax in axes.values():
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _padded(runs: Any) -> np.ndarray:
    """Return one run or several as rows, of which the shorter ones end in NaN."""
    rows = np.asarray(runs) if hasattr(runs, "shape") else runs
    rows = rows if np.ndim(rows[0]) else [rows]
    return np.array(list(zip_longest(*rows, fillvalue=np.nan)), float).T
