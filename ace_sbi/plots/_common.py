"""What the figures share: colours, safe labels and histograms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.mathtext import MathTextParser
from numpy.typing import ArrayLike

from .._arrays import as_array

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"


def label(text: str) -> str:
    """Leave valid mathematics to be typeset, and make any other dollar sign literal."""
    if "$" in text:
        try:
            MathTextParser("path").parse(text)
        except ValueError:
            return text.replace("$", r"\$")
    return text


def table(values: ArrayLike, names: Sequence[str], what: str) -> np.ndarray:
    """Return `values` as floats, with one column for each name."""
    array = as_array(values, what, names).numpy()
    if array.ndim != 2 or array.shape[1] != len(names) or not len(array):
        raise ValueError(f"{what} must have shape (N, {len(names)}), not {array.shape}.")
    return array


def bin_edges(samples: Sequence[np.ndarray], bins: int = 40) -> np.ndarray:
    """Return bins over the bulk of every sample; a few whole numbers get a bin each."""
    values = np.unique(np.concatenate(samples))
    if (values % 1 == 0).all() and np.ptp(values) <= bins:
        return np.arange(values[0] - 0.5, values[-1] + 1)
    lows, highs = [], []
    for sample in samples:
        least, lower, upper, most = np.quantile(sample, [0, 0.05, 0.95, 1])
        lows.append(max(least, lower - (upper - lower) / 2))
        highs.append(min(most, upper + (upper - lower) / 2))
    return np.histogram_bin_edges([min(lows), max(highs)], bins)


def histogram(
    ax: Axes, values: np.ndarray, edges: np.ndarray, weights: np.ndarray | None = None, **style: Any
) -> None:
    """Draw a density, in which the mass beyond the edges still counts."""
    total = len(values) if weights is None else weights.sum()
    masses = np.histogram(values, edges, weights=weights)[0] / total
    ax.stairs(masses / np.diff(edges), edges, **style)
    ax.set_yticks([])
    ax.locator_params(axis="x", nbins=4, integer=bool((values % 1 == 0).all()), min_n_ticks=1)
    ax.spines[["left", "top", "right"]].set_visible(False)
