"""`train`: sbi's keywords, checkpoints and rounds."""

import pytest
import torch
from sbi.utils import BoxUniform, RestrictedPrior, get_density_thresholder
from torch.distributions import Independent, Normal

from ace_sbi import ACE, load
from ace_sbi.network import Network
from ace_sbi.training.learner import Learner
from tests.tolerance import approx


@pytest.fixture
def inference(shift):
    return ACE(shift.prior, seed=0, show_progress_bars=False).append_simulations(*shift.pairs(500))


def test_epochs_batches_and_resuming(inference, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"training_batch_size": 40, "validation_fraction": 0.2}
    inference.train(max_num_epochs=3, show_train_summary=True, **options)
    assert inference.summary["steps"] == [10, 20, 30]
    assert "3 epochs" in capsys.readouterr().out
    inference.train(max_num_epochs=5, resume_training=True, **options)
    assert inference.summary["epochs_trained"] == [3, 5]
    losses = inference.summary["validation_loss"]
    assert len(losses) == 5
    assert max(losses[3:]) < losses[0]
    assert not list(tmp_path.iterdir())


def test_stop_after_epochs_counts_from_the_best(inference):
    inference.train(stop_after_epochs=2, learning_rate=0.03)
    losses = inference.summary["validation_loss"]
    assert losses.index(min(losses)) == len(losses) - 3


def test_retraining_from_scratch_forgets_the_weights(inference):
    for scratch in (False, False, True):
        inference.train(max_num_epochs=4, retrain_from_scratch=scratch)
    first, second, third = inference.summary["best_validation_loss"]
    assert second < first == third


def test_progress_bar_shows_the_validation_loss(shift, capsys):
    ACE(shift.prior).append_simulations(*shift.pairs(300)).train(max_num_epochs=1)
    assert "validation loss" in capsys.readouterr().err


def test_keywords_that_do_not_apply_say_why(inference, shift):
    with pytest.raises(TypeError, match="its own density estimator"):
        ACE(shift.prior, density_estimator="nsf")
    with pytest.raises(TypeError, match="no data loader"):
        inference.train(dataloader_kwargs={"num_workers": 2})
    with pytest.raises(TypeError, match="posterior_estimator_based_potential"):
        inference.build_posterior(sample_with="mcmc")
    with pytest.raises(ValueError, match="before training"):
        inference.build_posterior()


@pytest.mark.parametrize("seed", [0, None])
def test_interrupted_training_goes_on_to_the_same_result(shift, tmp_path, monkeypatch, seed):
    def run(path, global_seed):
        inference = ACE(shift.prior, seed=seed, show_progress_bars=False)
        inference.append_simulations(*shift.pairs(500))
        torch.manual_seed(global_seed)
        inference.train(max_num_epochs=8, checkpoint=path)
        return inference.build_posterior().sample(20, shift.x, seed=0)

    descend, steps = Learner.descend, []

    def interrupt_once(self, loss, rate, decay, step):
        steps.extend([step] * isinstance(self.network, Network))
        if len(steps) == 20:
            raise KeyboardInterrupt
        descend(self, loss, rate, decay, step)

    unbroken, path = run(None, 1), tmp_path / "run.safetensors"
    monkeypatch.setattr(Learner, "descend", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        run(path, 1)
    assert torch.equal(run(path, 2), unbroken)
    assert steps.count(0) == 1
    with pytest.raises(ValueError, match="not a checkpoint of this training"):
        ACE(shift.prior).append_simulations(*shift.pairs(500, seed=9)).train(checkpoint=path)
    with pytest.raises(ValueError, match="holds a checkpoint"):
        load(path)


def test_posterior_as_proposal_does_not_leak_into_the_result():
    prior, x = Independent(Normal(torch.zeros(2), 1.0), 1), torch.tensor([1.0, -0.5])
    inference, proposal = ACE(prior, seed=0, show_progress_bars=False), prior
    for size in (1000, 3000):
        theta = proposal.sample((size,))
        estimator = inference.append_simulations(
            theta, theta + torch.randn_like(theta), proposal
        ).train()
        proposal = inference.build_posterior(estimator).set_default_x(x)
    draws = proposal.sample(10_000)
    assert draws.mean(0) == approx(x / 2, abs=0.08)
    assert draws.std(0) == approx([0.5**0.5] * 2, rel=0.1)  # A leak would give 0.6.
    assert proposal.check().p_value > 0.05
    assert proposal.diagnose(num_samples=100).coverage(0.9) == approx([0.9, 0.9], abs=0.06)


@pytest.mark.parametrize("declared", [True, False])
def test_truncated_rounds(inference, shift, declared):
    inference.train()
    first = inference.build_posterior().set_default_x(shift.x)
    accept = get_density_thresholder(first, quantile=1e-3, num_samples_to_estimate_support=20_000)
    proposal = RestrictedPrior(shift.prior, accept)
    theta = proposal.sample((1000,), print_rejected_frac=False)
    assert (theta - shift.x).abs().mean() < 0.3
    inference.append_simulations(theta, shift.simulate(theta), proposal if declared else None)
    if not declared:
        with pytest.raises(ValueError, match="does not follow the prior"):
            inference.train()
    inference.train(force_first_round_loss=not declared, discard_prior_samples=declared)
    shift.assert_right(inference.build_posterior().sample(4000, shift.x))


def test_only_a_truncated_proposal_can_do_without_the_prior(shift):
    def train(proposal):
        theta = proposal.sample((1000,))
        inference = ACE(shift.prior, seed=0, show_progress_bars=False)
        inference.append_simulations(theta, shift.simulate(theta), proposal).train()
        return inference.build_posterior()

    posterior = train(BoxUniform(shift.x - 0.45, shift.x + 0.45))
    shift.assert_right(posterior.sample(4000, shift.x))
    with pytest.raises(ValueError, match="needs the whole prior"):
        posterior.given({0: -0.5})
    with pytest.raises(ValueError, match="some from the prior"):
        train(Independent(Normal(shift.x, 0.1), 1))


def test_proposed_parameters_outside_the_prior_are_left_out(inference, shift):
    proposal = Independent(Normal(shift.x, 0.5), 1)
    theta = proposal.sample((300,))
    outside = int((theta.abs() > 1).any(1).sum())
    with pytest.warns(UserWarning, match=f"{outside} of 300 proposed parameters lie outside"):
        inference.append_simulations(theta, shift.simulate(theta), proposal)


def test_rounds_with_other_gaps_do_not_leak_either():
    """The second round lacks a column, so the network can tell which round a row is from."""
    prior, x = Normal(0.0, 1.0), torch.tensor([1.0, torch.nan])
    inference = ACE(prior, seed=0, show_progress_bars=False)
    for proposal, size, gaps in ((prior, 2000, 0), (Normal(0.5, 0.7), 2000, 0 * x)):
        theta = proposal.sample((size, 1))
        inference.append_simulations(theta, theta + torch.randn(size, 2) + gaps, proposal)
    inference.train()
    draws = inference.build_posterior().sample(10_000, x)
    assert (draws.mean().item(), draws.std().item()) == approx((0.5, 0.5**0.5), abs=0.06)


def test_simulations_beyond_the_earlier_range_start_a_fresh_network(shift):
    theta, x = shift.pairs(600)
    x[:300, 1] = 0
    inference = ACE(shift.prior, seed=0, show_progress_bars=False)
    for rows in (slice(300), slice(300, None)):
        inference.append_simulations(theta[rows], x[rows]).train(max_num_epochs=1)
    assert inference.build_posterior().simulate(theta)[:, 1].std() > 0.1


def test_a_seed_fixes_training_that_is_large_enough_to_use_threads(train):
    prior = BoxUniform(-torch.ones(10), torch.ones(10))
    theta = prior.sample((1000,))
    x = theta + 0.1 * torch.randn_like(theta)
    first, second = (train(prior, theta, x, epochs=5).sample(9, x[0], seed=0) for _ in range(2))
    assert torch.equal(first, second)
