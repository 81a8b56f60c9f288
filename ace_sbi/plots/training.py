"""The curves of a training."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure


def plot_curves(
    steps: Sequence[int],
    curves: Mapping[str, Sequence[float]],
    overlay: bool = False,
    figsize: tuple[float, float] | None = None,
) -> tuple[Figure, np.ndarray]:
    """Draw curves against the steps of one or more trainings in a row.

    Args:
        steps: The step of each entry. It falls back where a new training begins.
        curves: A value for each entry, by name.
        overlay: Whether all curves share one panel.
        figsize: The size in inches.

    Returns:
        The figure, and an array of its panels.
    """
    gained = np.diff(steps, prepend=0)
    total = np.where(gained > 0, gained, steps).cumsum()
    count = 1 if overlay else len(curves)
    size = figsize or (4.5 * count, 3.2)
    figure, axes = plt.subplots(1, count, figsize=size, squeeze=False, layout="constrained")
    for i, (name, values) in enumerate(curves.items()):
        ax = axes[0, i % count]
        ax.plot(total, values, marker=".", label=name)
        ax.set(xlabel="steps", ylabel=None if overlay else name)
        ax.spines[["top", "right"]].set_visible(False)
    if overlay:
        axes[0, 0].legend(frameon=False)
    return figure, axes[0]
