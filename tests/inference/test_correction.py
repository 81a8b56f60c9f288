"""The corrected posterior, on problems where one pass of a transformer is not enough."""

import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Exponential, Poisson, Uniform

from ace_sbi import ACE, load
from ace_sbi.inference.correction import Correction
from ace_sbi.inference.diagnostics.diagnosis import _excess_width
from tests.tolerance import approx

NAN = float("nan")


def assert_right(draws, mean, deviation):
    mean, deviation = torch.as_tensor(mean), torch.as_tensor(deviation)
    assert ((draws.mean(0) - mean).abs() < 0.3 * deviation).all()
    assert ((draws.std(0) / deviation).log().abs() < np.log(1.3)).all()


@pytest.fixture(scope="module")
def normal(train):
    torch.manual_seed(0)
    theta = torch.randn(2000, 2)
    return train([stats.norm()] * 2, theta, theta + 0.1 * torch.randn(2000, 2))


@pytest.mark.parametrize("x", [(3.5, 0), (2.5, -2.5), (6, 0)])
@pytest.mark.filterwarnings("ignore:x is unlike")
def test_the_posterior_follows_x_into_the_tail(normal, x):
    assert_right(normal.sample(4000, x), torch.tensor(x) / 1.01, 0.0995)


def test_one_pass_extrapolates_too(normal):
    one_pass = ACE().build_posterior(normal.posterior_estimator, corrected=False)
    assert one_pass.sample(4000, [4.5, 0]).mean(0) == approx([4.46, 0], abs=0.1)


def test_log_prob_is_normalised_repeats_and_agrees_with_sample(posterior, shift):
    assert posterior.posterior_estimator.correction
    grid, mass = shift.mass(posterior, [0.97, 0.0], 300)
    assert mass.sum() == approx(1, abs=0.02)
    draws = posterior.sample(20_000, [0.97, 0.0])
    assert mass @ grid / mass.sum() == approx(draws.mean(0), abs=0.004)
    assert len(draws.unique(dim=0)) > 0.97 * len(draws)
    theta, x = shift.pairs(5)
    alone = [posterior.log_prob(a, b) for a, b in zip(theta, x, strict=True)]
    assert posterior.log_prob_batched(theta, x)[0] == approx(torch.cat(alone), abs=1e-3)


def test_the_choice_of_one_pass_lasts(posterior, shift, tmp_path):
    one_pass = ACE().build_posterior(posterior.posterior_estimator, corrected=False)
    informed = one_pass.with_prior({"a": stats.norm(0.1, 0.1)})
    assert informed.sample(4000, shift.x)[:, 0].mean() == approx(0.2, abs=0.03)
    informed.save(tmp_path / "file")
    assert load(tmp_path / "file").posterior_estimator.correction is None
    assert one_pass.simulate(shift.x.expand(4000, 2)).std(0) == approx([0.1, 0.1], rel=0.1)


def test_a_used_posterior_can_be_pickled(posterior, shift):
    draws = posterior.sample(5, shift.x, seed=0)
    assert torch.equal(pickle.loads(pickle.dumps(posterior)).sample(5, shift.x, seed=0), draws)


def test_a_wrong_likelihood_gets_no_strength(posterior, shift):
    record = posterior.posterior_estimator.record

    class Shifted:
        def evaluator(self, data):
            return lambda z: record.correction.likelihood.evaluator(data)(z + 1)

    held_out = ACE(shift.prior).append_simulations(*shift.pairs(300, seed=1))._simulations
    network = posterior.posterior_estimator.net
    assert max(Correction.choose(network, record.prior, Shifted(), held_out).strengths) <= 0.05


def test_the_likelihood_has_gradients(posterior, shift):
    theta = (shift.x + 0.1).requires_grad_()
    posterior.log_likelihood(shift.x, theta).sum().backward()
    assert theta.grad == approx([-10, -10], rel=0.25)


def test_no_draw_strays_over_seven_decades(train):
    prior = stats.loguniform(0.01, 1e5)
    rate = torch.from_numpy(prior.rvs((2000, 1), random_state=0))
    posterior = train(prior, rate, Poisson(rate.expand(-1, 3)).sample())
    assert posterior.sample(100_000, [0, 0, 0]).max() < 20  # Exactly, one in 10^26 lies there.
    assert posterior.sample(10_000, [2, 4, 3]).max() < 30
    assert 41 < posterior.sample(10_000, [20050, 19900, 20110]).std() < 164


def test_a_gap_is_data_where_it_depends_on_the_parameters(train):
    theta = torch.rand(2000)
    x = theta[:, None] + 0.3 * torch.randn(2000, 3)
    x[theta > 0.8, 0], x[torch.rand(2000) < 0.2, 1] = NAN, NAN
    posterior, grid = train(Uniform(0.0, 1.0), theta, x), torch.linspace(0, 1, 1001)
    assert (posterior.sample(4000, [NAN, 0.7, 0.7]) > 0.8).float().mean() > 0.95
    weights = (-((grid - 0.7) / 0.3).square()).softmax(0)
    masked = posterior.sample(4000, np.ma.masked_invalid([NAN, 0.7, 0.7]))
    assert (masked > 0.8).float().mean() == approx(weights[grid > 0.8].sum(), abs=0.08)
    weights = (-((grid - 0.5) / 0.3).square()).softmax(0) * (grid < 0.8)
    mean = weights @ grid / weights.sum()
    assert posterior.sample(4000, [0.5, NAN, 0.5]).mean() == approx(mean, abs=0.04)


def test_exponential_data_are_never_simulated_negative(train):
    theta = Uniform(0.5, 2.0).sample((1000, 1))
    posterior = train(
        Uniform(0.5, 2.0), theta, Exponential(theta.expand(-1, 3)).sample(), epochs=40
    )
    x = posterior.simulate(torch.ones(10_000, 1))
    assert x.min() >= 0
    assert x.mean() == approx(1, abs=0.15)


def test_only_a_posterior_that_ignores_the_data_counts_as_too_wide(posterior):
    assert all("wider" not in finding for finding in posterior.diagnose(seed=0).findings)
    center = torch.randn(300, 1)
    truth, reference = center + 0.1 * torch.randn(2, 300, 1)
    assert _excess_width(center + 0.1 * torch.randn(200, 300, 1), truth, reference) < 1.3
    assert _excess_width(torch.randn(200, 300, 1), truth, reference) > 5
