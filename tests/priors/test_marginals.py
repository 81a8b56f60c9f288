import copy
import json
import math
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as td

from ace_sbi.priors import Histogram, as_marginal, marginal_from_json
from ace_sbi.priors.convert import as_blocks
from ace_sbi.priors.marginals import fitted_marginal


def t(*values):
    return torch.tensor(values, dtype=torch.float64)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def numpy_state():
    return pickle.dumps(stats.norm.random_state)


class Triangle:
    """A NumPy prior that declares no bounds."""

    def sample(self, shape):
        return stats.triang(0.25, 1, 2).rvs((*shape, 1))

    def log_prob(self, value):
        return stats.triang(0.25, 1, 2).logpdf(value[:, 0])


class Ramp(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * x

    def _cdf(self, x):
        return x * x


def mixture(components):
    return td.MixtureSameFamily(td.Categorical(torch.tensor([0.25, 0.75])), components)


LOG_UNIFORM = td.TransformedDistribution(td.Uniform(-3.0, 2.0), td.ExpTransform())
BARS = np.array([1.0, 0.0, 3.0, 2.0]), np.array([0.0, 1.0, 2.0, 2.5, 5.0])

# Each case: what the user passes, the same distribution in SciPy, and the tolerance.
CONTINUOUS = {
    "uniform": (td.Independent(td.Uniform(t(-1), t(3)), 1), stats.uniform(-1, 4), 1e-7),
    "normal": (td.Normal(1.0, 2.0), stats.norm(1, 2), 1e-9),
    "lognormal": (td.LogNormal(t(1), t(0.5)), stats.lognorm(0.5, scale=math.e), 1e-9),
    "shifted": (stats.lognorm(0.5, 2, scale=3), stats.lognorm(0.5, 2, 3), 1e-9),
    "gamma": (td.Gamma(0.5, 2.0), stats.gamma(0.5, scale=0.5), 1e-8),
    "beta": (td.Beta(2.0, 5.0), stats.beta(2, 5), 1e-8),
    "student": (td.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2), 1e-6),
    "truncated": (stats.truncnorm(-np.inf, 1), stats.truncnorm(-np.inf, 1), 1e-6),
    "Normal": (stats.Normal(mu=1, sigma=2), stats.norm(1, 2), 1e-9),
    "Uniform": (stats.Uniform(a=-1, b=3), stats.uniform(-1, 4), 1e-7),
    "truncate": (stats.truncate(stats.Normal(), ub=1), stats.truncnorm(-np.inf, 1), 1e-3),
    "bars": (Histogram(BARS[1], BARS[0]), stats.rv_histogram(BARS, density=False), 1e-7),
    "scipy bars": (stats.rv_histogram(BARS, density=False),) * 2 + (1e-3,),
    "log-uniform": (LOG_UNIFORM, stats.loguniform(math.exp(-3), math.exp(2)), 1e-3),
    "mixture": (mixture(td.Normal(torch.ones(2), 2.0)), stats.norm(1, 2), 1e-3),
    "heavy": (mixture(td.Cauchy(torch.ones(2), 2.0)), stats.cauchy(1, 2), 1e-3),
    "pole": (mixture(td.Gamma(torch.ones(2) / 2, 1.0)), stats.gamma(0.5), 1e-3),
    "custom": (Triangle(), stats.triang(0.25, 1, 2), 1e-3),
    "scipy custom": (Ramp(a=0, b=1), stats.beta(2, 1), 1e-3),
}


@pytest.fixture(scope="module", params=CONTINUOUS)
def case(request):
    given, truth, tolerance = CONTINUOUS[request.param]
    return as_marginal(given), truth, tolerance


def test_values_are_scipys_far_into_both_tails(case):
    marginal, truth, tolerance = case
    assert (marginal.low, marginal.high) == pytest.approx(truth.support())
    assert marginal.classes is None
    z = np.linspace(
        -5.4 if marginal.low > -np.inf else -7.9, 5.4 if marginal.high < np.inf else 7.9
    )
    x = torch.tensor(np.where(z < 0, truth.ppf(stats.norm.cdf(z)), truth.isf(stats.norm.sf(z))))
    np.testing.assert_allclose(marginal.to_normal(x), z, atol=tolerance)
    np.testing.assert_allclose(marginal.log_prob(x), truth.logpdf(x), atol=tolerance)
    np.testing.assert_allclose(marginal.cdf(x), truth.cdf(x), atol=tolerance)
    np.testing.assert_allclose(marginal.to_normal(marginal.from_normal(t(*z))), z, atol=1e-6)


def test_bounds_hold(case):
    marginal, *_ = case
    x = marginal.from_normal(t(-40, -9, 9, 40))
    assert ((x >= marginal.low) & (x <= marginal.high) & x.isfinite()).all()
    outside = t(marginal.low - 1, marginal.high + 1, math.nan, math.inf)
    assert (marginal.log_prob(outside) == -math.inf).all()
    bounds = t(marginal.low, marginal.high)
    bounds = bounds[bounds.isfinite()].requires_grad_()
    z = marginal.to_normal(bounds)
    np.testing.assert_allclose(z.detach().abs(), 5.5, atol=1e-6)
    assert torch.autograd.grad(z.sum(), bounds)[0].isfinite().all()
    assert (marginal.log_prob(bounds) < math.inf).all()


def assert_consistent(marginal):
    """The slope of `to_normal` is the density over φ(z), and `log_prob` has its own slope."""
    x = marginal.from_normal(t(-2.1, -0.3, 0.4, 1.7).reshape(2, 2)).requires_grad_()
    z = marginal.to_normal(x)
    (slope,) = torch.autograd.grad(z.sum(), x)
    density = slope * td.Normal(0.0, 1.0).log_prob(z).exp()
    torch.testing.assert_close(density, marginal.log_prob(x).exp())
    torch.autograd.gradcheck(marginal.to_normal, x, eps=1e-8, rtol=1e-3)
    torch.autograd.gradcheck(lambda x: marginal.log_prob(x) + x, x, eps=1e-8, rtol=1e-2)


def assert_storable(marginal):
    stored = marginal_from_json(json.loads(json.dumps(marginal.to_json(), allow_nan=False)))
    x = marginal.draw(50, seeded())
    for other in stored, pickle.loads(pickle.dumps(marginal)), copy.deepcopy(marginal):
        assert torch.equal(other.draw(50, seeded()), x)
        assert torch.equal(other.log_prob(x), marginal.log_prob(x))
        assert (other.low, other.high) == (marginal.low, marginal.high)


def test_gradients_and_storage(case):
    assert_consistent(case[0])
    assert_storable(case[0])


@pytest.mark.parametrize(
    "given",
    [
        td.Cauchy(t(1), t(2)),
        td.Chi2(t(3)),
        td.Exponential(t(3)),
        td.FisherSnedecor(t(3), t(7)),
        td.Gumbel(t(1), t(2)),
        td.HalfCauchy(t(2)),
        td.HalfNormal(t(2)),
        td.InverseGamma(t(3), t(2)),
        td.Kumaraswamy(t(2), t(3)),
        td.Laplace(t(1), t(2)),
        td.Pareto(t(2), t(3)),
        td.VonMises(t(3), t(2)),
        td.Weibull(t(2), t(3)),
        td.Bernoulli(logits=t(0.3)),
        td.Binomial(12, t(0.3)),
        td.Binomial(5000, t(0.5)),
        td.Categorical(t(0.2, 0.0, 0.8)),
        td.Geometric(t(0.3)),
        td.NegativeBinomial(t(4), t(0.3)),
        td.Poisson(t(3)),
        mixture(td.Poisson(torch.tensor([1.0, 20.0]))),
        mixture(td.Uniform(torch.tensor([0.0, 2.0]), torch.tensor([1.0, 5.0]), False)),
    ],
    ids=lambda given: type(given).__name__,
)
def test_torch_families_keep_their_density(given):
    marginal = as_marginal(given)
    x = marginal.draw(200, seeded())
    given._validate_args = False
    np.testing.assert_allclose(marginal.log_prob(x), given.log_prob(x), atol=5e-4)
    assert_storable(marginal)


def test_discrete_classes():
    die = as_marginal(stats.randint(1, 7))
    assert die.classes.tolist() == [1, 2, 3, 4, 5, 6]
    assert die.log_prob(t(0, 1.5, 7, math.nan)).isneginf().all()
    np.testing.assert_allclose(die.cdf(t(0, 1, 2.5, 6)), [0, 1 / 6, 2 / 6, 1])
    listed = as_marginal(stats.rv_discrete(values=([0.7, 0.1], [0.25, 0.75])))
    np.testing.assert_allclose(listed.log_prob(torch.tensor([0.1, 0.7])).exp(), [0.75, 0.25])
    assert (listed.draw(10_000, seeded()) == 0.1).double().mean() == pytest.approx(0.75, abs=0.02)
    assert stats.poisson(3).sf(as_marginal(stats.poisson(3)).high) < 1e-9


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="It needs SciPy 1.16.")
def test_scipys_binomial_class():
    marginal = as_marginal(stats.Binomial(n=10, p=0.3))
    np.testing.assert_allclose(marginal.probs, stats.binom(10, 0.3).pmf(range(11)))


def test_batches_split_into_columns():
    assert [m.loc for m in as_blocks(stats.Normal(mu=[1.0, 2.0], sigma=3))] == [1, 2]
    cut = stats.truncate(stats.Normal(mu=[1.0, 2.0], sigma=1), lb=0)
    assert as_blocks(cut)[1].cdf(t(2)).item() == pytest.approx(cut.cdf(2)[1], abs=1e-4)
    box = td.Independent(td.Uniform(torch.zeros(2), torch.tensor([1.0, 2.0])), 1)
    marginals = as_blocks(td.TransformedDistribution(box, td.ExpTransform()))
    assert [m.high for m in marginals] == pytest.approx([math.e, math.e**2])
    assert [m.loc for m in as_blocks(stats.norm([1, 2], scale=3))] == [1, 2]


def test_tabulating_leaves_the_user_and_the_generators_alone():
    state, before = torch.get_rng_state(), numpy_state()
    assert as_marginal(Triangle()).to_json() == as_marginal(Triangle()).to_json()
    as_marginal(LOG_UNIFORM)
    assert LOG_UNIFORM.base_dist._validate_args == td.Distribution._validate_args
    assert torch.equal(state, torch.get_rng_state())
    assert before == numpy_state()


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (2, np.inf), (-np.inf, 5), (2, 5)])
def test_fitted_marginals_standardise(bounds):
    samples = torch.tensor(stats.beta(6, 9, 2, 3).rvs(2000, random_state=0))
    marginal = fitted_marginal(samples, *bounds)
    z = marginal.to_normal(samples)
    assert (marginal.low, marginal.high) == bounds
    assert (z.mean().item(), z.std().item()) == pytest.approx((0, 1), abs=0.02)
    torch.testing.assert_close(marginal.from_normal(z), samples)
    np.testing.assert_allclose(marginal.cdf(samples), stats.norm.cdf(z), atol=1e-9)
    assert marginal.log_prob(t(bounds[0] - 1, bounds[1] + 1, math.nan)).isneginf().all()
    assert_consistent(marginal)
    assert_storable(marginal)


def test_histogram_as_a_user_sees_it():
    histogram = Histogram([-1, 0, 1, 2, 4, 5], [0, 2, 0, 6, 0])
    assert (histogram.low, histogram.high) == (0, 4)
    np.testing.assert_allclose(histogram.log_prob([0.5, 1.5, 4, 4.5]).exp(), [0.25, 0, 0.375, 0])
    draws = histogram.sample((100, 100), seed=0)
    assert draws.shape == (100, 100)
    assert histogram.sample().shape == ()
    assert histogram.log_prob(draws).isfinite().all()
    assert (draws < 1).double().mean() == pytest.approx(0.25, abs=0.02)


class Flat:
    def sample(self, shape):
        return torch.rand(shape)

    def log_prob(self, value):
        return torch.zeros(len(value))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Histogram([0, 1, 2], [1, -1]), r"weights\[1\] is negative"),
        (lambda: Histogram([0, 1, 2], [math.nan, 1]), "NaN"),
        (lambda: Histogram([0, 1, 2], [0, 0]), "all zero"),
        (lambda: Histogram([0, 2, 1], [1, 1]), "increasing"),
        (lambda: Histogram([0, 1], [1, 1]), r"B \+ 1 edges"),
        (lambda: as_marginal(stats.randint(0, 1001)), "at most 1,000"),
        (lambda: as_marginal(stats.zipf(1.5)), "at most 1,000"),
        (lambda: as_marginal(stats.gamma), "its parameters"),
        (lambda: as_marginal(stats.norm(0, -1)), "invalid parameters"),
        (lambda: as_marginal(td.Normal(torch.zeros(2), 1.0)), "one parameter"),
        (lambda: as_marginal(stats.multivariate_normal([0, 0])), "one parameter"),
        (lambda: as_marginal((0, 1)), "cannot be a tuple"),
        (lambda: as_marginal(Flat()), "different distributions"),
        (lambda: marginal_from_json({"family": "eval"}), "unknown family"),
        (lambda: marginal_from_json({"family": "Scipy", "name": "test", "parameters": {}}), "not"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
