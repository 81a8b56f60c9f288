import copy
import json
import math
import pickle
import warnings

import numpy as np
import pytest
import torch
from sbi.inference import DirectPosterior
from sbi.neural_nets import posterior_nn
from sbi.utils import BoxUniform, MultipleIndependent, RestrictedPrior, mcmc_transform
from sbi.utils.sbiutils import within_support
from sbi.utils.user_input_checks import check_prior, process_prior
from scipy import stats
from torch import distributions as td

from ace_sbi.priors import Prior
from ace_sbi.priors.marginals import Histogram

pytestmark = pytest.mark.filterwarnings("error:theta seems")

ONE, ONES = torch.ones(1), torch.ones(2)
COVARIANCE = torch.tensor([[1.0, 1.2], [1.2, 4.0]])
BOX = BoxUniform(-ONES, ONES)
GAUSSIAN = td.MultivariateNormal(ONES, COVARIANCE)


def seeded(seed=1):
    return torch.Generator().manual_seed(seed)


def processed(prior):
    with warnings.catch_warnings(action="ignore"):
        return process_prior(prior)[0]


def in_disc(theta):
    return theta.norm(dim=-1) < 1


class Ordered:
    """Uniform on 0 < a < b < 1. Its `log_prob` raises outside the square."""

    def sample(self, shape=()):
        return torch.rand(*shape, 2).sort().values

    def log_prob(self, theta):
        square = td.Uniform(0.0, 1.0, validate_args=True).log_prob(theta).sum(-1)
        return square + (2.0 * (theta[..., 0] < theta[..., 1])).log()


class NumpyBox:
    def __init__(self, high=3):
        self.side = stats.uniform(1, high - 1)

    def sample(self, shape=()):
        return self.side.rvs((*shape, 2))

    def log_prob(self, theta):
        return self.side.logpdf(theta).sum(-1)


def gaussian_log_prob(theta):
    return stats.multivariate_normal(ONES, COVARIANCE).logpdf(theta)


def mixed_log_prob(theta):
    coin, gamma = stats.bernoulli(0.25).logpmf(theta[:, 0]), stats.gamma(2).logpdf(theta[:, 1])
    return coin + gamma + gaussian_log_prob(theta[:, 2:])


def gamma_beta(theta):
    return stats.gamma(2).logpdf(theta[:, 0]) + stats.beta(2, 1).logpdf(theta[:, 1])


PAIR = [td.Gamma(2 * ONE, ONE), td.Beta(2 * ONE, ONE)]
MIXTURE = td.MixtureSameFamily(
    td.Categorical(ONES), td.MultivariateNormal(torch.stack([ONES, -ONES]), COVARIANCE)
)
CORRELATED_LOGS = td.TransformedDistribution(GAUSSIAN, td.ExpTransform())
STUDENT = stats.multivariate_t([0, 1], COVARIANCE, df=5)

# Each case: the prior, its log density, and which of independent, fills_box and storable hold.
CASES = {
    "box": (BOX, lambda _: -math.log(4), "ifs"),
    "batch": (td.Uniform(-ONES, ONES), lambda _: -math.log(4), "ifs"),
    "scalar": (td.Normal(0.0, 2.0), lambda x: stats.norm(0, 2).logpdf(x[:, 0]), "ifs"),
    "multiple": (MultipleIndependent(PAIR), gamma_beta, "ifs"),
    "processed": (processed(PAIR), gamma_beta, "ifs"),
    "dict": ({"a": stats.gamma(2), "b": processed(PAIR[1])}, gamma_beta, "ifs"),
    "far": ([stats.uniform(1e9, 1), Histogram([0.1, 0.7], [1])], lambda _: -math.log(0.6), "ifs"),
    "log box": (
        td.TransformedDistribution(BOX, td.ExpTransform()),
        lambda x: -math.log(4) - x.log().sum(1),
        "ifs",
    ),
    "gaussian": (GAUSSIAN, gaussian_log_prob, "fs"),
    "scipy gaussian": (stats.multivariate_normal(ONES, COVARIANCE), gaussian_log_prob, "fs"),
    "mixed": ([td.Bernoulli(0.25), stats.gamma(2), GAUSSIAN], mixed_log_prob, "fs"),
    "mixture": (MIXTURE, lambda x: MIXTURE.log_prob(x.float()), "fs"),
    "logs": (CORRELATED_LOGS, lambda x: CORRELATED_LOGS.log_prob(x.float()), "fs"),
    "student": (STUDENT, STUDENT.logpdf, "fs"),
    "numpy": (NumpyBox(), lambda _: -math.log(4), "f"),
    "wrapped": (processed(NumpyBox()), lambda _: -math.log(4), "f"),
    "ordered": (Ordered(), lambda _: math.log(2), ""),
    "restricted": (RestrictedPrior(BOX, in_disc), lambda _: -math.log(math.pi), ""),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    given, log_prob, traits = CASES[request.param]
    state = torch.get_rng_state()
    prior = Prior.of(given)
    theta = prior.draw(300, seeded())
    assert torch.equal(state, torch.get_rng_state())
    return given, prior, theta, log_prob, traits


def test_density_and_traits(case):
    _, prior, theta, log_prob, traits = case
    assert (prior.independent, prior.fills_box, prior.storable) == tuple(c in traits for c in "ifs")
    assert theta.dtype == prior.log_prob(theta).dtype == torch.float64
    assert torch.equal(theta, prior.draw(300, seeded()))
    tolerance = 1e-3 if prior.fills_box else 0.02
    np.testing.assert_allclose(prior.log_prob(theta), log_prob(theta), atol=tolerance)
    assert prior.log_prob(theta.reshape(3, 100, -1)).shape == (3, 100)
    assert prior.log_prob(theta[0]).shape == ()
    assert prior.log_prob(theta[:0]).shape == (0,)
    for outside in prior.low - 1, prior.high + 1, theta[0] * math.nan:
        assert prior.log_prob(outside) == -math.inf
    prior.check_draws(theta)
    prior.check_draws(theta[:20])


def test_sbi_accepts_the_distribution(case):
    _, prior, theta, *_ = case
    torch.manual_seed(0)
    distribution = prior.distribution
    check_prior(distribution)
    draws = distribution.sample((50,))
    assert distribution.event_shape == (prior.dimension,) == draws.shape[1:]
    assert distribution.log_prob(draws).isfinite().all()
    assert within_support(distribution, draws).tolist() == [True] * 50
    for outside in prior.low - 1, prior.high + 1:
        assert outside.isinf().all() or not within_support(distribution, outside[None]).any()
    transform = mcmc_transform(distribution)
    torch.testing.assert_close(transform.inv(transform(draws)), draws, atol=1e-4, rtol=1e-4)
    noise = torch.randn(theta.shape)
    DirectPosterior(posterior_nn("mdn")(noise, noise), distribution)


def test_storage_and_copies(case):
    given, prior, theta, *_ = case
    spec = json.loads(json.dumps(prior.to_json()))
    assert prior.distribution is not None
    others = [Prior.from_json(spec, given), pickle.loads(pickle.dumps(prior)), copy.deepcopy(prior)]
    if prior.storable:
        others.append(Prior.from_json(spec))
    else:
        with pytest.raises(ValueError, match=r"load\(path, prior=...\)"):
            Prior.from_json(spec)
    for other in others:
        assert other.names == prior.names
        assert [m.to_json() for m in other.marginals] == [m.to_json() for m in prior.marginals]
        # A restricted prior estimates its normalising constant.
        tolerance = 1e-6 if prior.fills_box else 0.02
        np.testing.assert_allclose(other.log_prob(theta), prior.log_prob(theta), atol=tolerance)


@pytest.mark.parametrize(
    ("trained", "offered", "message"),
    [
        (NumpyBox(), NumpyBox(4), "'theta_0' has another distribution"),
        (NumpyBox(), td.Normal(0.0, 1.0), "1 parameters, not 2"),
        (NumpyBox(), GAUSSIAN, "density differs"),
        (GAUSSIAN, td.MultivariateNormal(ONES, COVARIANCE * (2 * torch.eye(2) - 1)), "differs"),
        (BOX, BoxUniform(-ONES, 2 * ONES), "another distribution"),
    ],
)
def test_loading_with_another_prior_is_refused(trained, offered, message):
    with pytest.raises(ValueError, match=message):
        Prior.from_json(Prior.of(trained).to_json(), offered)


def test_the_users_object_is_kept_when_it_will_do():
    for name in "box", "gaussian", "multiple", "restricted":
        assert Prior.of(CASES[name][0]).distribution is CASES[name][0]


def test_marginals_are_exact_where_known_and_walls_are_found():
    assert [(m.loc, m.scale) for m in Prior.of(GAUSSIAN).marginals] == [
        (1, 1),
        (1, pytest.approx(2)),
    ]
    assert Prior.of(td.MultivariateNormal(ONES, torch.eye(2))).independent
    assert [(m.low, m.high) for m in Prior.of(NumpyBox()).marginals] == [(1, 3), (1, 3)]


def test_holes_are_outside_the_support():
    ordered, coin = Prior.of(Ordered()), Prior.of([td.Bernoulli(0.5), td.Normal(0.0, 1.0)])
    theta = torch.tensor([[0.0, 0.7], [0.7, 0.2]])
    for prior in ordered, coin:
        assert within_support(prior.distribution, theta).tolist() == [True, False]


def test_torch_priors_have_gradients():
    theta = torch.tensor([[0.3, 0.4]], dtype=torch.float64, requires_grad=True)
    for given in GAUSSIAN, MIXTURE, MultipleIndependent(PAIR):
        (ours,) = torch.autograd.grad(Prior.of(given).log_prob(theta).sum(), theta)
        (theirs,) = torch.autograd.grad(given.log_prob(theta.float()).sum(), theta)
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


def test_draws_serve_as_the_prior():
    rng = np.random.default_rng(0)
    columns = [rng.uniform(-1, 3, 2000), rng.normal(size=2000), rng.lognormal(size=2000)]
    theta = torch.tensor(np.stack([*columns, rng.integers(3, size=2000)], axis=1))
    prior = Prior.of(None, None, theta)
    box, real, positive, discrete = prior.marginals
    assert -1.03 < box.low < -1 < 3 < box.high < 3.03
    assert (real.low, positive.low, positive.high) == (-math.inf, 0, math.inf)
    assert discrete.classes.tolist() == [0, 1, 2]
    assert not prior.has_density
    assert Prior.of(None, None, theta[:50]).marginals[0].high == math.inf
    prior.check_draws(theta)
    loaded = Prior.from_json(json.loads(json.dumps(prior.to_json())))
    assert torch.equal(loaded.draw(9, seeded()), prior.draw(9, seeded()))
    assert within_support(prior.distribution, theta.float()).all()
    mcmc_transform(prior.distribution)


def test_names():
    assert Prior.of(BOX).names == ("theta_0", "theta_1")
    assert Prior.of(BOX, ["a", "b"]).names == Prior.of(CASES["dict"][0]).names == ("a", "b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BOX, ["a"]), "2 parameters, but there are 1 names"),
        ((BOX, ["a", "a"]), "its own name"),
        (({"a": PAIR[0]}, ["b"]), "also named"),
        (({"a": (0, 1)},), "prior of 'a'.*cannot be a tuple"),
        (([],), "empty"),
        ((None,), "append some"),
        ((None, None, torch.tensor(stats.dirichlet([1, 2]).rvs(50, 0))), "simplex"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Prior.of(*arguments)


def test_true_draws_pass_at_any_size():
    torch.manual_seed(0)
    prior = Prior.of(BOX)
    for _ in range(100):
        prior.check_draws(BOX.sample((20,)))
    prior.check_draws(BOX.sample((1_000_000,)).round(decimals=2))
    wide = td.Normal(torch.zeros(100), 1.0)
    Prior.of(wide).check_draws(wide.sample((2000,)))
    Prior.of(stats.uniform(0.7, 0.1)).check_draws(torch.tensor([[0.7], [0.8]]))
    for given in td.Beta(ONES / 10, 0.1), td.Gamma(ONES / 100, 1.0), td.Bernoulli(ONES / 100):
        Prior.of(given).check_draws(given.sample((5000,)))


def test_other_draws_are_caught():
    prior = Prior.of(BOX, ["a", "b"])
    theta = prior.draw(10_000, seeded())
    for wrong, message in [
        (theta * torch.tensor([1, 1.01]), "'b' is outside its prior.*proposal="),
        (theta * torch.tensor([0.5, 1]), "does not follow the prior: 'a'.*proposal="),
        (theta.sort(0).values, "'a' and 'b' have a rank correlation"),
        (theta * math.nan, "row 0 has nan"),
        (theta[:, :1], r"shape \(N, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            prior.check_draws(wrong)
    with pytest.warns(UserWarning, match="seems not to follow the prior: 'a'"):
        prior.check_draws(theta * torch.tensor([0.9, 1]))
    with pytest.raises(ValueError, match="no density at"):
        Prior.of(CASES["restricted"][0]).check_draws(theta)
    with pytest.raises(ValueError, match="has 2 values"):
        Prior.of(td.Bernoulli(ONES / 2)).check_draws(theta.abs())
    with pytest.raises(ValueError, match="does not follow"):
        Prior.of(td.Bernoulli(ONES / 2)).check_draws(theta > 0.5)


@pytest.mark.parametrize(
    "given", [td.Dirichlet(torch.tensor([2, 0.5, 3])), stats.dirichlet([2, 0.5, 3])]
)
def test_a_dirichlet_has_the_usual_density_on_the_simplex(given):
    prior, truth = (
        Prior.of({"scale": td.Uniform(0.0, 2.0), "p": given}),
        stats.dirichlet([2, 0.5, 3]),
    )
    assert prior.names == ("scale", "p[0]", "p[1]", "p[2]")
    theta = prior.draw(5000, seeded())
    np.testing.assert_allclose(theta[:, 1:].mean(0), truth.mean(), atol=0.015)
    np.testing.assert_allclose(theta[:, 1:].var(0), truth.var(), rtol=0.2)
    for other in prior, Prior.from_json(json.loads(json.dumps(prior.to_json()))):
        np.testing.assert_allclose(
            other.log_prob(theta), truth.logpdf(theta[:, 1:].T) - math.log(2)
        )
    assert prior.log_prob(torch.tensor([[1, 0.5, 0.5, 0.5], [1, 0.6, 0.6, -0.2]])).isneginf().all()
    prior.check_draws(prior.sample((2000,)))
    with pytest.raises(ValueError, match="no density at"):
        prior.check_draws(torch.rand(100, 4))
    with pytest.raises(ValueError, match="ties"):
        prior.with_marginals({"p[0]": td.Beta(2.0, 2.0)})


def test_a_name_may_hold_a_vector():
    prior = Prior.of({"b": stats.norm(), "w": td.Normal(torch.zeros(2), 1.0)})
    assert (prior.names, prior.vectors) == (("b", "w[0]", "w[1]"), ("w",))
    assert Prior.from_json(prior.to_json()).vectors == ("w",)
    for entries, means in [
        ({"w": stats.norm([1, 2])}, [0, 1, 2]),
        ({"w": stats.norm(3)}, [0, 3, 3]),
        ({"w[1]": stats.norm(3), 0: stats.norm(1)}, [1, 0, 3]),
        ({"w": GAUSSIAN}, [0, 1, 1]),
    ]:
        assert [m.loc for m in prior.with_marginals(entries).marginals] == means
    for entries, message in [
        ({"b": BOX}, "'b' needs a distribution of one parameter"),
        ({"w": stats.norm([1, 2, 3])}, "2 parameters, but this has 3"),
        ({"w": BOX, "w[0]": stats.norm()}, "twice"),
        ({"v": BOX}, "no parameter 'v'"),
    ]:
        with pytest.raises(ValueError, match=message):
            prior.with_marginals(entries)


@pytest.mark.parametrize(
    ("size", "allowed"),
    [
        (2, lambda x: x[:, 0] < x[:, 1]),
        (2, lambda x: x[:, 0] * x[:, 1] < 0.2),
        (3, lambda x: x.sum(1) < 1),
    ],
)
def test_draws_show_their_walls_and_joint_density(size, allowed):
    box = torch.rand(30_000, size, generator=seeded(), dtype=torch.float64)
    ok = allowed(box)
    prior, fresh = Prior.of(None, None, box[ok][:2000]), box[ok][2000:]
    assert not prior.fills_box
    assert prior.log_inside(fresh).exp().mean() > 0.98
    assert prior.log_inside(box[~ok]).exp().mean() < 0.005
    assert prior.log_inside(fresh + 1.01 - fresh.amax(1, keepdim=True)).exp().mean() < 0.1
    # The Kullback-Leibler divergence, which is about 1 for the product of the marginals.
    assert abs(-ok.double().mean().log() - prior.log_prob(fresh).mean()) < 0.15
    spec = json.loads(json.dumps(prior.to_json()))
    assert torch.equal(Prior.from_json(spec).log_prob(box), prior.log_prob(box))
    del spec["parts"][0]["walls"], spec["parts"][0]["mixture"]  # As in formats 1 to 3.
    product = sum(m.log_prob(column) for m, column in zip(prior.marginals, box.T, strict=True))
    torch.testing.assert_close(Prior.from_json(spec).log_prob(box), product)


def test_smooth_draws_show_no_walls():
    gaussian = Prior.of([GAUSSIAN, td.Uniform(0.0, 1.0), td.Bernoulli(0.5)])
    theta = gaussian.draw(4000, seeded())
    prior = Prior.of(None, None, theta[:2000])
    assert prior.fills_box
    assert (prior.log_prob(theta[2000:]) - gaussian.log_prob(theta[2000:])).abs().mean() < 0.1


def test_draws_and_moments_follow_the_device():
    prior = Prior.of(BOX)
    moved = prior.to("meta").distribution
    assert {t.device.type for t in (moved.sample((3,)), moved.mean, moved.stddev)} == {"meta"}
    assert td.biject_to(moved.support)(torch.zeros(3, 2, device="meta")).is_meta
    assert prior.distribution is BOX
    assert BOX.sample().is_cpu
