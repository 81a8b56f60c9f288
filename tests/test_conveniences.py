"""Input as users hold it: home folders, labelled columns, NumPy's numbers and generators."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from ace_sbi import ACE, Engine, Points, Settings, Task, fit, load, minimize, run_simulations
from ace_sbi.optimization.surrogate import pretrained
from ace_sbi.simulators import SIR


@pytest.fixture
def task():
    def generate(latents):
        times = torch.rand(len(latents["slope"]), 5)
        return latents["slope"][:, None] * times, times

    return Task({"slope": stats.norm()}, generate, Points(((np.float32(0), torch.tensor(1.0)),)))


def barely_trained(prior, size):
    torch.manual_seed(0)
    theta = torch.rand(100 * size, size)
    inference = ACE(prior, seed=0, show_progress_bars=False)
    inference.append_simulations(theta, torch.randn(len(theta), 2)).train(max_num_epochs=1)
    return inference.build_posterior()


def test_a_checkpoint_in_the_home_folder_is_resumed(task, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = {"checkpoint": "~/run", "seed": 0, "progress": False}
    first = fit(task, Settings(steps=3), **options)
    task.batch = None  # A finished run needs no more.
    assert fit(task, Settings(steps=3), **options).history == first.history


def test_bounds_of_any_numeric_type_are_saved(task, tmp_path):
    Engine(fit(task, Settings(steps=1), progress=False).network).save(tmp_path / "file")
    assert load(tmp_path / "file").network.schema.layout.bounds == ((0.0, 1.0),)


def test_no_steps_is_refused():
    with pytest.raises(ValueError, match="steps must be a whole number"):
        Settings(steps=0)


def test_shards_take_columns_by_name():
    theta = pd.DataFrame({"beta": [0.5, 1.0], "gamma": [0.1, 0.2]})
    one, other = (
        run_simulations(SIR(), table, seed=0, progress=False).x
        for table in (theta, theta[["gamma", "beta"]])
    )
    assert one.equal(other)


def test_a_seed_fixes_a_numpy_simulator_that_works_in_place():
    def simulator(theta):
        return theta.add_(5).numpy() + np.random.normal(size=theta.shape)  # noqa: NPY002

    posterior = barely_trained({name: stats.uniform() for name in "ab"}, 2)
    one, other = (posterior.to_inference_data([0, 0], 8, simulator=simulator, seed=0) for _ in "12")
    assert (one.posterior_predictive["x"] == other.posterior_predictive["x"]).all()
    assert one.posterior["a"].max() < 1


def test_many_priors_that_are_each_cut_off_can_be_drawn_from():
    posterior = barely_trained({f"p{i}": stats.uniform() for i in range(30)}, 30)
    with pytest.warns(UserWarning, match="cut off") as caught:
        changed = posterior.with_prior(dict.fromkeys(range(30), stats.uniform(-1, 2)))
    assert {warning.filename for warning in caught} == {__file__}
    draws = changed.posterior_estimator.prior_draws(500, torch.Generator().manual_seed(0))
    assert stats.kstest(draws.flatten(), "uniform").pvalue > 0.01


def test_the_mode_has_the_given_values_wherever_it_starts():
    posterior = barely_trained({name: stats.uniform() for name in "ab"}, 2).given({"a": 0.25})
    assert posterior.map([0, 0], init_method=torch.rand(9, 2))[0, 0] == 0.25


def test_a_search_is_not_resumed_under_another_seed(tmp_path):
    options = {"budget": 3, "checkpoint": tmp_path / "run", "progress": False}
    minimize(np.sum, [(0, 1)], seed=0, **options)
    with pytest.raises(ValueError, match="the seed"):
        minimize(np.sum, [(0, 1)], seed=1, **options)


def test_the_search_network_says_how_to_ask_it():
    with pytest.raises(ValueError, match="Optimizer"):
        Engine(pretrained()).condition([[0.0]])


@pytest.mark.filterwarnings("error:x is unlike")
def test_extreme_held_out_simulations_are_diagnosed_without_a_warning():
    posterior = barely_trained({name: stats.uniform() for name in "ab"}, 2)
    posterior.posterior_estimator.record.held_out.x[0] = 1e6
    assert len(posterior.diagnose(seed=0).ranks) == 20
