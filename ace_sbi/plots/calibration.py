"""Plots a posterior's calibration, and its recovery of true parameters."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import stats

from .._tables import pair_rows
from ._common import BLUE, GREY, label, table

_LEVELS = np.linspace(0, 1, 101)
_MAX_POINTS = 300


def plot_calibration(
    names: Sequence[str], ranks: ArrayLike, truth: ArrayLike, estimate: ArrayLike, spread: ArrayLike
) -> Figure:
    """Draw a row for each parameter: its ranks, its coverage, and its recovery.

    A calibrated posterior's curve stays wholly within its grey band 95% of the time.

    Args:
        names: The names of the D parameters.
        ranks: The share of posterior draws below the true value, for N simulations, (N, D).
        truth: The true values, (N, D).
        estimate, spread: The posterior means and standard deviations, (N, D).

    Returns:
        A figure of D × 3 axes.
    """
    given = {"ranks": ranks, "truth": truth, "estimate": estimate, "spread": spread}
    ranks, truth, estimate, spread = (
        table(pair_rows(values, what, truth, "truth"), names, what)
        for what, values in given.items()
    )
    band = _band(len(ranks))
    size = 10.5, 0.5 + 2.5 * len(names)
    figure, axes = plt.subplots(len(names), 3, figsize=size, squeeze=False, layout="constrained")

    for i, (left, middle, right) in enumerate(axes):
        left.fill_between(_LEVELS, *(band - _LEVELS), color=GREY, alpha=0.25, linewidth=0)
        left.axhline(0, color=GREY, linewidth=0.8)
        left.plot(_LEVELS, _ecdf(ranks[:, i]) - _LEVELS, color=BLUE)
        left.set(xlabel="rank of the true value", ylabel="ECDF − uniform", xlim=(0, 1))

        middle.fill_between(_LEVELS, *band, color=GREY, alpha=0.25, linewidth=0)
        middle.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        middle.plot(_LEVELS, _ecdf(np.abs(2 * ranks[:, i] - 1)), color=BLUE)
        middle.set(xlabel="level of the central interval", ylabel="coverage")
        middle.set(xlim=(0, 1), ylim=(0, 1))

        _recovery(right, truth[:, i], estimate[:, i], spread[:, i])
        for ax, title in (left, "ranks"), (middle, "coverage"), (right, "recovery"):
            ax.set_title(f"{label(names[i])}: {title}", fontsize="medium")
    return figure


def _ecdf(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), _LEVELS, side="right") / len(values)


def _band(n: int) -> np.ndarray:
    """Return limits (2, levels) that hold the whole ECDF of n uniform values 95% of the time.

    They are binomial quantiles, at a pointwise level found by simulation.
    """
    steps = np.diff(_LEVELS)
    counts = np.random.default_rng(0).multinomial(n, steps, size=1000).cumsum(1)[:, :-1]
    inner = stats.binom(n, _LEVELS[1:-1])
    tail = np.quantile(np.minimum(inner.cdf(counts), inner.sf(counts - 1)).min(1), 0.05)
    limits = inner.ppf([[tail], [1 - tail]]) / n
    return np.pad(limits, ((0, 0), (1, 1)), constant_values=(0, 1))


def _recovery(ax: Axes, truth: np.ndarray, estimate: np.ndarray, spread: np.ndarray) -> None:
    shown = slice(None, None, 1 + (len(truth) - 1) // _MAX_POINTS)
    low, high = estimate - spread, estimate + spread
    ax.vlines(truth[shown], low[shown], high[shown], color=BLUE, alpha=0.2, linewidth=0.8)
    ax.plot(truth[shown], estimate[shown], ".", color=BLUE, markersize=3)
    ends = [truth[shown].min(), truth[shown].max()]
    ax.plot(ends, ends, color=GREY, linewidth=0.8)
    ax.set(xlabel="true value", ylabel="estimate ± sd")
    if np.ptp(truth) > 0:
        explained = 1 - np.mean((estimate - truth) ** 2) / truth.var()
        ax.text(0.04, 0.95, f"R² = {explained:.2f}", transform=ax.transAxes, va="top")
