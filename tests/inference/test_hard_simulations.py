"""Simulations and priors of the kinds that trip other packages, with default settings."""

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.utils import BoxUniform
from scipy import stats
from torch import distributions as td

from ace_sbi import ACE
from tests.tolerance import approx

NAN = float("nan")


def test_every_form_of_the_simulations_trains_the_same_network(train, shift):
    theta, x = shift.pairs(300)
    x[0, 0] = NAN
    expected = train(shift.prior, theta, x, epochs=2).sample(5, shift.x, seed=0)
    forms = [
        (theta.double(), x.double(), torch.float64),
        (theta.numpy(), np.ma.masked_invalid(x.numpy()), torch.float32),
        (theta.tolist(), x.tolist(), torch.float32),
        (
            pd.DataFrame(theta.numpy()),
            pd.DataFrame(x.double().numpy()).astype("Float64"),
            torch.float32,
        ),
    ]
    for parameters, data, dtype in forms:
        draws = train(shift.prior, parameters, data, epochs=2).sample(5, shift.x, seed=0)
        assert draws.dtype == dtype
        assert torch.equal(draws.float(), expected)


def test_columns_are_matched_by_name(train, shift):
    theta, x = (part.numpy() for part in shift.pairs())
    prior = {"a": stats.uniform(-1, 2), "b": td.Uniform(-1.0, 1.0)}
    swapped = pd.DataFrame({"b": theta[:, 1], "a": theta[:, 0]})
    posterior = train(prior, swapped, pd.DataFrame(x, columns=["u", "v"]))
    assert posterior.parameter_names == ["a", "b"]
    for observation in (pd.Series({"v": -0.5, "u": 0.3}), pd.DataFrame({"V": [-0.5], "U ": [0.3]})):
        shift.assert_right(posterior.sample(2000, observation))
    assert posterior.predict(1, pd.Series({"v": -0.5, "u": NAN}))[0, 0] == -0.5
    assert "x['v']" in repr(posterior.check(pd.Series({"v": 9.0, "u": 0.3})))
    with pytest.raises(ValueError, match="lacks 'v'"):
        posterior.sample(1, pd.Series({"u": 0.3, "w": 0.1}))


def test_extreme_units_lose_no_digits(train, shift):
    theta, x = (part.double() for part in shift.pairs())
    scale, offset = x.new_tensor([1, 1e-12]), x.new_tensor([1e9, 0])
    prior = [stats.uniform(1e-10, 9e-10), stats.uniform(1e9 - 1, 2)]
    size, center = x.new_tensor([4.5e-10, 1]), x.new_tensor([5.5e-10, 1e9])
    posterior = train(prior, center + size * theta, x * scale + offset)
    draws = posterior.set_default_x(shift.x.double() * scale + offset).sample(2000)
    shift.assert_right((draws - center) / size)
    assert (posterior.map() - center)[0] / size == approx(shift.x, abs=0.05)
    assert posterior.predict(5, [1e9 + 0.3, NAN])[:, 0].tolist() == [1e9 + 0.3] * 5


def test_constant_and_copied_columns(train, shift):
    theta, x = shift.pairs()
    posterior = train(shift.prior, theta, torch.cat([x, x[:, :1], torch.full((2000, 1), 7.0)], 1))
    shift.assert_right(posterior.sample(2000, [0.3, -0.5, 0.3, 7]))
    assert (posterior.simulate(theta[:50])[:, 3] == 7).all()
    assert posterior.check([0.3, -0.5, 0.3, 8]).p_value < 0.02


def test_a_few_huge_rows(train, shift):
    theta, x = shift.pairs()
    x[:5] = 1e8
    shift.assert_right(train(shift.prior, theta, x).sample(2000, shift.x))


def test_gaps_and_infinite_rows(train, shift):
    theta, x = shift.pairs()
    x[torch.rand(x.shape) < 0.2] = NAN
    x[:50], x[50:100] = torch.inf, -torch.inf
    count = 100 + int(x.isnan().all(1).sum())
    with pytest.warns(UserWarning, match=f"{count} of 2000 simulations are unusable") as caught:
        posterior = train(shift.prior, theta, x)
    assert len(caught) == 1
    shift.assert_right(posterior.sample(2000, shift.x))
    with pytest.raises(ValueError, match="unusable"):
        ACE(shift.prior).append_simulations(theta, x, exclude_invalid_x=False)


def test_an_observation_says_that_its_run_did_not_fail(train, shift):
    theta, x = shift.pairs()
    x[theta[:, 0] > 0.5] = NAN
    with pytest.warns(UserWarning, match="unusable"):
        posterior = train(shift.prior, theta, x)
    for observation in ([0.5, 0], [NAN, NAN]):
        assert (posterior.sample(4000, observation)[:, 0] > 0.53).float().mean() < 0.05


def test_two_modes_of_one_parameter(train):
    theta = 2 * torch.rand(2000) - 1
    draws = train(td.Uniform(-1.0, 1.0), theta, theta**2 + 0.05 * torch.randn(2000)).sample(
        4000, 0.5
    )
    assert 0.4 < (draws > 0).float().mean() < 0.6
    assert draws.abs().median() == approx(0.7, abs=0.03)


def test_discrete_parameter(train):
    theta = td.Bernoulli(0.5).sample((2000,))
    posterior = train(td.Bernoulli(0.5), theta, theta + torch.randn(2000))
    draws = posterior.sample(4000, 1.5)
    assert set(draws.flatten().tolist()) == {0, 1}
    assert draws.mean() == approx(0.73, abs=0.05)
    masses = posterior.log_prob([0, 1, 0.5], 1.5).exp()
    assert masses.tolist() == approx([1 - draws.mean(), draws.mean(), 0], abs=0.03)
    assert posterior.map(1.5).item() == 1
    odds = masses[1] / masses[0] / 4
    changed = posterior.with_prior({0: td.Bernoulli(0.2)})
    assert changed.sample(4000, 1.5).mean() == approx(odds / (1 + odds), abs=0.02)


def test_comparing_models_beside_a_continuous_parameter(train):
    prior = {"size": td.Normal(0.0, 1.0), "law": td.Categorical(torch.ones(3))}
    size, law = (marginal.sample((4000,)) for marginal in prior.values())
    x = torch.stack([size, size + law], 1) + 0.5 * torch.randn(4000, 2)
    posterior = train(prior, torch.stack([size, law], 1), x)
    covariance = torch.ones(2, 2) + 0.25 * torch.eye(2)
    means = torch.tensor([[0.0, 0], [0, 1], [0, 2]])
    exact = td.MultivariateNormal(means, covariance).log_prob(torch.tensor([0.2, 1.0])).softmax(0)
    draws = posterior.sample(4000, [0.2, 1.0])
    assert draws[:, 1].long().bincount() / 4000 == approx(exact, abs=0.06)
    given = posterior.given({"law": 0}).sample(4000, [0.2, 1.0])
    assert given[:, 0].mean() == approx(1.2 * 4 / 9, abs=0.06)


CORRELATED = td.MultivariateNormal(torch.zeros(2), torch.tensor([[1.0, 0.8], [0.8, 1.0]]))
FAMILIES = {
    "normal and log-normal": [td.Normal(0.0, 1.0), td.LogNormal(0.0, 0.5)],
    "gamma and beta": [td.Gamma(2.0, 2.0), td.Beta(2.0, 3.0)],
    "correlated": CORRELATED,
    "scipy": [stats.t(5), stats.expon()],
}


@pytest.mark.parametrize("prior", FAMILIES.values(), ids=FAMILIES)
def test_prior_families_agree_with_weighted_prior_draws(train, prior):
    def draw(count):
        if prior is CORRELATED:
            return prior.sample((count,))
        scipy = hasattr(prior[0], "rvs")
        columns = [
            p.rvs(count, random_state=i) if scipy else p.sample((count,))
            for i, p in enumerate(prior)
        ]
        return torch.tensor(np.stack(columns, 1)).float()

    theta, x, many = draw(2000), torch.tensor([0.4, 0.7]), draw(200_000)
    draws = train(prior, theta, theta + 0.3 * torch.randn_like(theta)).sample(4000, x)
    weights = td.Normal(many, 0.3).log_prob(x).sum(1).softmax(0)
    mean, spread = weights @ many, many.T.cov(aweights=weights).diag().sqrt()
    assert ((draws.mean(0) - mean).abs() < 0.25 * spread).all()
    assert draws.std(0) == approx(spread, rel=0.15)


def test_no_prior_takes_the_simulated_parameters(train, shift):
    posterior = train(None, *shift.pairs())
    shift.assert_right(posterior.sample(2000, shift.x))
    with pytest.raises(ValueError, match=r"ACE\(prior\)"):
        posterior.with_prior({0: td.Normal(0, 0.1)})


def test_wall_inside_the_prior_is_never_crossed(train, shift):
    class Ordered:
        def sample(self, shape=()):
            return shift.prior.sample(shape).sort(-1).values

        def log_prob(self, theta):
            return ((theta[..., 0] < theta[..., 1]) & (theta.abs() <= 1).all(-1)).float().log()

    theta = Ordered().sample((2000,))
    posterior = train(Ordered(), theta, shift.simulate(theta), epochs=30)
    draws = posterior.sample(2000, [0.0, 0.0])
    assert (draws[:, 0] < draws[:, 1]).all()
    assert shift.mass(posterior, [0.0, 0.0])[1].sum() == approx(1, abs=0.04)
    with pytest.warns(UserWarning, match="of the new prior lies outside"):
        changed = posterior.with_prior(td.Normal(torch.zeros(2), 0.1))
    assert (changed.sample(200, [0.0, 0.0]).diff() > 0).all()


def test_twenty_simulations_train_with_a_warning(train, shift):
    with pytest.warns(UserWarning, match="too few"):
        posterior = train(shift.prior, *shift.pairs(20))
    assert posterior.log_prob(posterior.sample(10, shift.x), shift.x).isfinite().all()


def test_no_grad_and_double_as_the_default_type(train, shift):
    theta, x = shift.pairs()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            posterior = train(shift.prior, theta, x).set_default_x(shift.x)
            draws = posterior.sample(2000)
            shift.assert_right(draws)
            shift.assert_right(posterior.with_prior({0: stats.norm(0.3, 0.1)}).sample(2000), [1])
            assert posterior.map()[0] == approx(shift.x, abs=0.04)
            assert posterior.simulate(shift.x.expand(2000, 2)).mean(0) == approx(shift.x, abs=0.04)
            assert posterior.check().p_value > 0.05
            assert draws.dtype == torch.float32
    finally:
        torch.set_default_dtype(torch.float32)


def test_parameters_must_follow_the_prior(shift):
    theta, x = shift.pairs()
    inference = ACE(shift.prior, parameter_names=["a", "b"])
    with pytest.raises(ValueError, match="'b' is outside its prior"):
        inference.append_simulations(theta * torch.tensor([1, 2]), x)
    with pytest.raises(ValueError, match=r"does not follow the prior: 'b'.*proposal"):
        inference.append_simulations(theta * torch.tensor([1, 0.3]), x)
    with pytest.raises(ValueError, match=r"\(2000, 2\).*\(1999, 2\)"):
        inference.append_simulations(theta, x[1:])
    with pytest.raises(ValueError, match=r"\(2000, 1\).*\(N, 2\)"):
        inference.append_simulations(theta[:, :1], x)
    with pytest.raises(ValueError, match="nothing to train on"):
        inference.train()


def test_sizes_past_the_limits_are_refused_before_any_copy(shift):
    with pytest.raises(ValueError, match="at most 100,000 values"):
        ACE(shift.prior).append_simulations(torch.zeros(10, 2), torch.zeros(1).expand(10, 10**10))
    with pytest.raises(ValueError, match="at most 200,000,000 values"):
        ACE(shift.prior).append_simulations(
            torch.zeros(10**5, 2), torch.zeros(1).expand(10**5, 10**4)
        )
    with pytest.raises(ValueError, match="at most 100 parameters"):
        ACE(BoxUniform(torch.zeros(101), torch.ones(101))).append_simulations(
            torch.rand(9, 101), torch.rand(9)
        )
