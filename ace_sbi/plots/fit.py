"""Plots the posterior and the predictions for one observed series."""

import math
import textwrap
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from .._arrays import as_array
from .._tables import pair_rows
from ._common import BLUE, ORANGE, bin_edges, histogram, label, table

_MAX_COLUMNS = 5


def plot_fit(
    names: Sequence[str],
    draws: ArrayLike,
    times: ArrayLike,
    observed: ArrayLike,
    predictive: ArrayLike,
    reference_draws: ArrayLike | None = None,
    xlabel: str = "time",
    ylabel: str = "x",
    note: str | None = None,
    reference_label: str = "reference",
) -> Figure:
    """Draw each parameter's posterior, and below them the predicted band over the observed points.

    Args:
        names: The names of the D parameters.
        draws: Posterior draws, (S, D).
        times, observed: The series, each (T,). Times may be dates, and values NaN.
        predictive: Series predicted from the posterior, (any number, T).
        reference_draws: Draws from another method, such as MCMC, named by `reference_label`.
        xlabel, ylabel: The labels of the series' axes.
        note: Text to print beside the series.

    Returns:
        A figure with D histograms above the series.

    Example:
        >>> draws = posterior.sample((1000,), x=x)
        >>> plot_fit(posterior.parameter_names, draws, days, x, simulator(draws))
    """
    observed = pair_rows(observed, "observed", times, "times")
    times, observed = np.asarray(times), as_array(observed, "observed").numpy()
    predictive = as_array(predictive, "predictive").numpy()
    if not (times.ndim == 1 and times.shape == observed.shape == predictive.shape[1:]):
        raise ValueError(
            "Expected times and observed of shape (T,), and predictive of shape (S, T), but got "
            f"{times.shape}, {observed.shape} and {predictive.shape}."
        )
    samples = [table(draws, names, "draws")]
    if reference_draws is not None:
        samples.append(table(reference_draws, names, "reference_draws"))

    rows = math.ceil(len(names) / _MAX_COLUMNS)
    columns = math.ceil(len(names) / rows)
    figure = plt.figure(figsize=(10, 4.3 + 1.9 * rows), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=[0.3 + 1.9 * rows, 4], squeeze=False)[:, 0]

    for i, name in enumerate(names):
        ax = top.add_subplot(rows, columns, i + 1, xlabel=label(name))
        edges = bin_edges([sample[:, i] for sample in samples])
        histogram(ax, samples[0][:, i], edges, fill=True, color=BLUE, alpha=0.6, label="posterior")
        for sample in samples[1:]:
            histogram(ax, sample[:, i], edges, color=ORANGE, lw=1.4, label=label(reference_label))
    top.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)

    grid = bottom.add_gridspec(1, 2, width_ratios=[2.4, 1]) if note else bottom.add_gridspec()
    ax = bottom.add_subplot(grid[0], xlabel=label(xlabel), ylabel=label(ylabel))
    _series(ax, times, observed, predictive)
    if note:
        side = bottom.add_subplot(grid[1])
        side.set_axis_off()
        lines = [textwrap.fill(paragraph, 36) for paragraph in note.splitlines()]
        side.text(0, 1, "\n".join(lines), va="top", fontsize=9.5, parse_math=False)
    return figure


def _series(ax: Axes, times: np.ndarray, observed: np.ndarray, predictive: np.ndarray) -> None:
    order = np.argsort(times)
    times, observed = times[order], observed[order]
    quantiles = np.nanquantile(predictive[:, order], [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    for i, alpha, level in (0, 0.18, "90%"), (1, 0.35, "50%"):
        low, high = quantiles[i], quantiles[-1 - i]
        ax.fill_between(times, low, high, color=BLUE, alpha=alpha, lw=0, label=f"{level} predicted")
    ax.plot(times, quantiles[2], color=BLUE, label="median")
    ax.plot(times, observed, "o", color="black", markersize=4, label="observed")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
