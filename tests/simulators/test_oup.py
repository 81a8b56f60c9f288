import math

import pytest
import torch
from scipy import stats

from ace_sbi.simulators import OUP


def moments(theta_1, theta_2):
    """The mean and covariance of x[1:], in closed form."""
    slope, level = 1 - 0.2 * theta_1, math.exp(theta_2)
    t = torch.arange(1, 25, dtype=torch.float64)
    response = (slope ** (t[:, None] - t)).tril()
    return level + (10 - level) * slope**t, 0.05 * response @ response.T


def test_moments():
    x = OUP()([[0.7, 1.0]] * 20_000, seed=0).double()
    mean, covariance = moments(0.7, 1.0)
    assert (x[:, 0] == 10).all()
    torch.testing.assert_close(x[:, 1:].mean(0), mean, atol=0.015, rtol=0)
    torch.testing.assert_close(x[:, 1:].T.cov(), covariance, atol=0.01, rtol=0)


@pytest.mark.parametrize("theta", [(0.7, 1.0), (0.0, -1.0), (2.0, 2.0)])
@pytest.mark.parametrize("hidden", [[], [0], [0, 1, 2, 7, 10, 11, 15, 24], list(range(24))])
def test_likelihood_is_the_marginal_of_the_joint_normal(theta, hidden):
    x = OUP()(theta, seed=0)[0].double()
    x[hidden] = torch.nan
    seen = ~x[1:].isnan()
    mean, covariance = moments(*theta)
    expected = stats.multivariate_normal(mean[seen], covariance[seen][:, seen]).logpdf(x[1:][seen])
    assert OUP().log_likelihood(x, theta).item() == pytest.approx(expected)


def test_the_papers_simulations_follow_the_model(paper):
    theta, x = paper("oup_train")
    # Between two runs of one model, the steps differ only by noise of variance 2 * 0.05.
    difference = x - OUP()(theta, seed=0)
    noise = (difference[:, 1:] - (1 - 0.2 * theta[:, :1]) * difference[:, :-1]) / math.sqrt(0.1)
    assert (difference[:, 0] == 0).all()
    assert noise.mean(0).abs().max() < 0.04
    assert noise.std().item() == pytest.approx(1, abs=0.005)
