import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Normal

from ace_sbi.simulators import OUP, SIR, GaussianToy

POINTS = [0.5, 0.9, 1.4]


@pytest.mark.parametrize(
    ("model", "theta"),
    [
        (OUP, (0.7, 1.0)),
        (OUP, (0.02, -1.9)),
        (GaussianToy, (0.9, 0.1)),
        (SIR, (0.25, 0.04)),  # A sharp peak.
        (SIR, (0.16, 0.1)),  # A thin ridge.
        (SIR, (1.5, 0.02)),  # A corner.
        (SIR, (0.05, 0.2)),  # No outbreak, so a plateau.
    ],
)
def test_the_density_integrates_to_one_with_the_stated_moments(model, theta):
    simulator = model()
    posterior = simulator.exact_posterior(simulator(theta, seed=0))
    box = simulator.prior.base_dist
    low = torch.maximum(posterior.mean - 12 * posterior.stddev, box.low)
    high = torch.minimum(posterior.mean + 12 * posterior.stddev, box.high)
    steps = (torch.arange(401) + 0.5) / 401
    points = low + (high - low) * torch.cartesian_prod(steps, steps)
    masses = posterior.log_prob(points).exp() * ((high - low) / 401).prod()

    assert masses.sum().item() == pytest.approx(1, abs=0.003)
    scores = (points - posterior.mean) / posterior.stddev
    np.testing.assert_allclose(masses @ scores, 0, atol=0.01)
    np.testing.assert_allclose(masses @ scores**2, 1, atol=0.02)


def test_a_fixed_spread_and_a_normal_prior_give_a_truncated_normal():
    posterior = GaussianToy().exact_posterior(POINTS, {0: Normal(0.2, 0.5).log_prob}, {1: 0.5})
    centre, scale = (sum(POINTS) + 0.2) / 4, 0.25
    exact = stats.truncnorm((-1 - centre) / scale, (1 - centre) / scale, centre, scale)
    np.testing.assert_allclose(posterior.mean, [exact.mean(), 0.5], atol=1e-3)
    np.testing.assert_allclose(posterior.stddev, [exact.std(), 0], atol=1e-3)
    np.testing.assert_allclose(
        posterior.log_prob([[0.1, 0.5], [0.95, 99.0], [1.01, 0.5]]),
        exact.logpdf([0.1, 0.95, 1.01]),
        atol=1e-3,
    )
    draws = posterior.sample((5000,), seed=0)
    assert (draws[:, 1] == 0.5).all()
    assert stats.kstest(draws[:, 0], exact.cdf).pvalue > 0.001


def test_a_prior_far_narrower_than_a_cell_is_resolved():
    narrow = GaussianToy().exact_posterior(POINTS, prior={0: Normal(0.3, 1e-5).log_prob})
    fixed = GaussianToy().exact_posterior(POINTS, given={0: 0.3})
    np.testing.assert_allclose(narrow.mean, fixed.mean, rtol=1e-3)
    np.testing.assert_allclose(narrow.stddev, [1e-5, fixed.stddev[1]], rtol=0.01)


def test_nothing_observed_gives_the_prior():
    simulator = SIR()
    posterior = simulator.exact_posterior([math.nan] * 10)
    theta = simulator.prior.sample((5,))
    np.testing.assert_allclose(posterior.log_prob(theta), simulator.prior.log_prob(theta), 1e-6)
    assert posterior.log_prob([-1.0, 0.1]).item() == -math.inf


def test_draws_are_seeded_and_follow_the_grid():
    posterior = OUP().exact_posterior(OUP()([0.7, 1.0], seed=0))
    draws = posterior.sample((100, 200), seed=0)
    assert draws.shape == (100, 200, 2)
    assert posterior.sample().shape == (2,)
    assert torch.equal(posterior.sample(5, seed=1), posterior.sample((5,), seed=1))
    scores = ((draws - posterior.mean) / posterior.stddev).flatten(0, 1)
    np.testing.assert_allclose(scores.mean(0), 0, atol=0.03)
    np.testing.assert_allclose(scores.std(0), 1, atol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": {2: 0.5}}, "column number"),
        ({"given": {0: 0.0, 1: 0.5}}, "at least one parameter free"),
        ({"given": {1: -0.5}}, "finite sigma"),
        ({"prior": {0: lambda values: (values > 5).log()}}, "zero all over"),
    ],
)
def test_an_impossible_request_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianToy().exact_posterior(POINTS, **options)


@pytest.mark.parametrize(("model", "name", "expected"), [(OUP, "oup", 1.27), (SIR, "sir", 7.42)])
def test_mean_log_probability_on_the_papers_cases(paper, model, name, expected):
    simulator = model()
    cases = zip(*paper(f"{name}_eval"), strict=True)
    scores = torch.cat([simulator.exact_posterior(x).log_prob(theta) for theta, x in cases])
    assert scores.mean().item() == pytest.approx(expected, abs=0.005)
