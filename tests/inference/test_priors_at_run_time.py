"""`with_prior` and `given`, against products of densities on a grid."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Bernoulli, Beta, MultivariateNormal, Normal, Uniform

from ace_sbi import ACE, Histogram
from tests.tolerance import approx

CORRELATED = MultivariateNormal(
    torch.tensor([0.2, -0.4]), 0.01 * torch.tensor([[1, 0.95], [0.95, 1]])
)
PEAKS = Histogram([0.1, 0.2, 0.35, 0.5], [1, 0, 3])
PRIORS = {
    "torch": ({"a": Normal(0.4, 0.1)}, lambda t: Normal(0.4, 0.1).log_prob(t[:, 0])),
    "scipy": ({1: stats.laplace(-0.4, 0.05)}, lambda t: -(t[:, 1] + 0.4).abs() / 0.05),
    "histogram": ({"a": PEAKS}, lambda t: PEAKS.log_prob(t[:, 0]).float()),
    "bounded": ({"a": Beta(5.0, 5.0)}, lambda t: 4 * (t[:, 0] * (1 - t[:, 0])).clamp_min(0).log()),
    "joint": (CORRELATED, CORRELATED.log_prob),
}


@pytest.mark.parametrize(("prior", "log_prior"), PRIORS.values(), ids=PRIORS)
def test_new_prior_gives_the_exact_posterior(posterior, shift, prior, log_prior):
    changed = posterior.with_prior(prior)
    grid, mass = shift.mass(changed, shift.x)
    log_area = (1 - grid**2).clamp_min(1e-9).log().sum(1) / 2
    exact = (log_area + log_prior(grid) + Normal(shift.x, 0.1).log_prob(grid).sum(1)).softmax(0)
    assert mass.sum() == approx(1, abs=0.04)
    assert (mass - exact).abs().sum() / 2 < 0.12

    draws = changed.sample(4000, shift.x)
    assert len(draws.unique(dim=0)) > 0.95 * 4000
    assert changed.log_prob(draws, shift.x).isfinite().all()
    assert draws.mean(0) == approx(mass @ grid / mass.sum(), abs=0.008)
    torch.testing.assert_close(
        draws.T.cov(), grid.T.cov(correction=0, aweights=mass), rtol=0.1, atol=5e-4
    )


def test_tokens_alone_move_the_posterior_the_right_way(posterior, shift):
    uncorrected = posterior.with_prior({"a": Normal(0.0, 0.2)}, corrected=False)
    draws = uncorrected.sample(4000, [float("nan"), -0.5])
    assert draws[:, 0].mean() == approx(0, abs=0.15)
    assert draws[:, 0].std() < 0.4


def test_log_prob_repeats_and_the_original_is_unchanged(posterior, shift):
    theta, before = shift.pairs(5)[0], posterior.sample(5, shift.x, seed=0)
    first, second = (posterior.with_prior(CORRELATED).log_prob(theta, shift.x) for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(before, posterior.sample(5, shift.x, seed=0))


def test_build_posterior_applies_its_prior(posterior, shift):
    built = ACE().build_posterior(posterior.posterior_estimator, prior=CORRELATED)
    assert torch.equal(
        built.sample(9, shift.x, seed=0),
        posterior.with_prior(CORRELATED).sample(9, shift.x, seed=0),
    )


def test_prior_far_narrower_than_a_bin(posterior, shift):
    draws = posterior.with_prior({0: Normal(0.3, 1e-4)}).sample(4000, shift.x)
    assert draws[:, 0].mean() == approx(0.3, abs=1e-5)
    assert draws[:, 0].std() == approx(1e-4, rel=0.05)
    shift.assert_right(draws, columns=[1])


def test_thin_joint_prior_is_reached_by_tempering(posterior, shift):
    covariance = 0.01 * torch.tensor([[1, 1 - 1e-7], [1 - 1e-7, 1]], dtype=torch.float64)
    changed = posterior.with_prior(MultivariateNormal(shift.x.double(), covariance))
    draws = changed.sample(1000, shift.x)
    assert len(draws.unique(dim=0)) > 950
    assert draws[:, 0].std() == approx(0.1 / 3**0.5, rel=0.15)
    assert (draws[:, 0] - draws[:, 1]).std() == approx(2e-9**0.5, rel=0.15)
    entropy = np.log(2 * np.pi * np.e * 0.1 / 3**0.5 * 2e-9**0.5)
    assert changed.log_prob(draws, shift.x).mean() == approx(-entropy, abs=0.4)


@pytest.mark.parametrize("prior", [Normal(-0.9, 0.01), Normal(-0.9, 0.2)])
def test_conflict_with_the_data_is_an_error(posterior, shift, prior):
    with pytest.raises(ValueError, match="conflicts with the data"):
        posterior.with_prior({0: prior}).sample(100, shift.x)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"c": Normal(0, 1)}, r"no parameter 'c'.*\['a', 'b'\]"),
        ({2: Normal(0, 1)}, "no parameter 2"),
        ({"a": Normal(0, 0.1), 0: Normal(0, 0.1)}, "twice"),
        ({"a": Normal(5.0, 1.0)}, "'a' lies outside the training prior"),
        ({"a": Bernoulli(0.5)}, "'a' is continuous"),
        (Normal(torch.zeros(3), 0.1), "3 parameters"),
    ],
)
def test_bad_prior_is_named(posterior, prior, message):
    with pytest.raises(ValueError, match=message):
        posterior.with_prior(prior)


def test_prior_that_overhangs_is_cut_with_a_warning(posterior):
    with pytest.warns(UserWarning, match="50.0% of the new prior of 'a' lies outside"):
        changed = posterior.with_prior({"a": Uniform(0.5, 1.5)})
    draws = changed.sample(2000, [float("nan")] * 2)[:, 0]
    assert stats.kstest(draws, stats.uniform(0.5, 0.5).cdf).statistic < 0.08


@pytest.fixture(scope="module")
def summed(train, shift):
    """Only a + b is observed, so fixing one parameter pins the other."""
    theta, x = shift.pairs(4000)
    return train(shift.prior, theta, theta.sum(1) + (x - theta)[:, 0], parameter_names=["a", "b"])


@pytest.mark.parametrize("column", [0, 1])
def test_fixed_parameter_gives_the_conditional(summed, column):
    fixed = summed.given({column: 0.4})
    draws = fixed.sample(4000, [0.1])
    assert (draws[:, column] == 0.4).all()
    assert draws[:, 1 - column].mean() == approx(-0.3, abs=0.03)
    assert draws[:, 1 - column].std() == approx(0.1, rel=0.2)
    line = torch.full((1000, 2), 99.0)  # The fixed column is ignored.
    line[:, 1 - column] = torch.linspace(-0.999, 0.999, 1000)
    assert fixed.log_prob(line, [0.1]).exp().sum() * 0.002 == approx(1, abs=0.03)
    assert fixed.map([0.1])[0, column] == 0.4


def test_fixed_parameter_and_new_prior_combine_in_either_order(summed):
    prior, values = {"a": Normal(-0.2, 0.1)}, {"b": 0.4}
    one, other = summed.given(values).with_prior(prior), summed.with_prior(prior).given(values)
    draws = one.sample(4000, [0.1], seed=0)
    assert torch.equal(draws, other.sample(4000, [0.1], seed=0))
    assert draws[:, 0].mean() == approx(-0.25, abs=0.02)
    assert draws[:, 0].std() == approx(0.1 / 2**0.5, rel=0.15)


def test_all_parameters_can_be_fixed(summed):
    fixed = summed.given({"a": 0.25, "b": -0.5})
    assert fixed.sample(3, [-0.2]).tolist() == [[0.25, -0.5]] * 3
    assert fixed.predict(2000, [float("nan")]).mean() == approx(-0.25, abs=0.04)


def test_fixed_value_must_be_possible(summed):
    with pytest.raises(ValueError, match="'a' cannot be fixed at 2"):
        summed.given({"a": 2})
    with pytest.warns(UserWarning, match="given values conflict"):
        summed.given({"a": -0.9}).sample(10, [1.5])


def test_plot_shows_prior_likelihood_and_posterior(posterior, shift):
    figure = posterior.with_prior(CORRELATED).plot_prior_update(shift.x, 1000)
    assert [axis.get_title() for axis in figure.axes[:3]] == ["Prior", "Likelihood", "Posterior"]
