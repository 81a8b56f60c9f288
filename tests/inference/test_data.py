"""Predicting data, and data that are counts, trials, channels or irregular series."""

import pytest
import torch
from sbi.utils import BoxUniform
from scipy import stats
from torch.distributions import Normal, Poisson, Uniform

from ace_sbi import ACE, load
from ace_sbi.simulators import OUP
from tests.tolerance import approx

NAN = float("nan")


@pytest.fixture(scope="module")
def oup(train):
    torch.manual_seed(0)
    simulator = OUP()
    theta = simulator.prior.sample((4000,))
    return simulator, train(simulator.prior, theta, simulator(theta))


def test_series_posterior_is_near_the_exact_one(oup):
    simulator, posterior = oup
    theta = simulator.prior.sample((200,))
    x = simulator(theta).masked_fill(torch.rand(200, 25) < 0.3, NAN)
    exact = torch.cat(
        [simulator.exact_posterior(b).log_prob(a) for a, b in zip(theta, x, strict=True)]
    )
    assert (exact - posterior.log_prob_batched(theta, x)).mean() < 0.15


def forecast(oup, rate):
    """Return a series cut after ten points, joint forecasts, and the simulator's own series."""
    simulator, posterior = oup
    real = simulator([[rate, 0.0]] * 2000, seed=0)
    x = real[0].where(torch.arange(25) < 10, NAN)
    return x, posterior.given({0: rate, 1: 0.0}).predict((2, 500), x), real


def test_completion_keeps_the_data_and_is_joint(oup):
    x, draws, real = forecast(oup, 1.0)
    assert draws.shape == (2, 500, 25)
    assert (draws[..., :10] == x[:10]).all()
    ours, theirs = (part[:, 16:].T.corrcoef().diagonal(1).mean() for part in (draws[0], real))
    assert ours == approx(theirs, abs=0.12)  # 0.8, where independent draws would give 0.


@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_steps_of_a_forecast_are_those_of_the_simulator(oup, rate):
    draws = forecast(oup, rate)[1].flatten(0, 1)
    shocks = (draws.diff() - 0.2 * rate * (1 - draws[:, :-1]))[:, 9:]
    assert shocks.std() == approx(0.05**0.5, rel=0.15)
    assert abs(shocks.T.corrcoef().diagonal(1).mean()) < 0.15


def test_likelihood_is_near_the_exact_one_in_the_users_units(oup):
    simulator, posterior = oup
    theta = simulator.prior.sample((100,))
    x = simulator(theta)
    exact = torch.cat([simulator.log_likelihood(b, a) for a, b in zip(theta, x, strict=True)])
    assert -0.3 < (exact - posterior.log_likelihood(x, theta)).mean() < 2.5
    assert posterior.log_likelihood(x[0], theta).shape == (100,)
    with pytest.raises(ValueError, match="outside the training prior"):
        posterior.simulate([3.0, 0.0])


def test_check_is_calibrated_and_finds_a_moved_point(oup):
    simulator, posterior = oup
    x = simulator(simulator.prior.sample((200,)))
    x[:, 3] = NAN
    assert stats.kstest([posterior.check(row).p_value for row in x], "uniform").statistic < 0.13
    x[0, 12] += 2.3
    result = posterior.check(x[0])
    assert result.p_value < 0.02
    assert result.labels[0] == "x[12]"
    assert "x[12] is too high" in repr(result)


def test_counts_labels_and_floors_come_back_as_possible_values(train):
    theta = 3 * torch.rand(4000)
    labels = torch.tensor([0.0, 1.0, 5.0])[(theta + torch.rand(4000)).long().clamp_max(2)]
    floored = (theta - 1.5 + 0.5 * torch.randn(4000)).clamp_min(0)
    posterior = train(
        Uniform(0.0, 3.0), theta, torch.stack([Poisson(theta).sample() / 1000, labels, floored], 1)
    )
    x = posterior.simulate(torch.full((4000, 1), 1.5))
    assert torch.equal((x[:, 0] * 1000).round() / 1000, x[:, 0])
    assert x.min() == 0
    assert set(x[:, 1].tolist()) <= {0, 1, 5}
    assert (x == 0).float().mean(0).tolist() == approx([0.223, 0, 0.5], abs=0.06)
    counts = torch.full((6, 3), NAN)
    counts[:, 0] = torch.arange(6) / 1000
    masses = posterior.log_likelihood(counts, torch.full((6, 1), 1.5)).exp()
    assert masses.tolist() == approx(stats.poisson(1.5).pmf(range(6)), abs=0.04)
    assert posterior.log_likelihood([0.0015, NAN, NAN], [1.5]).isneginf()


def test_x_kind_overrides_the_reading(train):
    theta = torch.rand(300)
    x = Poisson(5 * theta).sample()
    assert (
        train(Uniform(0.0, 1.0), theta, x, epochs=1, x_kind="continuous").simulate(theta) % 1
    ).any()
    with pytest.raises(ValueError, match="x_kind holds 'smooth'"):
        ACE(x_kind="smooth")


@pytest.fixture(scope="module")
def trials(train, shift):
    torch.manual_seed(0)
    theta = shift.prior.sample((10_000,))
    x = theta[:, None] + 0.4 * torch.randn(10_000, 16, 2)
    x[::2, 12:] = NAN
    return train(shift.prior, theta, x, exchangeable=True)


@pytest.mark.parametrize("count", [2, 6, 16, 60])
def test_any_number_of_trials(trials, count):
    x = 0.4 * torch.randn(count, 2)
    x += 0.1 - x.mean(0)
    draws, spread = trials.sample(4000, x), 0.4 / count**0.5
    assert draws.mean(0) == approx([0.1, 0.1], abs=0.4 * spread * max(1, count / 16) ** 0.5)
    assert draws.std(0) == approx([spread] * 2, rel=0.2)


@pytest.mark.parametrize("count", [9, 40])
def test_order_and_padding_of_trials_change_nothing(trials, count):
    x, theta = 0.4 * torch.randn(count, 2), 0.1 * torch.randn(5, 2)
    other = torch.cat([x, torch.full((3, 2), NAN)])[torch.randperm(count + 3)]
    for call in (trials.log_prob, lambda theta, x: trials.log_likelihood(x, theta)):
        torch.testing.assert_close(call(theta, x), call(theta, other), rtol=1e-4, atol=1e-3)


def test_check_ignores_the_order_of_trials_and_refuses_too_many(trials):
    x = 0.4 * torch.randn(40, 2)
    assert trials.check(x[:9]).p_value == approx(trials.check(x[:9].flip(0)).p_value, abs=0.01)
    with pytest.raises(ValueError, match="40 points"):
        trials.check(x)


@pytest.mark.parametrize("exchangeable", [False, True])
def test_check_flags_replicates_that_disagree(train, shift, exchangeable):
    theta = shift.prior.sample((2000,))
    x = shift.simulate(theta[:, None].expand(-1, 10, -1).clone())
    posterior = train(shift.prior, theta, x, epochs=30, exchangeable=exchangeable)
    assert posterior.check(torch.tensor([[-0.9, -0.9], [0.9, 0.9]]).repeat(5, 1)).p_value < 0.01


@pytest.fixture(scope="module")
def line(train):
    """A straight line, observed at eight random times."""
    torch.manual_seed(0)
    prior = BoxUniform(-2 * torch.ones(2), 2 * torch.ones(2))
    theta, times = prior.sample((4000,)), 1970 + 2 * torch.rand(4000, 8)
    x = theta[:, :1] + theta[:, 1:] * (times - 1971) + 0.3 * torch.randn(4000, 8)
    return train(prior, theta, x, locations=times)


@pytest.mark.parametrize(
    "times", [[-0.9, -0.2, 0.1, 0.5, 0.9], [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, -0.1]]
)
def test_irregular_times_give_least_squares(line, times):
    design = torch.stack([torch.ones(len(times)), torch.tensor(times)], 1)
    x = design @ torch.tensor([0.2, -0.4]) + 0.3 * torch.randn(len(times))
    spread = 0.3 * (design.T @ design).inverse().diag().sqrt()
    draws = line.sample(4000, x, locations=1971 + design[:, 1])
    assert ((draws.mean(0) - design.pinverse() @ x).abs() < 0.5 * spread).all()
    assert draws.std(0) == approx(spread, rel=0.25)


def test_points_move_with_their_locations(line):
    times, theta, order = 1970 + 2 * torch.rand(7), 0.2 * torch.randn(4, 2), torch.randperm(7)
    x = 0.3 * torch.randn(7)
    for call in (line.log_prob, lambda theta, x, **k: line.log_likelihood(x, theta, **k)):
        shuffled = call(theta, x[order], locations=times[order])
        torch.testing.assert_close(call(theta, x, locations=times), shuffled, rtol=1e-4, atol=1e-3)


def test_prediction_at_new_locations(line):
    line.set_default_x([-1.0, -1.0, 0.0, 0.0, NAN], locations=[1970.1, 1970.1, 1971, 1971, 1971.45])
    assert line.predict(2000)[:, 4].mean() == approx(0.5, abs=0.15)
    assert line.with_prior({0: Normal(0.0, 0.1)}).sample(500)[:, 0].std() < 0.1
    assert line.simulate([[0.0, 1.0]] * 500, locations=[1970.5, 1971.5]).mean(0) == approx(
        [-0.5, 0.5], abs=0.1
    )
    assert (
        line.to_inference_data([0.0, 0.1], 8, locations=[1970.5, 1971.5]).observed_data["entry"][0]
        == 1970.5
    )


def test_locations_are_required_and_checked(line, posterior, shift):
    with pytest.raises(ValueError, match="pass `locations=`"):
        line.sample(1, [0.0, 0.1])
    with pytest.raises(ValueError, match=r"locations have shape \(3,\)"):
        line.sample(1, [0.0, 0.1], locations=[1970, 1971, 1972])
    with pytest.warns(UserWarning, match="locations outside"):
        line.sample(1, [0.0, 0.1], locations=[0, 1])
    with pytest.raises(ValueError, match="trained without"):
        posterior.sample(1, shift.x, locations=[0, 1])


def test_long_series_is_pooled_and_still_completed(train):
    theta = 2 * torch.rand(600, 1) - 1
    x = theta + torch.randn(600, 1200)
    posterior = train(Uniform(-1.0, 1.0), theta, x, epochs=50)
    assert (posterior.sample_batched(200, x[:50]).mean(0) - theta[:50]).abs().mean() < 0.06
    filled = posterior.predict(2, x[0].where(torch.arange(1200) < 600, NAN))
    assert filled[:, 600:].std() == approx(1, abs=0.2)


def test_everything_at_once(train, tmp_path):
    """Trials with covariates and transposed channels, a discrete parameter, a prior and a gap."""
    prior = {"slope": Uniform(0.1, 1.0), "sign": stats.bernoulli(0.5), "level": Normal(0.0, 1.0)}
    theta = torch.stack([0.1 + 0.9 * torch.rand(600), torch.rand(600).round(), torch.randn(600)], 1)
    places = torch.rand(600, 6, 2)
    x = torch.stack(
        [theta[:, :1] * places[..., 0], theta[:, 1:2] + theta[:, 2:] * places[..., 1]], 1
    )
    x = (x + 0.1 * torch.randn_like(x)).transpose(1, 2)
    posterior = train(prior, theta, x, locations=places, epochs=3, exchangeable=True)
    posterior = posterior.with_prior({"sign": stats.bernoulli(0.8)}).given({"slope": 0.1})
    posterior.set_default_x(x[0, :4].index_fill(1, torch.tensor([0]), NAN), locations=places[0, :4])
    posterior.save(tmp_path / "file")
    loaded = load(tmp_path / "file")
    assert torch.equal(loaded.sample(9, seed=0), posterior.sample(9, seed=0))
    assert torch.equal(loaded.predict(3)[..., 1], x[0, :4, 1].expand(3, 4))
    assert loaded.check().residuals[:, 0].isnan().all()
    assert loaded.to_inference_data(num_samples=8).posterior_predictive["x"].shape == (4, 2, 4, 2)
