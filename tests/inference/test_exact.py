"""A known likelihood, and the evidence. Most networks here are barely trained, and only propose."""

import copy
import math

import arviz as az
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.distributions import Dirichlet, Multinomial, Normal

from ace_sbi import ACE, Factor, load
from ace_sbi.simulators import GaussianToy
from tests.tolerance import approx

NAN = float("nan")
TOY = GaussianToy()

pytestmark = pytest.mark.filterwarnings("ignore:x is unlike", "ignore:.*too few for")


def shifted(x, theta, noise=0.1):
    """The likelihood of the shared problem, in NumPy and by point."""
    return stats.norm.logpdf(x.numpy(), theta.numpy(), noise)


def in_box(x, noise=0.1):
    """The log evidence of each value under a uniform prior on [-1, 1]."""
    x = np.asarray(x, float)
    return np.log((stats.norm.cdf(1, x, noise) - stats.norm.cdf(-1, x, noise)) / 2)


def toy_evidence(x):
    grid = TOY.exact_posterior(x)
    return float(TOY.log_likelihood(x, grid.mean) - grid.log_prob(grid.mean)) - math.log(1.8)


def assert_near(draws, mean, deviation):
    assert ((draws.mean(0) - torch.as_tensor(mean)) / torch.as_tensor(deviation)).abs().max() < 0.15
    assert draws.std(0) == approx(torch.as_tensor(deviation).expand(draws.shape[1]), rel=0.1)


def assert_evidence(posterior, x, truth, **options):
    value, error = posterior.log_evidence(x, return_error=True, **options)
    assert value.shape == error.shape == np.shape(truth)
    assert error.max() < 0.03
    assert ((value - torch.as_tensor(truth)).abs() < 4.5 * error + 1e-3).all()


@pytest.fixture(scope="module")
def toy(train):
    torch.manual_seed(0)
    theta = TOY.prior.sample((300,))
    names = TOY.parameter_names
    return train(TOY.prior, theta, TOY(theta), epochs=1, exchangeable=True, parameter_names=names)


@pytest.fixture(scope="module")
def shares(train):
    """Three shares with a Dirichlet prior and a switch, from too few runs for a likelihood."""
    torch.manual_seed(0)
    prior = {"p": Dirichlet(torch.full((3,), 2.0)), "on": stats.bernoulli(0.3)}
    theta = torch.column_stack([prior["p"].sample((25,)), torch.rand(25) < 0.3])
    return train(prior, theta, theta + 0.1 * torch.randn(25, 4), epochs=1)


@pytest.mark.parametrize("noise", [0.001, 0.1, 0.15])
def test_the_likelihood_replaces_the_learned_one(posterior, shift, noise):
    exact = posterior.with_likelihood(lambda x, theta: shifted(x, theta, noise))
    assert_near(draws := exact.sample(2000, shift.x), shift.x, noise)
    assert len(draws.unique(dim=0)) > 1900
    truth = Normal(shift.x, noise).log_prob(draws[:20]).sum(1)
    assert exact.log_prob(draws[:20], shift.x) == approx(truth, abs=0.15)
    assert exact.log_likelihood(shift.x, draws[:20]) == approx(truth, abs=1e-3)
    assert_evidence(exact, shift.x, in_box(shift.x, noise).sum())


def test_a_second_likelihood_replaces_the_first_and_leaves_it_alone(posterior, shift):
    first = posterior.set_default_x(shift.x).with_likelihood(lambda x, t: shifted(x, t, 0.02))
    assert_near(first.with_likelihood(shifted).sample(2000), shift.x, 0.1)
    assert_near(first.sample(2000), shift.x, 0.02)
    assert first.sample(5, seed=1).equal(first.sample(5, seed=1))
    assert first.log_evidence(seed=1) == first.log_evidence(seed=1)


def test_evaluations_are_few(posterior, shift):
    def count(noise):
        rows = []
        f = lambda x, theta: rows.append(len(theta)) or shifted(x, theta, noise)  # noqa: E731
        posterior.with_likelihood(f).sample(1000, shift.x)
        return sum(rows)

    assert count(0.1) <= 3000
    assert count(0.001) <= 12_000


def test_a_numpy_likelihood_has_a_mode_and_gradients(posterior, shift):
    exact = posterior.with_likelihood(lambda x, theta: shifted(x + 0.05, theta))
    assert exact.map(shift.x)[0] == approx(shift.x + 0.05, abs=1e-3)
    theta = torch.tensor([[0.2, -0.5]], requires_grad=True)
    exact.log_prob(theta, shift.x, track_gradients=True).sum().backward()
    assert theta.grad[0] == approx([15, 5], rel=0.01)


def test_a_new_prior_and_fixed_values_in_either_order(posterior, shift):
    prior, rest = {"a": stats.norm(0.1, 0.1)}, in_box(-0.5)
    exact = posterior.with_likelihood(shifted)
    for informed in exact.with_prior(prior), posterior.with_prior(prior).with_likelihood(shifted):
        assert_near(informed.sample(2000, shift.x), [0.2, -0.5], [0.1 / 2**0.5, 0.1])
    assert_evidence(informed, shift.x, stats.norm.logpdf(0.3, 0.1, 0.02**0.5) + rest)
    for fixed in exact.given({"a": 0.5}), informed.given({"a": 0.5}):
        assert_evidence(fixed, shift.x, stats.norm.logpdf(0.3, 0.5, 0.1) + rest)
    assert_evidence(fixed.given({"b": 0}), shift.x, stats.norm.logpdf(shift.x, [0.5, 0], 0.1).sum())
    with pytest.raises(ValueError, match="Leave `corrected` on"):
        exact.with_prior(prior, corrected=False)


def test_a_prior_in_conflict_with_the_data_is_no_obstacle(posterior, shift):
    far = posterior.with_likelihood(shifted).with_prior({"a": stats.norm(-0.7, 0.05)})
    assert_near(far.sample(2000, shift.x), [-0.5, -0.5], [0.002**0.5, 0.1])
    assert_evidence(far, shift.x, stats.norm.logpdf(0.3, -0.7, 0.0125**0.5) + in_box(-0.5))


def test_a_prior_that_is_cut_off_is_normalised(posterior):
    with pytest.warns(UserWarning, match="cut off"):
        cut = posterior.with_likelihood(shifted).with_prior({"a": stats.norm(0.8, 0.3)})
    grid = np.linspace(-1, 1, 4001)
    density = stats.norm.pdf(grid, 0.8, 0.3)
    truth = np.log(np.average(stats.norm.pdf(0.7, grid, 0.1), weights=density))
    assert_evidence(cut, [0.7, 0.0], truth + in_box(0.0))


def test_a_joint_prior_is_conditioned_on_a_fixed_value(posterior):
    joint = stats.multivariate_normal([0, 0], 0.04 * np.array([[1, 0.8], [0.8, 1]]))
    fixed = posterior.with_likelihood(shifted).with_prior(joint).given({"a": 0.3})
    truth = stats.norm.logpdf([0.3, 0.1], [0.3, 0.24], [0.1, (0.04 * 0.36 + 0.01) ** 0.5]).sum()
    assert_evidence(fixed, [0.3, 0.1], truth)


@pytest.mark.parametrize("constant", [0.0, 1.5])
def test_a_custom_prior_with_a_funnel_need_not_be_normalised(posterior, constant):
    class Wedge:
        """a is uniform on [0, 1], and b on [-a², a²]."""

        def sample(self, shape=()):
            a = torch.rand(shape)
            return torch.stack([a, a.square() * (2 * torch.rand(shape) - 1)], -1)

        def log_prob(self, value):
            a, b = value.unbind(-1)
            inside = (a > 0) & (a < 1) & (b.abs() < a.square())
            return (constant - (2 * a.square()).log()).where(inside, -math.inf)

    wedge = posterior.with_likelihood(shifted).with_prior(Wedge())
    draws = Wedge().sample((400_000,))
    truth = Normal(draws, 0.1).log_prob(torch.tensor([0.6, 0.0])).sum(1).exp().mean().log()
    assert wedge.log_evidence([0.6, 0.0]) == approx(truth, abs=0.06)


def test_a_factor_counts_as_part_of_the_prior(posterior):
    class Ordered(Factor):
        def log_weight(self, draws):
            return (draws.theta[..., 0] < draws.theta[..., 1]).double().log()

    ordered = posterior.with_factor(Ordered()).with_likelihood(shifted)
    assert_evidence(ordered, [[-0.4, 0.4], [0.0, 0.0]], np.log([1 / 2, 1 / 4]))


def test_missing_values_batches_predictions_and_diagnosis(posterior, shift):
    exact = posterior.with_likelihood(lambda x, theta: shifted(x, theta, 0.03))
    x = torch.tensor([[0.3, NAN], [-0.6, 0.1]])
    draws = exact.sample_batched(2000, x)
    assert_near(draws[:, 0], [0.3, 0], [0.03, 3**-0.5])
    assert_near(draws[:, 1], x[1], 0.03)
    assert_evidence(exact, x, np.nansum(in_box(x, 0.03), 1))
    assert exact.predict(2000, x[0])[:, 1].std() == approx((1 / 3 + 0.01) ** 0.5, rel=0.1)
    theta = shift.prior.sample((20,))
    diagnosis = exact.diagnose(theta, theta + 0.03 * torch.randn(20, 2), num_samples=50, seed=0)
    assert diagnosis.spread.median() == approx(0.03, rel=0.1)


def test_separate_modes_get_their_shares(posterior):
    def log_likelihood(x, theta):
        near = Normal(torch.tensor([[0.2, 0.0], [0.4, 0.0]]), 0.004).log_prob(theta[:, None]).sum(2)
        return (near + torch.tensor([0.2, 0.8]).log()).logsumexp(1)

    exact = posterior.with_likelihood(log_likelihood)
    assert (exact.sample(2000, [0.3, 0.0])[:, 0] > 0.3).float().mean() == approx(0.8, abs=0.05)
    assert_evidence(exact, [0.3, 0.0], -math.log(4))


@pytest.mark.parametrize("stages", [0, 24])
def test_the_stated_error_is_the_true_one(posterior, shift, stages, monkeypatch):
    """With no stages of fitting, the weights collapse, and the draws are tempered and moved."""
    monkeypatch.setattr("ace_sbi.engine.adaptation.MOST_STAGES", stages)
    exact = posterior.with_likelihood(lambda x, theta: shifted(x, theta, 0.003))
    x = shift.x.expand(24 if stages else 6, -1)
    value, error = exact.log_evidence(x, num_samples=500, return_error=True)
    assert 0.25 < ((value + math.log(4)) / error).square().mean().sqrt() < 2.2
    assert error.max() < 0.1


def test_the_learned_evidence_does_not_depend_on_the_strength(posterior, shift):
    x, estimator = torch.tensor([[0.3, -0.5], [1.05, NAN]]), posterior.posterior_estimator
    full = posterior.log_evidence(x, seed=0)
    assert full == approx(np.nansum(in_box(x), 1), abs=0.25)
    weak = copy.deepcopy(estimator)
    weak.record.correction.strengths = [0.0, 0.3]
    for other in ACE().build_posterior(weak), ACE().build_posterior(estimator, corrected=False):
        assert other.log_evidence(x, seed=0) == approx(full, abs=1e-6)


def test_any_number_of_trials_in_any_form(toy):
    exact, x = toy.with_likelihood(TOY.log_likelihood), GaussianToy(3000)([0.2, 0.5])[0]
    grids = [TOY.exact_posterior(part) for part in (x[:4], x)]
    bare = toy.with_likelihood(lambda x, t: Normal(t[:, :1], t[:, 1:]).log_prob(x).sum(1))
    for draws, grid in zip(bare.sample_batched(2000, [x[:4], x]).unbind(1), grids, strict=True):
        assert_near(draws, grid.mean, grid.stddev)
    assert_evidence(exact, pd.Series(x.numpy()), toy_evidence(x))
    assert_evidence(exact, [*x[:4].tolist(), NAN], toy_evidence(x[:4]))


def test_loo_is_the_exact_one(toy):
    x = torch.tensor([0.1, 0.9, NAN, -0.3, 0.4, 0.5, 0.0, 0.6, -0.1])
    data = toy.with_likelihood(TOY.log_likelihood).to_inference_data(x, 2000)
    (seen,) = x.isfinite().nonzero().T
    assert list(data.log_likelihood["entry"]) == seen.tolist()
    truth = [toy_evidence(x) - toy_evidence(x.index_fill(0, i, NAN)) for i in seen]
    result = az.loo(data, pointwise=True)
    terms = result.loo_i if az.__version__.startswith("0.") else result.elpd_i
    assert terms.values == approx(truth, abs=0.1)
    assert data.sample_stats["pareto_k"].max() < 0.7
    assert data.posterior.attrs["likelihood"] == "exact"


def test_trials_keep_their_number_in_the_export(toy):
    data = toy.to_inference_data([[0.1, 0.2], [0.3, 0.1, 0.5]], 40)
    assert list(data.constant_data["num_points"]) == [2, 3]
    assert list(data.log_likelihood["observation"]) == [0, 0, 1, 1, 1]
    for group in data.posterior_predictive, data.prior_predictive:
        assert (group["x"].notnull().sum("entry") == data.constant_data["num_points"]).all()


def test_locations_reach_the_likelihood_and_the_export(train, shift):
    theta, times = shift.prior.sample((25,)), torch.rand(25, 4)
    x = theta[:, :1] + theta[:, 1:] * times + 0.05 * torch.randn(25, 4)

    def log_likelihood(x, theta, locations):
        assert x.dtype == theta.dtype == locations.dtype == torch.float64
        return Normal(theta[:, :1] + theta[:, 1:] * locations, 0.05).log_prob(x)

    exact = train(shift.prior, theta, x, times, epochs=1).with_likelihood(log_likelihood)
    draws = exact.sample_batched(2000, [[0.2, 0.5], [0.1]], locations=[[0, 1], [0]])
    assert_near(draws[:, 0], [0.2, 0.3], [0.05, 0.05 * 2**0.5])
    assert_evidence(exact, [0.2, 0.5], -math.log(4), locations=[0, 1])
    data = exact.to_inference_data([0.2, 0.5], 8, locations=[0, 1])
    assert list(data.constant_data["locations"]) == list(data.log_likelihood["entry"]) == [0, 1]


def test_shares_and_a_discrete_parameter(shares):
    counts, x = torch.tensor([30.0, 10, 20], dtype=torch.float64), [0.5, 0.2, 0.3, 0.6]

    def log_likelihood(x, theta):  # Multinomial raises at a negative share.
        switch = Normal(theta[:, 3], 0.5).log_prob(x[3])
        return Multinomial(60, theta[:, :3]).log_prob(counts) + switch

    with pytest.raises(ValueError, match="has not learned one"):
        shares.log_evidence(x)
    assert "log_likelihood" not in shares.to_inference_data(x, 8)
    exact = shares.with_likelihood(log_likelihood)
    odds = np.array([0.7, 0.3]) * stats.norm.pdf(0.6, [0, 1], 0.5)
    draws = exact.sample(2000, x)
    assert_near(draws[:, :3], Dirichlet(counts + 2).mean, Dirichlet(counts + 2).stddev)
    assert draws[:, 3].mean() == approx(odds[1] / odds.sum(), abs=0.05)
    truth = stats.dirichlet_multinomial.logpmf([30, 10, 20], [2] * 3, 60) + np.log(odds.sum())
    assert_evidence(exact, x, truth)
    even = exact.with_prior({"on": stats.bernoulli(0.5)})
    assert_evidence(even, x, truth + np.log(stats.norm.pdf(0.6, [0, 1], 0.5).mean() / odds.sum()))
    assert_evidence(even.given({"on": 1}), x, truth + np.log(odds[1] / 0.3 / odds.sum()))
    data = exact.to_inference_data(x, 8)
    assert data.log_likelihood["x"].dims == ("chain", "draw")
    assert set(data.log_prior.data_vars) == {"p", "on"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, theta: 1 / 0, r"raised ZeroDivisionError(.|\n)*x of shape \(2,\)"),
        (lambda theta: theta, "raised TypeError"),
        (lambda x, theta: (0.3 - theta[:, 0]).log(), "returned NaN at a = 0.[3-9]"),
        (lambda x, theta: theta[:, 0] * 0 + math.inf, r"returned \+inf"),
        (lambda x, theta: theta.T, r"returned shape \(2, 500\)"),
        (lambda x, theta: theta.sum(), r"returned shape \(\)"),
        (lambda x, theta: None, "returned None"),
        (lambda x, theta: theta[:, 0] - math.inf, "-inf nearly everywhere"),
    ],
)
def test_a_faulty_likelihood_is_named(posterior, shift, function, message):
    with pytest.raises(ValueError, match=message):
        posterior.with_likelihood(function).sample(10, shift.x)


def test_a_sum_over_missing_values_and_a_non_function_are_refused(posterior):
    with pytest.raises(ValueError, match="x has missing values"):
        posterior.with_likelihood(lambda x, t: shifted(x, t).sum(1)).sample(10, [0.3, NAN])
    with pytest.raises(TypeError, match="must be a function"):
        posterior.with_likelihood(torch.zeros(3))


def test_a_function_may_change_its_arguments(posterior, shift):
    exact = posterior.with_likelihood(lambda x, t: -50 * t.sub_(x.add_(0.1)).square_().sum(1))
    assert_near(exact.sample(2000, shift.x), shift.x + 0.1, 0.1)


def test_a_file_cannot_hold_the_function(posterior, shift, tmp_path):
    exact = posterior.with_likelihood(shifted)
    with pytest.raises(ValueError, match="from before `with_likelihood`"):
        exact.save(tmp_path / "file")
    posterior.save(tmp_path / "file")
    draws = exact.sample(10, shift.x, seed=0)
    assert load(tmp_path / "file").with_likelihood(shifted).sample(10, shift.x, seed=0).equal(draws)
    other = copy.deepcopy(exact.posterior_estimator)
    other.load_state_dict(posterior.posterior_estimator.state_dict())
    assert ACE().build_posterior(other).sample(10, shift.x, seed=0).equal(draws)
