"""Hierarchies, against posteriors on a grid."""

import warnings
from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch import distributions as td

from ace_sbi import ACE
from ace_sbi.inference.estimator import ACEEstimator
from ace_sbi.inference.hierarchy.laws import CutDensity
from tests.tolerance import approx

HYPERPRIOR = {"mu": stats.norm(0, 1), "tau": stats.halfnorm(0, 0.5)}
CELLS = torch.linspace(-1, 1, 1001, dtype=torch.float64).unfold(0, 2, 1).mean(1)


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    """Stop once the chains have mixed, and fail on any warning that a test does not expect."""
    monkeypatch.setattr("ace_sbi.inference.hierarchy.sampling.CHEAP", 0)
    monkeypatch.setattr("ace_sbi.inference.hierarchy.chains.MOST_CHAINS", 32)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def normal(mu, tau):
    return {"a": td.Normal(mu, tau)}


def shifted(mean, deviation, count=12):
    """Return `Shift`'s data for groups whose `a` has just this mean and deviation."""
    levels = (torch.arange(count) + 0.5) / count
    a = mean + (deviation**2 + 0.1**2) ** 0.5 * torch.special.ndtri(levels)
    return torch.stack([a, torch.linspace(-0.3, -0.1, count)], 1)


def grid(*ranges, side=80):
    axes = (torch.linspace(*ends, side, dtype=torch.float64) for ends in ranges)
    return torch.cartesian_prod(*axes).T


def exact(x, family, *ranges):
    """Return mu and tau on a grid, and their log posterior under a SciPy family cut to [-1, 1]."""
    mu, tau = grid(*ranges)
    cut = torch.tensor(family(mu[:, None].numpy(), tau[:, None].numpy()).logpdf(CELLS)).softmax(1)
    evidence = cut @ td.Normal(x[:, 0].double(), 0.1).log_prob(CELLS[:, None]).exp()
    return mu, tau, evidence.log().sum(1) - mu**2 / 2 - 2 * tau**2


def assert_follows(draws, values, log_weights, error=0.3, spread=1.25):
    weights = log_weights.softmax(0)
    mean = weights @ values
    deviation = (weights @ (values - mean).square()).sqrt()
    assert abs(draws.mean() - mean) < error * deviation
    assert 1 / spread < draws.std() / deviation < spread


def with_record(posterior, **changes):
    estimator = posterior.posterior_estimator
    return ACE().build_posterior(ACEEstimator(estimator.net, replace(estimator.record, **changes)))


def test_hyperparameters_groups_and_a_new_group(posterior):
    x = shifted(0.2, 0.1)
    model = posterior.hierarchical(x, HYPERPRIOR, normal)
    draws, new = model.sample((2000,), seed=0), model.sample_new_group((2000,), seed=0)
    assert {k: v.shape for k, v in draws.items()} == {
        **dict.fromkeys(["mu", "tau"], (2000,)),
        **dict.fromkeys("ab", (2000, 12)),
    }
    mu, tau, log_weights = exact(x, stats.norm, (-0.1, 0.5), (0.003, 0.4))
    assert_follows(draws["mu"], mu, log_weights)
    assert_follows(draws["tau"], tau, log_weights)
    shrunk = mu + (x[0, 0] - mu) * tau**2 / (tau**2 + 0.01)
    assert draws["a"][:, 0].mean() == approx(log_weights.softmax(0) @ shrunk, abs=0.02)
    torch.testing.assert_close(draws["b"].mean(0), x[:, 1], atol=0.025, rtol=0)

    assert all(values.shape == (2000,) for values in new.values())
    assert stats.kstest((new["a"] - new["mu"]) / new["tau"], "norm").pvalue > 1e-4
    assert stats.kstest(new["b"], stats.uniform(-1, 2).cdf).pvalue > 1e-4


def test_a_population_far_narrower_than_one_posterior(posterior):
    x = shifted(0.2, 0.0)
    hyperprior = {"mu": stats.norm(0, 1), "tau": stats.loguniform(1e-6, 1e-3)}
    draws = posterior.hierarchical(x, hyperprior, normal).sample((1000,))
    assert draws["mu"].mean() == approx(0.2, abs=0.012)
    assert draws["mu"].std() == approx(0.1 / 12**0.5, rel=0.15)
    assert stats.kstest(draws["tau"], hyperprior["tau"].cdf).statistic < 0.1
    noise = (draws["a"] - draws["mu"][:, None]) / draws["tau"][:, None]
    assert noise.std() == approx(1, abs=0.05)


def test_a_population_is_normalised_within_the_training_prior(posterior):
    x = shifted(0.75, 0.1)
    model = posterior.hierarchical(x, {"mu": stats.norm(0, 1)}, lambda mu: normal(mu, 0.3))
    with pytest.warns(UserWarning, match="population of 'a' leaves the training prior"):
        draws = model.sample_new_group((1000,))
    mu, _, log_weights = exact(x, stats.norm, (0.3, 2), (0.3, 0.3))
    assert_follows(draws["mu"], mu, log_weights)
    assert draws["mu"].mean() > 0.9  # Without the normaliser it would be 0.75.
    assert draws["a"].max() < 1


class Bare(td.Distribution):
    """A Laplace distribution that offers nothing but its density."""

    def __init__(self, loc, scale):
        self.log_prob = td.Laplace(loc, scale).log_prob
        super().__init__(loc.shape, validate_args=False)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda m, s: td.StudentT(1.5, m, s), lambda m, s: stats.t(1.5, m, s)),
        (lambda m, s: td.StudentT(4.0, m, s), lambda m, s: stats.t(4, m, s)),
        (lambda m, s: td.Gamma(m / s, 1 / s), lambda m, s: stats.gamma(m / s, scale=s)),
        (lambda m, s: td.Beta(m / s, m), lambda m, s: stats.beta(m / s, m)),
        (lambda m, s: td.LogNormal(m.log(), s), lambda m, s: stats.lognorm(s, scale=m)),
        (lambda m, s: td.Uniform(m - s, m + s), lambda m, s: stats.uniform(m - s, 2 * s)),
        (Bare, stats.laplace),
    ],
)
def test_any_distribution_has_its_true_mass(posterior, ours, theirs):
    loc, scale = torch.tensor([[0.7, 0.9, 0.999, 0.8], [0.5, 0.1, 0.002, 2.0]]).double()[..., None]
    latent = posterior.posterior_estimator.net.schema.latents[0]
    law, family = CutDensity(latent, ours(loc, scale), None), theirs(loc.numpy(), scale.numpy())
    np.testing.assert_allclose(law.mass.expand(4, 1), family.cdf(1) - family.cdf(-1), rtol=3e-3)


def test_a_population_with_no_quantile_function(posterior):
    x, shape = shifted(0.4, 0.1), 8.0
    hyperprior = {"mu": stats.truncnorm(0, 1)}
    model = posterior.hierarchical(x, hyperprior, lambda mu: {"a": td.Gamma(shape, shape / mu)})
    draws = model.sample_new_group((1000,))
    mu, _, log_weights = exact(x, lambda m, _: stats.gamma(8, scale=m / 8), (0.2, 0.8), (0, 0))
    assert_follows(draws["mu"], mu, log_weights)
    assert stats.kstest(draws["a"] / draws["mu"] * shape, stats.gamma(shape).cdf).pvalue > 1e-4


def test_covariates_and_a_shared_parameter(posterior):
    age, x = torch.linspace(20, 70, 12), shifted(0.0, 0.2)
    design = torch.stack([torch.ones(12), age])
    model = posterior.hierarchical(
        x,
        hyperprior={"beta": stats.norm([0, 0], 10)},
        population=lambda beta: {"a": td.Normal(beta[:, 0] @ design, 0.05)},
        shared=["b"],
    )
    draws = model.sample((1000,))
    covariance = (design @ design.T / (0.05**2 + 0.1**2)).double().inverse()
    mean = torch.linalg.lstsq(design.T, x[:, :1]).solution[:, 0]
    assert ((draws["beta"].mean(0) - mean).abs() < 0.35 * covariance.diag().sqrt()).all()
    torch.testing.assert_close(draws["beta"].T.cov().double(), covariance, rtol=0.3, atol=0)
    assert draws["b"].shape == (1000,)
    assert draws["b"].mean() == approx(-0.2, abs=0.012)
    assert draws["b"].std() == approx(0.1 / 12**0.5, rel=0.15)

    with pytest.raises(ValueError, match="covariates, which a new group lacks"):
        model.sample_new_group((10,))
    new = model.sample_new_group(500, population=lambda beta: normal(beta @ design[:, 0], 0.05))
    assert new["a"].mean() == approx(mean @ design[:, 0], abs=0.025)


def test_default_populations_are_in_the_users_units(posterior):
    draws = posterior.hierarchical(shifted(0.2, 0.2, 40)).sample((500,))
    assert list(draws) == ["a_median", "a_spread", "b_median", "b_spread", "a", "b"]
    assert draws["a_median"].mean() == approx(0.2, abs=0.03)
    assert draws["a_spread"].mean() == approx(0.2, abs=0.03)
    assert draws["b_spread"].mean() < 0.04


def test_a_new_prior_and_given_values_hold_for_the_rest(posterior):
    x, informed = shifted(0.2, 0.1, 4), posterior.with_prior({"b": stats.norm(0, 0.1)})
    draws = informed.hierarchical(x, population=lambda: normal(0.0, 0.1)).sample((1000,))
    for i, name in enumerate("ab"):
        torch.testing.assert_close(draws[name].mean(0), x[:, i] / 2, atol=0.02, rtol=0)
    fixed = posterior.given({"b": 0.25}).hierarchical(x, shared="a").sample((500,))
    assert (fixed["b"] == 0.25).all()
    assert fixed["a"].mean() == approx(0.2, abs=0.02)


def test_a_seed_repeats_and_labels_reach_arviz(posterior, tmp_path):
    x = pd.DataFrame(shifted(0.2, 0.1, 4).numpy(), index=["d", "b", "a", "c"])
    model, state = posterior.hierarchical(x, HYPERPRIOR, normal, shared="b"), torch.get_rng_state()
    draws, data = model.sample((2, 200), seed=1), model.to_inference_data(400, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert draws["a"].shape == (2, 200, 4)
    np.testing.assert_array_equal(np.sort(data.posterior["mu"], None), np.sort(draws["mu"], None))
    assert data.posterior["a"].dims == ("chain", "draw", "group_id")
    assert data.posterior["b"].dims == data.posterior["tau"].dims == ("chain", "draw")
    np.testing.assert_array_equal(data.observed_data["x"].sel(group_id="a"), x.loc["a"])
    assert list(az.summary(data).index) == ["mu", "tau", "a[d]", "a[b]", "a[a]", "a[c]", "b"]
    data.to_netcdf(tmp_path / "groups.nc")
    with pytest.raises(ValueError, match="Save the posterior that it came from"):
        model.save(tmp_path / "model.safetensors")


def test_errors_that_add_up_are_reported(posterior):
    x, pooled = shifted(0.2, 0.0, 40), {"population": dict, "shared": "a"}
    with pytest.warns(UserWarning, match="errors of 40 groups add up.*'a'"):
        with_record(posterior, count=100).hierarchical(x, **pooled).sample(10)
    # To the held-out simulations, this likelihood is half a deviation off centre.
    held_out = posterior.posterior_estimator.record.held_out
    biased = with_record(posterior, held_out=replace(held_out, x=held_out.x + 0.05))
    with pytest.warns(UserWarning, match="errors of 40 groups add up.*'a'"):
        biased.hierarchical(x, **pooled).sample(10)


def test_chains_in_different_modes_are_reported(posterior, monkeypatch):
    monkeypatch.setattr("ace_sbi.inference.hierarchy.sampling.MOST_COST", 0)
    monkeypatch.setattr("ace_sbi.inference.hierarchy.sampling.MOST_EXTENSION", 0)
    mirrored = posterior.with_likelihood(lambda x, t: -((t[:, 0].abs() - 0.5) / 0.01).square())
    model = mirrored.hierarchical(torch.zeros(2, 2), population=dict, shared="a")
    with pytest.warns(UserWarning, match="has not mixed for 'a'"):
        model.sample(100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hyperprior": HYPERPRIOR}, "Pass `population=` too"),
        ({"population": normal}, r"hyperparameter \(none\) by name"),
        ({"population": {"a": td.Normal(0, 1)}}, "must be a function"),
        ({"hyperprior": [stats.norm()], "population": normal}, "must be a dict"),
        ({"hyperprior": {"a": stats.norm()}, "population": normal}, "names both"),
        ({"hyperprior": dict.fromkeys(HYPERPRIOR, stats.norm()), "population": normal}, "negative"),
        ({"hyperprior": HYPERPRIOR, "population": normal, "shared": ["a"]}, "'a' is shared"),
        ({"hyperprior": {"w": stats.norm([0] * 61)}, "population": normal}, "the most is 60"),
        ({"population": lambda: {"c": td.Normal(0, 1)}}, "no parameter 'c'"),
        ({"population": lambda: {"a": stats.norm()}}, "must be a torch distribution"),
        ({"population": lambda: td.Normal(0, 1)}, "must return a dict"),
        ({"population": lambda: normal(torch.zeros(5), 1)}, r"broadcasts to \(S, G\)"),
        ({"population": lambda: normal(50.0, 1)}, "No parameters were found"),
        ({"shared": ["c"]}, "no parameter 'c'"),
        ({"by": "subject"}, "one DataFrame of trials"),
    ],
)
def test_bad_input_is_named(posterior, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        posterior.hierarchical(shifted(0.2, 0.1, 4), **arguments).sample(1)


def test_too_many_draws_are_refused(posterior):
    with pytest.raises(ValueError, match="too many for one call"):
        posterior.hierarchical(shifted(0.2, 0.1)).sample(10**9)


def test_discrete_parameters_and_mirrored_modes(train):
    def simulate(theta):
        return torch.stack([theta[:, 0].abs(), theta[:, 1]], 1) + noise * torch.randn(len(theta), 2)

    def log_likelihood(x, theta):
        return td.Normal(torch.stack([theta[:, 0].abs(), theta[:, 1]], 1), noise).log_prob(x).sum(1)

    noise, prior = torch.tensor([0.05, 0.5]), {"a": td.Normal(0.0, 1.0), "on": td.Bernoulli(0.3)}
    theta = torch.stack([each.sample((600,)) for each in prior.values()], 1)
    posterior = train(prior, theta, simulate(theta), epochs=20).with_likelihood(log_likelihood)
    x = torch.tensor([[0.5, 0.1], [0.8, 0.6], [0.3, 1.1]])
    odds = (4 * x[:, 1] - 2).exp().double()

    draws = posterior.hierarchical(x, population=lambda: normal(0.3, 0.7)).sample((2000,))
    positive = (2 * 0.3 * x[:, 0] / 0.7**2).sigmoid()
    torch.testing.assert_close((draws["a"] > 0).float().mean(0), positive, atol=0.07, rtol=0)
    np.testing.assert_allclose(draws["on"].mean(0), 0.3 * odds / (0.3 * odds + 0.7), atol=0.06)

    model = posterior.hierarchical(x, {"p": stats.uniform()}, lambda p: {"on": td.Bernoulli(p)})
    p, new = torch.linspace(0, 1, 200).double(), model.sample_new_group((2000,))
    assert_follows(new["p"], p, (p[:, None] * odds + 1 - p[:, None]).log().sum(1), 0.2, 1.15)
    assert new["on"].mean() == approx(new["p"].mean(), abs=0.05)
    with pytest.raises(ValueError, match="Only continuous parameters"):
        posterior.hierarchical(x, shared="on")


class Triangle(td.Distribution):
    """The uniform distribution on 0 < low < high < 1."""

    support = td.constraints.independent(td.constraints.unit_interval, 1)

    def __init__(self):
        super().__init__(event_shape=torch.Size([2]), validate_args=False)

    def sample(self, sample_shape=()):
        return torch.rand(*sample_shape, 2).sort().values

    def log_prob(self, value):
        return (2.0 * (value[..., 0] < value[..., 1])).log()


def test_a_population_is_normalised_within_walls(train):
    """With a flat likelihood, the hyperparameter keeps its prior only if the mass is right."""
    theta, hyperprior = Triangle().sample((400,)), {"mu": stats.uniform(0.4, 0.2)}
    posterior = train(Triangle(), theta, torch.randn(400, 1), epochs=2, parameter_names=["a", "b"])
    flat, x = posterior.with_likelihood(lambda x, t: torch.zeros(len(t))), torch.zeros(3, 1)
    model = flat.hierarchical(
        x, hyperprior, lambda mu: normal(mu, 0.1) | {"b": td.Normal(0.5, 0.1)}
    )
    new = model.sample_new_group((1000,))
    assert stats.kstest(new["mu"], hyperprior["mu"].cdf).statistic < 0.13  # Else 0.29.
    assert (new["a"] < new["b"]).all()
    with pytest.raises(ValueError, match="The prior ties 'a', 'b'"):
        flat.hierarchical(x, shared="a")


@pytest.fixture(scope="module")
def trials(train):
    """A posterior for 2 to 8 trials, whose `y` is w[0] + w[1] × dose, and whose `z` is noise."""
    torch.manual_seed(0)
    prior, rng = {"w": td.Normal(torch.zeros(2), 1.0)}, np.random.default_rng(0)
    theta, doses = prior["w"].sample((400,)), [rng.random(2 + i % 7) for i in range(400)]
    x = [
        pd.DataFrame({"y": w[0] + w[1] * d + rng.normal(0, 0.5, len(d)), "z": rng.random(len(d))})
        for w, d in zip(theta.numpy(), doses, strict=True)
    ]
    return train(prior, theta, x, locations=doses, epochs=5, exchangeable=True)


@pytest.fixture
def table():
    rows = pd.DataFrame({"subject": ["b"] * 3 + ["c"] * 20 + ["a"] * 7, "note": "text"})
    rows = rows.assign(dose=np.linspace(0.1, 0.9, 30), z=0.5, y=0.5 + 0.7 * np.sin(np.arange(30)))
    return rows.sample(frac=1, random_state=0)


def test_a_long_table_is_read_like_lists(trials, table):
    parts = [part for _, part in table.groupby("subject")]
    expected = trials.hierarchical(
        [part[["y", "z"]].to_numpy() for part in parts], locations=[part["dose"] for part in parts]
    )
    for x, locations in (
        (table, "dose"),
        (table, table["dose"].to_numpy()),
        (table.set_index("subject"), ["dose"]),
    ):
        model = trials.hierarchical(x, locations=locations, by="subject")
        assert list(model.groups) == ["a", "b", "c"]
        for name, values in model._data.tensors.items():
            torch.testing.assert_close(values, expected._data.tensors[name], equal_nan=True)
    for x, options, message in (
        (table, {"by": "person", "locations": "dose"}, "`by` names 'person'"),
        (table, {"by": "subject"}, "Name their column"),
        (table.drop(columns="y"), {"by": "subject", "locations": "dose"}, "lacks 'y'"),
        (table.replace("a", None), {"by": "subject", "locations": "dose"}, "7 of the 30 rows"),
    ):
        with pytest.raises(ValueError, match=message):
            trials.hierarchical(x, **options)


def test_unequal_groups_with_a_vector_of_parameters(trials, table):
    def log_likelihood(x, theta, locations):
        return td.Normal(theta[:, :1] + theta[:, 1:] * locations, 0.5).log_prob(x[:, 0])

    def population(mu):
        return {"w": td.Normal(mu, 0.2)}

    options = {"population": population, "locations": "dose", "by": "subject"}
    hyperprior = {"mu": stats.norm([0, 0], 1)}
    model = trials.with_likelihood(log_likelihood).hierarchical(table, hyperprior, **options)
    data = model.to_inference_data(2000, predictive=True)
    mu = data.posterior["mu"].values.reshape(2000, 2)
    precision, pull = np.eye(2), np.zeros(2)
    for _, part in table.groupby("subject"):
        design = np.column_stack([np.ones(len(part)), part["dose"]])
        weights = design.T @ np.linalg.inv(0.04 * design @ design.T + 0.25 * np.eye(len(part)))
        precision, pull = precision + weights @ design, pull + weights @ part["y"].to_numpy()
    assert data.posterior["w"].dims == ("chain", "draw", "group_id", "w_dim_0")
    np.testing.assert_allclose(mu.mean(0), np.linalg.solve(precision, pull), atol=0.08)
    np.testing.assert_allclose(np.cov(mu.T), np.linalg.inv(precision), rtol=0.25)
    assert az.loo(data, pointwise=True).pareto_k.size == len(table)
    predicted = data.posterior_predictive["x"].isel(chain=0, draw=0)
    np.testing.assert_array_equal(predicted.isnull(), data.observed_data["x"].isnull())
