"""Plots the prior, the likelihood and the posterior side by side."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from .._tables import pair_rows
from ._common import BLUE, GREY, ORANGE, bin_edges, histogram, label, table

_TITLES = "Prior", "Likelihood", "Posterior"


def plot_prior_update(
    names: Sequence[str],
    prior_draws: ArrayLike,
    likelihood_draws: ArrayLike,
    posterior_draws: ArrayLike,
    likelihood_weights: ArrayLike | None = None,
) -> Figure:
    """Show how the data update a prior: jointly for two parameters, else with a row for each.

    Args:
        names: The names of the D parameters.
        prior_draws, posterior_draws: Arrays of shape (any number, D).
        likelihood_draws: Draws (S, D) whose density, once weighted, is proportional to the
            likelihood.
        likelihood_weights: Their weights (S,), if unequal.

    Returns:
        A figure with three columns of axes.
    """
    likelihood_weights = pair_rows(likelihood_weights, "weights", likelihood_draws, "the draws")
    given = zip((prior_draws, likelihood_draws, posterior_draws), _TITLES, strict=True)
    draws = [table(values, names, f"The {title.lower()} draws") for values, title in given]
    weights = [None, None if likelihood_weights is None else np.asarray(likelihood_weights), None]
    edges = [bin_edges([values[:, i] for values in draws], 60) for i in range(len(names))]
    # Smoothing would smear a discrete or a fixed parameter.
    smooth = all(len(np.unique(column)) > 60 for column in draws[2].T)
    draw = _joint if len(names) == 2 and smooth else _marginals
    figure = draw([label(name) for name in names], draws, weights, edges)
    for ax, title in zip(figure.axes, _TITLES, strict=False):
        ax.set_title(title)
    return figure


def _joint(
    names: list[str],
    draws: list[np.ndarray],
    weights: list[np.ndarray | None],
    edges: list[np.ndarray],
) -> Figure:
    figure, axes = plt.subplots(
        1, 3, figsize=(10, 3.6), sharex=True, sharey=True, layout="constrained"
    )
    fine = [np.linspace(side[0], side[-1], 201) for side in edges]
    centres = [(side[1:] + side[:-1]) / 2 for side in fine]
    for ax, values, weight, colours in zip(
        axes, draws, weights, ("Greys", "Oranges", "Blues"), strict=True
    ):
        counts = np.histogram2d(values[:, 0], values[:, 1], fine, weights=weight)[0]
        size = len(values) if weight is None else weight.sum() ** 2 / np.square(weight).sum()
        # Scott's rule in bins, on a spread that heavy tails do not inflate.
        lower, upper = np.quantile(values, [0.16, 0.84], axis=0)
        width = (upper - lower) / 2 * size ** (-1 / 6) / [side[1] - side[0] for side in fine]
        density = gaussian_filter(counts, np.maximum(0.7 * width, 0.5)).T
        ax.contourf(*centres, density / density.max(), np.linspace(0.04, 1, 9), cmap=colours)
        ax.set_xlabel(names[0])
    axes[0].set_ylabel(names[1])
    return figure


def _marginals(
    names: list[str],
    draws: list[np.ndarray],
    weights: list[np.ndarray | None],
    edges: list[np.ndarray],
) -> Figure:
    size = 10, 1 + 1.4 * len(names)
    figure, axes = plt.subplots(len(names), 3, figsize=size, squeeze=False, layout="constrained")
    for i, row in enumerate(axes):
        for ax, values, weight, colour in zip(
            row, draws, weights, (GREY, ORANGE, BLUE), strict=True
        ):
            histogram(ax, values[:, i], edges[i], weight, fill=True, color=colour, alpha=0.7)
            ax.set_xlabel(names[i])
    return figure
