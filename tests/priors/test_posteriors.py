"""Trained posteriors under a Dirichlet, a vector by name, and a prior known by its draws."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as td

from ace_sbi import ACE, Engine, Grid, Settings, Task, fit, load

COUNTS = [30.0, 15.0, 5.0]


def trained(prior, theta, x):
    inference = ACE(prior, seed=0, show_progress_bars=False).append_simulations(theta, x)
    inference.train(max_num_epochs=40)
    return inference.build_posterior()


def assert_right(draws, mean, deviation):
    assert (np.abs(draws.mean(0).numpy() - mean) < 0.3 * deviation).all()
    assert (np.abs(np.log(draws.std(0).numpy() / deviation)) < np.log(1.3)).all()


def assert_dirichlet(draws, *alpha):
    assert (draws >= 0).all()
    np.testing.assert_allclose(draws.sum(1), 1, atol=1e-6)
    assert_right(draws, stats.dirichlet.mean(alpha), stats.dirichlet.var(alpha) ** 0.5)


@pytest.fixture(scope="module")
def shares():
    torch.manual_seed(0)
    prior = td.Dirichlet(torch.ones(3))
    theta = prior.sample((2000,))
    return trained({"p": prior}, theta, td.Multinomial(50, theta).sample()).set_default_x(COUNTS)


def test_counts_update_a_dirichlet(shares):
    draws, truth = shares.sample((4000,), seed=0), td.Dirichlet(torch.tensor([31.0, 16.0, 6.0]))
    assert_dirichlet(draws, 31, 16, 6)
    assert abs((shares.log_prob(draws) - truth.log_prob(draws)).mean()) < 0.15
    assert shares.log_prob([[0.5, 0.3, 0.3], [0.7, 0.4, -0.1]]).isneginf().all()
    assert shares.map().sum().item() == pytest.approx(1)
    np.testing.assert_allclose(shares.map()[0], truth.mode, atol=0.04)
    assert shares.to_inference_data(num_samples=8, seed=0).posterior["p"].shape == (4, 2, 3)


def test_a_dirichlet_is_replaced_fixed_and_saved(shares, tmp_path):
    informed = shares.with_prior({"p": stats.dirichlet([10, 10, 5])})
    assert_dirichlet(informed.sample((4000,), seed=0), 40, 25, 10)
    fixed = informed.given({"p[0]": 0.5})
    draws = fixed.sample((4000,), seed=0)
    assert (draws[:, 0] == 0.5).all()
    assert_dirichlet(2 * draws[:, 1:], 25, 10)
    fixed.save(tmp_path / "shares")
    assert torch.equal(load(tmp_path / "shares").sample((4000,), seed=0), draws)
    whole = shares.given({"p": [0.5, 0.25, 0.25]}).sample((2,), seed=0)
    assert whole.tolist() == [[0.5, 0.25, 0.25]] * 2
    for call, message in [
        (lambda: shares.given({"p[2]": 0.1}), "one minus the other shares"),
        (lambda: shares.given({"p": [0.5, 0.5, 0.5]}), "sum to one"),
        (lambda: shares.with_prior({"p": stats.uniform()}), "only a Dirichlet"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_vector_by_name():
    torch.manual_seed(0)
    theta = torch.randn(2000, 3)
    prior = {"b": stats.Normal(), "w": td.Normal(torch.zeros(2), 1)}
    x = theta + torch.randn_like(theta)
    posterior = trained(prior, {"w": theta[:, 1:], "b": theta[:, 0]}, x).set_default_x([1, 0, -1])
    assert posterior.parameter_names == ["b", "w[0]", "w[1]"]
    assert_right(posterior.sample((4000,), seed=0), [0.5, 0, -0.5], 0.5**0.5)
    informed = posterior.with_prior({"w": td.Normal(torch.tensor([0.5, 0.0]), 0.5)})
    assert_right(informed.sample((4000,), seed=0), [0.5, 0.4, -0.2], np.sqrt([0.5, 0.2, 0.2]))
    assert (posterior.given({"w": [1, -1]}).sample((9,))[:, 1:] == torch.tensor([1, -1])).all()
    exported = posterior.to_inference_data(num_samples=8, seed=0).posterior
    assert {name: v.shape for name, v in exported.items()} == {"b": (4, 2), "w": (4, 2, 2)}


def test_ordered_simulations_give_ordered_draws():
    torch.manual_seed(0)
    theta = torch.rand(2000, 2).sort().values
    posterior = trained(None, theta, theta + 0.1 * torch.randn_like(theta))
    a, b = posterior.sample((10_000,), x=[0.5, 0.5], seed=0).T
    assert (a > b).double().mean() < 0.005
    gap = stats.halfnorm(scale=0.02**0.5)
    assert_right(b - a, gap.mean(), gap.std())


def test_a_task_takes_vectors_and_shares():
    def generate(latents):
        return torch.cat([latents["p"], latents["w"]], 1) + torch.randn(len(latents["w"]), 5)

    latents = {"p": stats.dirichlet([1, 2, 3]), "w": stats.norm([0, 1])}
    task = Task(latents, generate, Grid((5,), (1,)))
    engine = Engine(fit(task, Settings(steps=5), seed=0, progress=False).network)
    assert engine.names == ("p[0]", "p[1]", "p[2]", "w[0]", "w[1]")
    draws = engine.condition(torch.zeros(1, 5)).sample(500, seed=0)[:, 0, :3]
    assert (draws >= 0).all()
    np.testing.assert_allclose(draws.sum(1), 1)
    with pytest.raises(ValueError, match="must be independent"):
        Task(
            {"w": stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])},
            generate,
            Grid((5,), (1,)),
        )
