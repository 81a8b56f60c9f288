"""Plots images beside their completions."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ._common import label

HIDDEN = 120, 160, 200  # The colour of a pixel that was not observed.


def plot_images(
    columns: Mapping[str, ArrayLike], maps: Mapping[str, ArrayLike] | None = None
) -> Figure:
    """Show a row for each image, and a titled column for each version of it.

    Args:
        columns: Images (N, H, W) or (N, H, W, 3) in 0..255, with NaN for hidden pixels.
        maps: Non-negative values (N, H, W), shown after the images on one colour scale each.

    Returns:
        A figure with N rows of axes.
    """
    panels = {title: _colored(np.asarray(images, float)) for title, images in columns.items()}
    for title, values in (maps or {}).items():
        array = np.asarray(values, float)
        panels[title] = plt.get_cmap("magma")(array / max(array.max(), 1e-9))
    count = len(next(iter(panels.values())))
    size = 1.1 * len(panels), 1.1 * count + 0.3
    figure, axes = plt.subplots(
        count, len(panels), figsize=size, squeeze=False, layout="compressed"
    )
    for column, (title, images) in zip(axes.T, panels.items(), strict=True):
        column[0].set_title(label(title), fontsize=9)
        for ax, image in zip(column, images, strict=True):
            ax.imshow(image, interpolation="nearest")
            ax.set_axis_off()
    return figure


def _colored(images: np.ndarray) -> np.ndarray:
    images = images.reshape(*images.shape[:3], -1)
    return np.where(np.isnan(images).any(-1, keepdims=True), HIDDEN, images).clip(0, 255) / 255
