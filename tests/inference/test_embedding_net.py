"""A user's own embedding network, and a user's own architecture."""

import pytest
import torch
from sbi.neural_nets import embedding_nets as nets
from torch import nn

from ace_sbi import ACE, Architecture, load
from tests.tolerance import approx


def mlp(*layers):
    return nn.Sequential(nn.Linear(2, 16), nn.SiLU(), *layers, nn.Linear(16, 6))


@pytest.fixture(scope="module")
def embedded(train, shift):
    torch.manual_seed(0)
    return train(shift.prior, *shift.pairs(), embedding_net=mlp())


def test_the_module_is_trained_with_the_rest(embedded, shift):
    shift.assert_right(embedded.sample(4000, shift.x))
    prior = {0: torch.distributions.Normal(0.1, 0.1)}
    assert embedded.with_prior(prior).sample(4000, shift.x)[:, 0].mean() == approx(0.2, abs=0.03)
    assert embedded.diagnose(seed=0).coverage(0.9) == approx([0.9, 0.9], abs=0.08)
    assert embedded.to_inference_data(shift.x, 8).posterior["theta_0"].shape == (4, 2)


def test_the_file_holds_its_weights_but_not_its_code(embedded, posterior, shift, tmp_path):
    embedded.save(tmp_path / "file")
    loaded = load(tmp_path / "file", embedding_net=mlp())
    assert torch.equal(loaded.sample(9, shift.x, seed=0), embedded.sample(9, shift.x, seed=0))
    with pytest.raises(ValueError, match=r"load\(path, embedding_net=...\)"):
        load(tmp_path / "file")
    with pytest.raises(ValueError, match="do not fit the embedding"):
        load(tmp_path / "file", embedding_net=nn.Linear(2, 6))
    posterior.save(tmp_path / "plain")
    with pytest.raises(ValueError, match="without an `embedding_net`"):
        load(tmp_path / "plain", embedding_net=mlp())


def test_hidden_entries_are_refused_with_the_reason(embedded, train, shift):
    theta, x = shift.pairs(300)
    x[0, 0] = torch.nan
    for call in (
        lambda: embedded.sample(1, x[0]),
        lambda: embedded.diagnose(missing=0.5),
        lambda: train(shift.prior, theta, x, embedding_net=mlp()),
    ):
        with pytest.raises(ValueError, match="cannot read hidden entries"):
            call()


def test_failed_runs_never_reach_the_module(train, shift):
    theta, x = shift.pairs(300)
    x[:9] = torch.nan
    with pytest.warns(UserWarning, match="unusable"):
        posterior = train(shift.prior, theta, x, epochs=2, embedding_net=mlp())
    assert posterior.log_prob(theta, shift.x).isfinite().all()


def test_a_seed_fixes_dropout_and_frozen_weights_stay(train, shift):
    module = mlp(nn.BatchNorm1d(16), nn.Dropout(0.1))
    module[0].requires_grad_(False)
    first, second = (
        train(shift.prior, *shift.pairs(300), epochs=2, embedding_net=module) for _ in range(2)
    )
    assert torch.equal(first.sample(9, shift.x, seed=0), second.sample(9, shift.x, seed=0))
    trained = first.posterior_estimator.embedding_net
    assert torch.equal(trained[0].weight, module[0].weight)
    assert not torch.equal(trained[4].weight, module[4].weight)
    assert trained[2].running_mean.any()
    assert not trained.training


SBI_NETWORKS = {
    "fully connected": ((12,), lambda: nets.FCEmbedding(12)),
    "series": ((32,), lambda: nets.CNNEmbedding((32,))),
    "image": ((16, 16), lambda: nets.CNNEmbedding((16, 16), kernel_size=3)),
    "channels first": ((2, 16, 16), lambda: nets.CNNEmbedding((16, 16), 2, kernel_size=3)),
    "causal": ((32,), lambda: nets.CausalCNNEmbedding((32,), pool_kernel_size=4)),
    "trials": ((6, 2), lambda: nets.PermutationInvariantEmbedding(nets.FCEmbedding(2), 20)),
    "recurrent": ((8, 2), lambda: nets.LRUEmbedding(2, 8)),
    "spectral": ((1, 32), lambda: nets.SpectralConvEmbedding(1, modes=4)),
    "lazy": ((5,), lambda: nn.LazyLinear(4)),
}


@pytest.mark.parametrize(("shape", "build"), SBI_NETWORKS.values(), ids=SBI_NETWORKS)
def test_sbis_networks_learn(train, shape, build, tmp_path):
    theta = torch.rand(280, 1)
    x = theta.view(-1, *[1] * len(shape)) + 0.1 * torch.randn(280, *shape)
    prior = torch.distributions.Uniform(0.0, 1.0)
    posterior = train(prior, theta, x, epochs=60, embedding_net=build())
    assert (posterior.sample_batched(50, x).mean(0) - theta).std() < 0.6 * theta.std()
    posterior.save(tmp_path / "file")
    loaded = load(tmp_path / "file", embedding_net=build())
    assert torch.equal(loaded.sample(3, x[0], seed=0), posterior.sample(3, x[:1], seed=0))


def test_padded_trials_reach_a_module_that_takes_them(train, shift):
    theta = shift.prior.sample((300,))
    x = theta[:, None] + 0.3 * torch.randn(300, 6, 2)
    x[::2, 4:] = torch.nan
    module = nets.PermutationInvariantEmbedding(nets.FCEmbedding(2), 20)
    posterior = train(shift.prior, theta, x, epochs=2, embedding_net=module, exchangeable=True)
    padded, short = (posterior.log_prob(theta[:5], each) for each in (x[0], x[0, :4]))
    torch.testing.assert_close(padded, short, atol=1e-3, rtol=1e-3)


def test_a_module_that_does_not_fit_says_what_it_got(train, shift):
    with pytest.raises(ValueError, match=r"of shape \(2, 2\)"):
        train(shift.prior, *shift.pairs(300), embedding_net=nn.Linear(3, 4))
    with pytest.raises(TypeError, match="must be a torch module"):
        ACE(shift.prior, embedding_net=lambda x: x)


def test_an_architecture_sets_the_size(train, shift, tmp_path):
    posterior = train(shift.prior, *shift.pairs(300), epochs=1, architecture=Architecture(16, 1))
    posterior.save(tmp_path / "file")
    network = load(tmp_path / "file").posterior_estimator.net
    assert (network.width, len(network.blocks)) == (16, 1)
    with pytest.raises(ValueError, match="multiple of 3 heads"):
        Architecture(heads=3)
