"""`pytest.approx`, for expected values that may be tensors."""

import numpy as np
import pytest


def approx(expected, **tolerances):
    return pytest.approx(np.asarray(expected).tolist(), **tolerances)
