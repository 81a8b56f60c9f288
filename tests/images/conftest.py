"""Tiny colour images whose conditionals are known: a bar, in one of two places and colours."""

import numpy as np
import pandas as pd
import pytest

from ace_sbi import ImageModel

COLORS = {"red": (200, 30, 30), "blue": (30, 30, 200)}


@pytest.fixture(scope="session")
def bars():
    random = np.random.default_rng(0)
    labels = pd.DataFrame(
        {"color": random.choice(list(COLORS), 400), "low": random.random(400) < 0.5}
    )
    images = np.zeros((400, 5, 6, 3), np.uint8)
    for image, color, low in zip(images, labels.color, labels.low, strict=True):
        image[4 if low else 0] = COLORS[color]
        image[2] = 255 * random.integers(2)  # No label tells of this stripe.
    return images, labels


@pytest.fixture(scope="session")
def model(bars):
    images, labels = bars
    gaps = np.random.default_rng(1).random(labels.shape) < 0.2
    return ImageModel.fit(images, labels.mask(gaps), steps=500, seed=0, progress=False)
