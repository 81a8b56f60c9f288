"""The learned likelihood, against models whose likelihood is known."""

import json
import math
from dataclasses import replace

import pytest
import torch
from scipy import stats
from torch.distributions import Bernoulli, Gamma, MultivariateNormal, Normal, Poisson

from ace_sbi._arrays import MASKED
from ace_sbi._random import generator_for
from ace_sbi.likelihood import LearnedLikelihood, learn_likelihood
from ace_sbi.priors import as_marginal
from ace_sbi.variables import Data, Grid, Kind, Latent, Points, Scale, Schema

COVARIANCE = 0.04 * (0.8 ** (torch.arange(4) - torch.arange(4)[:, None]).abs()).double()
SLOPES = torch.tensor([[1.0, 0.0, 1.0, 0.5], [0.0, 1.0, -1.0, 0.0]]).double()


def draw(priors, count):
    return torch.stack([as_marginal(prior).draw(count) for prior in priors], 1)


def learn(priors, data, layout=None, kind=None, max_steps=200):
    layout = layout or Grid(data.x.shape[1:2], (1,), data.x.shape[2])
    columns = data.x.flatten(1) if layout.ordered else data.x.flatten(0, 1)
    columns = columns.where(columns.isfinite(), torch.nan)
    latents = tuple(Latent(str(i), as_marginal(prior)) for i, prior in enumerate(priors))
    schema = Schema(latents, layout, Scale.fit(columns, [kind or Kind()] * columns.shape[1]))
    rows, held = torch.arange(len(data)), len(data) // 10
    return learn_likelihood(schema, data, rows[held:], rows[:held], max_steps=max_steps, seed=0)


def at(likelihood, data, theta):
    """Return the log-likelihood of one observation at each of some parameters."""
    z = likelihood.schema.encode_latents(torch.as_tensor(theta, dtype=torch.float64))
    return likelihood.evaluator(data)(z[None])[0]


def linear_data(count):
    theta = torch.randn(count, 2).double()
    return Data(MultivariateNormal(theta @ SLOPES, COVARIANCE).sample()[..., None], latents=theta)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(1)


@pytest.fixture(scope="module")
def linear():
    torch.manual_seed(0)
    return learn([stats.norm()] * 2, linear_data(2000), max_steps=300)


@pytest.mark.parametrize("seen", [[0, 1, 2, 3], [0, 3], [2], [1, 2]])
def test_correlated_noise_is_learnt_and_hidden_values_are_integrated_out(linear, seen):
    data, hidden = linear_data(2000), torch.ones(4, 1, dtype=torch.bool)
    hidden[seen] = False
    exact = MultivariateNormal((data.latents @ SLOPES)[:, seen], COVARIANCE[seen][:, seen])
    gaps = exact.log_prob(data.x[:, seen, 0]) - linear.log_prob(data.hide(hidden))
    assert abs(gaps.mean()) < 0.04


def test_the_likelihood_extrapolates_and_has_gradients(linear):
    theta = torch.tensor([[6.0, 0.0]], dtype=torch.float64, requires_grad=True)
    x = (theta.detach() + torch.tensor([0.2, 0.0])) @ SLOPES
    (ours,) = torch.autograd.grad(linear.log_prob(Data(x[..., None], latents=theta)).sum(), theta)
    precision = SLOPES @ COVARIANCE.inverse() @ SLOPES.T
    newton_step = torch.linalg.solve(precision, ours[0])
    assert newton_step.tolist() == pytest.approx([0.2, 0.0], abs=0.07)


def test_draws_follow_seen_values_on_both_sides_of_a_gap(linear):
    x = torch.tensor([0.2, math.nan, math.nan, -0.3]).double().expand(4000, 4)[..., None]
    draws = linear.sample(Data(x, latents=torch.zeros(4000, 2).double()), generator_for(0))[..., 0]
    gain = COVARIANCE[1:3, [0, 3]] @ COVARIANCE[[0, 3]][:, [0, 3]].inverse()
    covariance = COVARIANCE[1:3, 1:3] - gain @ COVARIANCE[[0, 3], 1:3]
    assert torch.equal(draws[:, [0, 3]], x[:, [0, 3], 0])
    assert torch.allclose(draws[:, 1:3].mean(0), gain @ x[0, [0, 3], 0], atol=0.03)
    assert torch.allclose(draws[:, 1:3].T.cov(), covariance, atol=0.003)


def test_residuals_are_independent_and_standard_normal(linear):
    scores = linear.residuals(linear_data(4000))[..., 0]
    assert torch.allclose(scores.T @ scores / 4000, torch.eye(4).double(), atol=0.15)


@pytest.mark.parametrize("count", [3, 3000])
def test_the_fast_path_agrees_with_log_prob(linear, count):
    data, z = linear_data(3).hide(torch.eye(3, 4).bool()[..., None]), torch.randn(3, count, 2)
    fast, terms = linear.evaluator(data)(z), linear.evaluator(data, pointwise=True)(z)
    slow = linear.log_prob(replace(data, latents=z[:, -1].double()))
    assert torch.allclose(fast[:, -1], slow, rtol=1e-4)
    assert torch.allclose(terms.sum(-1), fast, rtol=1e-4, atol=1e-3)


def test_a_series_shares_one_law_over_its_points():
    def series(count):
        theta, x = draw(priors, count), torch.randn(count, 600).double()
        for t in range(1, 600):
            x[:, t] += theta[:, 0] * x[:, t - 1]
        return Data(x[..., None], latents=theta)

    priors = [stats.uniform(-0.8, 1.6)]
    likelihood, data = learn(priors, series(300)), series(20)
    steps = data.x[..., 0] - data.latents * data.x[..., 0].roll(1, 1).index_fill(
        1, torch.tensor(0), 0
    )
    gaps = Normal(0, 1).log_prob(steps).sum(1) - likelihood.log_prob(data)
    assert abs(gaps.mean()) / 600 < 0.005
    draws = likelihood.sample(data.hide(), generator_for(0))[..., 0]
    slopes = (draws[:, 1:] * draws[:, :-1]).sum(1) / draws.square().sum(1)
    assert torch.allclose(slopes, data.latents[:, 0], atol=0.2)


def test_locations_enter_the_law_of_any_number_of_trials():
    def trials(count, length):
        theta, contrast = draw(priors, count), torch.randint(-2, 3, (count, length, 1)).double() / 2
        law = Bernoulli(logits=theta[:, :1, None] + 2 * theta[:, 1:, None] * contrast)
        data = Data(law.sample(), contrast, theta)
        return data, law.log_prob(data.x).sum((1, 2))

    priors, layout = [stats.norm()] * 2, Points(((-1, 1),), independent=True)
    likelihood = learn(priors, trials(2000, 30)[0], layout, Kind.levels([0, 1]))
    data, exact = trials(200, 100)
    assert abs((exact - likelihood.log_prob(data)).mean()) / 100 < 0.005
    at_zero = Data((torch.arange(30) % 2).double().view(1, 30, 1), torch.zeros(1, 30, 1).double())
    assert at(likelihood, at_zero, [[0, -1], [0, 0], [0, 1]]).std() < 0.3


def test_counts_have_masses_that_sum_to_one_over_seven_decades():
    priors = [stats.loguniform(0.01, 1e5)]
    theta = draw(priors, 2000)
    x = Poisson(theta[..., None].expand(-1, 3, 1)).sample()
    layout, kind = Points(independent=True), Kind.lattice(0, float(x.max()))
    likelihood = learn(priors, Data(x, latents=theta), layout, kind, max_steps=400)
    for rate, most in ((0.1, 30), (3.0, 60), (20_000.0, 40_000)):
        counts = torch.arange(most).double()
        data = Data(counts.view(-1, 1, 1), latents=torch.full((most, 1), rate).double())
        masses, exact = likelihood.log_prob(data).exp(), Poisson(rate).log_prob(counts).exp()
        assert masses.sum() == pytest.approx(1, abs=0.01)
        assert (masses - exact).abs().sum() / 2 < 0.2
    draws = likelihood.sample(Data(x, latents=theta).hide(), generator_for(0))
    assert torch.equal(draws, draws.round().abs())
    assert likelihood.log_prob(Data(x[:1] + 0.5, latents=theta[:1])) == -math.inf


def test_exponential_data_are_never_negative():
    priors = [stats.uniform(1, 1)]
    theta = draw(priors, 1000)
    data = Data(-theta[..., None] * torch.rand(1000, 1, 1).log(), latents=theta)
    draws = learn(priors, data, max_steps=100).sample(data.hide().repeated(20), generator_for(0))
    assert draws.min() >= 0
    assert draws.mean() == pytest.approx(1.5, abs=0.25)


def test_a_delay_stays_below_the_fastest_trial():
    priors, gamma = [stats.uniform(0.1, 0.8), stats.uniform(0.1, 0.5)], Gamma(3.0, 1.0)
    theta = draw(priors, 1000)
    x = theta[:, :1, None] + theta[:, 1:, None] * gamma.sample((1000, 100, 1))
    likelihood = learn(priors, Data(x, latents=theta), Points(independent=True), max_steps=150)
    observed = 0.5 + 0.3 * gamma.sample((1, 100, 1)).double()
    observed[0, 0] = 0.4
    grid = torch.cartesian_prod(torch.linspace(0.11, 0.89, 79), torch.linspace(0.11, 0.59, 49))
    assert at(likelihood, Data(observed), grid).softmax(0)[grid[:, 0] > 0.405].sum() < 0.05
    draws = likelihood.sample(Data(x, latents=theta).hide(), generator_for(0))
    assert (draws[..., 0] < theta[:, :1] - 0.02).float().mean() < 1e-4


def test_a_mixture_learns_a_scale_that_the_entries_share():
    def simulate(count):
        theta, scale = torch.randn(count, 1).double(), 0.1 ** torch.randint(2, (count, 1)).double()
        return Data((theta + scale * torch.randn(count, 2))[..., None], latents=theta)

    likelihood, data = learn([stats.norm()], simulate(2000)), simulate(2000)
    both = torch.stack([Normal(data.latents, s).log_prob(data.x[..., 0]) for s in (1.0, 0.1)])
    whole, second = both.sum(2).logsumexp(0), both[..., 1].logsumexp(0)
    hidden = data.hide(torch.tensor([[True], [False]]))
    assert abs((whole - math.log(2) - likelihood.log_prob(data)).mean()) < 0.1
    assert abs((second - math.log(2) - likelihood.log_prob(hidden)).mean()) < 0.1


@pytest.fixture(scope="module")
def faulty():
    """Runs fail below 0.2. Entry 1 is missing above 0.8, and entry 2 at random."""
    torch.manual_seed(0)
    priors = [stats.uniform(), stats.bernoulli(0.5)]
    theta = draw(priors, 2000)
    x = theta[:, 1:] + 0.5 * torch.randn(2000, 3)
    x[theta[:, 0] > 0.8, 1] = x[torch.rand(2000) < 0.3, 2] = math.nan
    x[theta[:, 0] < 0.2] = math.inf
    return learn(priors, Data(x[..., None], latents=theta), max_steps=150)


def test_failures_and_gaps_are_data_where_they_depend_on_the_parameters(faulty):
    def posterior(*x):
        theta = torch.stack([torch.linspace(0.005, 0.995, 100), torch.ones(100)], 1)
        data = Data(torch.tensor(x, dtype=torch.float64).view(1, 3, 1))
        return at(faulty, data, theta).softmax(0).view(5, 20).sum(1).tolist()

    assert faulty.gap_columns == [1]
    assert posterior(1, math.nan, 1)[4] > 0.95
    assert posterior(1, 1, math.nan) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3, 0], abs=0.04)
    assert posterior(1, MASKED, 1) == pytest.approx([0, 1 / 4, 1 / 4, 1 / 4, 1 / 4], abs=0.04)


def test_a_discrete_parameter_enters_the_law(faulty):
    data = Data(torch.ones(1, 3, 1).double())
    assert at(faulty, data, [[0.5, 0], [0.5, 1]]).diff() == pytest.approx(6, abs=1.2)


def test_a_packed_likelihood_gives_the_same_answers(faulty):
    description, tensors = faulty.pack()
    copy = LearnedLikelihood.unpack(faulty.schema, json.loads(json.dumps(description)), tensors)
    data, theta = Data(torch.tensor([[[1.0], [math.nan], [0.5]]]).double()), [[0.1, 0], [0.9, 1]]
    assert torch.equal(at(copy, data, theta), at(faulty, data, theta))


def test_a_field_has_no_likelihood():
    latents, x = (Latent("a", as_marginal(stats.norm())),), torch.randn(100, 4, 4, 1).double()
    schema = Schema(latents, Grid((4, 4), (1, 1)), Scale.fit(x.view(-1, 1)))
    rows = torch.arange(100)
    assert learn_likelihood(schema, Data(x, latents=x[:, 0, 0]), rows[10:], rows[:10]) is None
