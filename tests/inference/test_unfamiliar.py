"""Observations that are unlike the simulations, and weights loaded without their scales."""

import io
import warnings

import pandas as pd
import pytest
import torch
from torch.distributions import Independent, Normal, Poisson, Uniform

from ace_sbi import ACE, ACEPosterior, load
from ace_sbi.simulators import OUP

NAN = float("nan")


def alarms(posterior, x):
    """Count the observations that get the warning, which does not depend on the network."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        for row in x:
            posterior.posterior_estimator.condition(posterior._many(row, None))
    return sum("unlike every simulation" in str(warning.message) for warning in caught)


def test_a_series_in_other_units_or_out_of_joint(train, tmp_path):
    simulator = OUP()
    theta = simulator.prior.sample((2000,))
    train(simulator.prior, theta, simulator(theta), epochs=1).save(tmp_path / "file")
    posterior, x = load(tmp_path / "file"), simulator(simulator.prior.sample((1000,)))
    gaps = torch.rand(x.shape) < torch.rand(1000, 1)
    assert alarms(posterior, x) + alarms(posterior, x.masked_fill(gaps, NAN)) <= 6
    x = x[:50].index_fill(1, torch.tensor([0]), NAN)  # The constant start would give it away.
    unrelated = torch.stack([column[torch.randperm(50)] for column in x.T], 1)
    for spoiled in 10 * x, x / 1000, unrelated, unrelated.masked_fill(torch.rand(25) < 0.3, NAN):
        assert alarms(posterior, spoiled) >= 48


def test_the_tail_of_a_prior_is_ordinary_and_a_hollow_is_not(train):
    prior = Independent(Normal(torch.zeros(2), 1), 1)
    theta = prior.sample((2000,))
    posterior = train(prior, theta, theta + 0.1 * torch.randn_like(theta), epochs=1)
    assert alarms(posterior, [[3.5, 0], [2.5, -2.5], [0, 0], [NAN, -3.5], [NAN, NAN]]) == 0
    ring = theta / theta.norm(dim=1, keepdim=True) + 0.03 * torch.randn_like(theta)
    posterior = train(prior, theta, ring, epochs=1)
    assert alarms(posterior, [[0.6, 0.8], [0.1, NAN]]) == 0
    with pytest.warns(UserWarning, match="far from any that were simulated together"):
        posterior.sample(1, [0.1, 0.2])


def test_signs_and_fractions_of_counts(train):
    theta = torch.rand(1000, 1)
    posterior = train(Uniform(0.0, 1.0), theta, theta + torch.rand(1000, 3) ** 2, epochs=1)
    with pytest.warns(UserWarning, match=r"x\[0\] = -0.02 has a sign"):
        posterior.sample(1, [-0.02, -0.01, NAN])
    posterior = train(Uniform(0.0, 1.0), theta, Poisson(5 * theta.expand(-1, 3)).sample(), epochs=1)
    assert alarms(posterior, [[0, 0, 0], [1, 4, 2]]) == 0
    with pytest.warns(UserWarning, match="0.4 lies between"):
        posterior.sample(1, [0.4, 0.2, 1])


def test_trials_in_other_codes_or_units(train):
    theta = 2 * torch.rand(2100, 1) - 1
    choice = (theta + torch.randn(2100, 40)).sign()
    rt = 0.3 + (0.4 * torch.randn(2100, 40) - theta.abs()).exp()
    x = {"rt": rt[:2000], "choice": choice[:2000]}
    posterior = train(Uniform(-1.0, 1.0), theta[:2000], x, epochs=1, exchangeable=True)
    fresh = [
        pd.DataFrame({"choice": c, "rt": t}) for c, t in zip(choice[2000:], rt[2000:], strict=True)
    ]
    ordinary = [table[: 1 + i % 40].sort_values(["choice", "rt"]) for i, table in enumerate(fresh)]
    assert alarms(posterior, ordinary) <= 1
    assert alarms(posterior, [t.assign(rt=t.rt * k) for t in fresh[:10] for k in (1e-3, 1e3)]) == 20
    with pytest.raises(ValueError, match=r"'choice'\] = 0, .* only the values -1, 1"):
        posterior.sample(1, fresh[0].replace(-1, 0))


def test_a_state_dict_carries_the_whole_posterior(posterior, shift):
    file = io.BytesIO()
    torch.save(posterior.posterior_estimator.state_dict(), file)
    theta, x = shift.pairs(300, seed=1)
    other = ACE(shift.prior, show_progress_bars=False).append_simulations(theta, 5 * x + 2)
    estimator = other.train(max_num_epochs=1)
    built_before = ACEPosterior(estimator)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    estimator.load_state_dict(state)
    for loaded in other.build_posterior(), built_before:
        assert torch.equal(loaded.log_prob(theta, shift.x), posterior.log_prob(theta, shift.x))
    with pytest.raises(ValueError, match="lack the scales"):
        estimator.load_state_dict({k: v for k, v in state.items() if k.startswith("net.")})
