"""The trainer as a file, and the parts of sbi's trainers that scripts use."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from sbi.inference.posteriors.posterior_parameters import (
    DirectPosteriorParameters,
    MCMCPosteriorParameters,
)
from torch import nn
from torch.distributions import Independent, Normal

from ace_sbi import ACE, load


def trainer(prior, *simulations, **options):
    inference = ACE(prior, seed=0, show_progress_bars=False, **options)
    inference.append_simulations(*simulations).train(max_num_epochs=2)
    return inference


def assert_same_future(one, other, shift, proposal=None):
    theta, x = shift.pairs(200, seed=7)
    theta = theta if proposal is None else proposal.sample((200,)).clamp(-1, 1)
    for each in (one, other):
        each.append_simulations(theta, x, proposal).train(max_num_epochs=2)
    draws = [each.build_posterior().sample(9, shift.x, seed=0) for each in (one, other)]
    assert torch.equal(*draws)
    assert one.summary["validation_loss"] == other.summary["validation_loss"]


@pytest.mark.parametrize("case", ["prior", "no prior", "rounds", "module"])
def test_a_loaded_trainer_goes_on_as_the_first_would(shift, tmp_path, case):
    module = {"embedding_net": nn.Linear(2, 4)} if case == "module" else {}
    inference = trainer(None if case == "no prior" else shift.prior, *shift.pairs(300), **module)
    proposal = Independent(Normal(shift.x, 0.1), 1) if case == "rounds" else None
    if proposal is not None:
        theta = proposal.sample((100,))
        inference.append_simulations(theta, shift.simulate(theta), proposal).train(max_num_epochs=1)
    inference.save(tmp_path / "file")
    loaded = load(tmp_path / "file", **{name: nn.Linear(2, 4) for name in module})
    assert loaded.summary == inference.summary
    assert all(map(torch.equal, loaded.get_simulations(), inference.get_simulations()))
    assert_same_future(inference, loaded, shift, proposal)


def test_a_trainer_is_saved_before_training_with_its_labels(shift, tmp_path):
    theta, x = (pd.DataFrame(part.numpy(), columns=["u", "v"]) for part in shift.pairs(300))
    ACE(shift.prior, show_progress_bars=False).save(tmp_path / "empty")
    load(tmp_path / "empty").append_simulations(theta, x).save(tmp_path / "file")
    loaded = load(tmp_path / "file").append_simulations(theta[["v", "u"]], x[["v", "u"]])
    for part in loaded.get_simulations()[:2]:
        assert torch.equal(part[:300], part[300:])
    loaded.train(max_num_epochs=1)
    assert loaded.build_posterior().parameter_names == ["u", "v"]


def test_the_prior_is_still_recognised_as_a_proposal_after_loading(shift, tmp_path):
    trainer(shift.prior, *shift.pairs(300)).save(tmp_path / "file")
    loaded = load(tmp_path / "file").append_simulations(*shift.pairs(50, seed=1), shift.prior)
    assert loaded.get_simulations()[2].all()


def test_simulations_come_back_by_round_as_in_sbi(shift):
    theta, x = shift.pairs(300)
    x[0] = torch.inf
    with pytest.warns(UserWarning, match="unusable"):
        inference = ACE(shift.prior).append_simulations(theta, x)
    proposal = Independent(Normal(shift.x, 0.1), 1)
    for size in (20, 30):
        more = proposal.sample((size,))
        inference.append_simulations(more, more, proposal)
    parameters, data, from_prior = inference.get_simulations()
    assert torch.equal(parameters[:300], theta)
    assert torch.equal(data[:300], x)
    assert from_prior.tolist() == [[True]] * 300 + [[False]] * 50
    assert [len(inference.get_simulations(first)[0]) for first in (1, 2, 3)] == [50, 30, 0]
    parameters.zero_()
    assert torch.equal(inference.get_simulations()[0][:300], theta)


def test_the_summary_has_sbis_keys_and_a_plot(shift):
    inference = trainer(shift.prior, *shift.pairs(300))
    inference.train(stop_after_epochs=1, learning_rate=0.1)
    summary = inference.summary
    assert summary["converged"] == [False, True]
    assert len(summary["epoch_durations_sec"]) == len(summary["validation_loss"])
    figure, axes = inference.plot_summary(["validation_loss"])
    steps, losses = axes[0].lines[0].get_data()
    assert list(losses) == summary["validation_loss"]
    assert (torch.tensor(steps).diff() > 0).all()
    plt.close(figure)
    with pytest.raises(ValueError, match="Use some of"):
        inference.plot_summary("loss")


def test_only_the_parameters_of_a_direct_posterior_are_taken(posterior, shift):
    build, estimator = ACE().build_posterior, posterior.posterior_estimator
    built = build(estimator, posterior_parameters=DirectPosteriorParameters())
    assert torch.equal(built.sample(3, shift.x, seed=0), posterior.sample(3, shift.x, seed=0))
    with pytest.raises(TypeError, match="ACE draws directly"):
        build(estimator, posterior_parameters=MCMCPosteriorParameters())


def test_a_posterior_is_saved_without_its_observation(posterior, shift, tmp_path):
    posterior.set_default_x(shift.x).save(tmp_path / "file", observation=False)
    assert load(tmp_path / "file").default_x is None
