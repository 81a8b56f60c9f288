import numpy as np
import pytest
from scipy import stats

from ace_sbi.simulators import GaussianToy


def test_moments():
    x = GaussianToy(num_points=3)([[0.4, 0.5]] * 20_000, seed=0).numpy()
    np.testing.assert_allclose(x.mean(0), [0.4] * 3, atol=0.015)
    np.testing.assert_allclose(np.cov(x.T), 0.25 * np.eye(3), atol=0.01)


@pytest.mark.parametrize("x", [[0.3], [0.3, np.nan, -1.2, 0.8], np.linspace(-1, 1, 50)])
def test_likelihood_takes_any_number_of_points(x):
    theta = [[0.4, 0.5], [-1.0, 0.1]]
    expected = [np.nansum(stats.norm(*row).logpdf(x)) for row in theta]
    np.testing.assert_allclose(GaussianToy(num_points=3).log_likelihood(x, theta), expected)


@pytest.mark.parametrize("num_points", [0, 2.5])
def test_num_points_is_a_positive_integer(num_points):
    with pytest.raises(ValueError, match="positive integer"):
        GaussianToy(num_points)
