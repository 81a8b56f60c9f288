"""`infer`, against exact posteriors and as users call it."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.utils import BoxUniform
from scipy import stats

from ace_sbi import ACE, infer, load
from ace_sbi.inference.fitting import Effort
from ace_sbi.inference.sequential import trainer
from tests.tolerance import approx

QUIET = {"seed": 0, "show_progress_bars": False}
BOX = BoxUniform(-torch.ones(2), torch.ones(2))
X = torch.tensor([0.3, -0.5])


def shift(theta, noise=0.1):
    return theta + noise * torch.randn_like(theta)


@pytest.fixture
def hasty(monkeypatch):
    """Barely train, where only the plumbing is under test."""
    for name in ("DRAFT", "FOCUSED"):
        monkeypatch.setattr(trainer, name, Effort(4, 4, 4))
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.fixture(scope="module")
def sharp():
    """The posterior is a ridge, thousands of times narrower than the prior."""
    prior, calls = {"a": stats.norm(0, 10), "b": stats.uniform(-50, 100)}, []

    def simulator(theta):
        calls.append(theta)
        a, b = theta.T
        return torch.stack([shift(a + b, 0.002), shift(a - b, 0.02), shift(0 * a, 1)], 1)

    with warnings.catch_warnings(action="error"):
        return infer(simulator, prior, [3.0, 1.0, math.nan], 1500, **QUIET), calls


def assert_on_ridge(draws):
    total, difference = draws.sum(1), -draws.diff()[:, 0]
    assert (total.mean(), total.std()) == approx((3.0, 0.002), abs=0.0006)
    assert (difference.mean(), difference.std()) == approx((1.0, 0.02), abs=0.006)


def test_rounds_close_in_on_a_sharp_posterior_within_the_budget(sharp):
    posterior, calls = sharp
    assert_on_ridge(posterior.sample((4000,)))
    theta, x = posterior.report.simulations
    assert torch.equal(theta, torch.cat(calls))
    assert (theta.dtype, x.shape) == (torch.float64, (1500, 3))
    assert sum(row.simulations for row in posterior.report.rounds) == 1500
    assert "The rounds settled" in str(posterior.report)


def test_every_call_works_within_the_region(sharp):
    posterior, exact = sharp[0], stats.norm(2, math.hypot(0.002, 0.02) / 2)
    center = -math.log(math.tau * 0.002 * 0.02 / 2)
    assert posterior.log_prob([2.0, 1.0]) == approx([center], abs=0.25)
    assert posterior.map()[0] == approx([2.0, 1.0], abs=0.005)
    assert posterior.log_evidence() == approx(stats.norm(0, 10).logpdf(2) - math.log(200), abs=0.25)
    informed = posterior.with_prior({"a": stats.norm(2.01, exact.std())}).sample(4000)[:, 0]
    assert (informed.mean(), informed.std()) == approx((2.005, exact.std() / 2**0.5), abs=0.002)
    assert posterior.given({"a": 2.005}).sample(1000)[:, 1].mean() == approx(0.995, abs=0.001)
    assert posterior.predict(2000)[:, 2].std() == approx(1, abs=0.15)
    assert posterior.sample(2000, [3.001, 1.0, 0.0]).sum(1).mean() == approx(3.001, abs=0.0006)
    assert posterior.check().p_value > 0.05
    assert posterior.diagnose(num_samples=100).coverage(0.9) == approx([0.9, 0.9], abs=0.1)
    assert float(posterior.to_inference_data().posterior["a"].mean()) == approx(2, abs=0.004)


@pytest.mark.parametrize(
    "leave",
    [
        lambda posterior: posterior.sample(10, [3.5, 1.0, 0.0]),
        lambda posterior: posterior.log_prob([2.0, 1.0], [3.0, 1.2, 0.0]),
        lambda posterior: posterior.sample(10, [3.0, math.nan, 0.0]),
        lambda posterior: posterior.with_prior({"a": stats.norm(2.3, 0.001)}).sample(10),
        lambda posterior: posterior.given({"a": 5.0}).sample(10),
        lambda posterior: posterior.simulate([0.0, 0.0]),
        lambda posterior: posterior.hierarchical(torch.ones(4, 3)),
    ],
)
def test_questions_beyond_the_region_raise(sharp, leave):
    with pytest.raises(ValueError, match="Rounds simulate only near"):
        leave(sharp[0])


def test_the_file_keeps_the_region_and_the_report(sharp, tmp_path):
    sharp[0].save(tmp_path / "file")
    loaded = load(tmp_path / "file")
    assert torch.equal(loaded.sample(50, seed=1), sharp[0].sample(50, seed=1))
    assert str(loaded.report) == str(sharp[0].report)
    with pytest.raises(ValueError, match="Rounds simulate only near"):
        loaded.sample(10, [3.5, 1.0, 0.0])


def test_modes_classes_and_failed_runs():
    """Both signs of `a` fit. Runs fail above b = 0, and two of three classes fit alike."""
    prior = {"a": stats.uniform(-2, 4), "b": stats.norm(), "k": stats.randint(0, 3)}

    def simulator(theta):
        a, b, k = theta.numpy().T
        x = np.stack([abs(a), b, 1.0 * (k > 0)], 1) + 0.1 * np.random.randn(len(a), 3)  # noqa: NPY002
        return np.where(b[:, None] > 0, np.nan, x)

    a, b, k = infer(simulator, prior, [1.0, 0.0, 1.0], 1500, **QUIET).sample(4000).T
    assert (a > 0).double().mean() == approx(0.5, abs=0.12)
    assert (a.abs().mean(), a.abs().std()) == approx((1.0, 0.1), abs=0.03)
    assert b.mean() == approx(-0.08, abs=0.03)
    assert (b > 0.03).double().mean() < 0.03
    assert k.long().bincount() / 4000 == approx([0, 0.5, 0.5], abs=0.12)


def test_a_simulator_that_cannot_give_the_data_is_reported(hasty):
    with pytest.warns(UserWarning, match="No parameters were found for which the simulator"):
        posterior = infer(shift, BOX, [0.0, 9.0], 300, **QUIET)
    assert "x[1] = 9" in str(posterior.report)


def test_a_single_round_is_not_called_settled(hasty):
    theta = BOX.sample((300,))
    with pytest.warns(UserWarning, match="have not settled"):
        posterior = infer(shift, BOX, X, 0, simulations=(theta, shift(theta)), **QUIET)
    assert not posterior.report.settled


@pytest.mark.parametrize(
    ("simulator", "error", "message"),
    [
        (lambda theta: 1 / 0, RuntimeError, "ZeroDivisionError"),
        (lambda theta: theta[0], RuntimeError, "vectorized=False"),
        (lambda theta: theta.repeat(1, 2), ValueError, r"data of shape \(4,\).*x has shape \(2,\)"),
    ],
)
def test_a_broken_simulator_is_stopped_within_its_first_shards(simulator, error, message):
    rows = []
    with pytest.raises(error, match=message):
        infer(lambda theta: rows.append(len(theta)) or simulator(theta), BOX, X, 10**5, **QUIET)
    assert sum(rows) <= 500


def test_a_checkpoint_survives_a_kill_and_takes_a_larger_budget(hasty, tmp_path):
    seen, limit = [], tmp_path / "limit"

    def simulator(theta):
        if limit.exists() and len(seen) >= 70:
            raise KeyboardInterrupt
        seen.extend(map(tuple, theta.tolist()))
        return shift(theta)

    def run(budget, folder=tmp_path / "rounds", x=X):
        return infer(simulator, BOX, x, budget, checkpoint=folder, **QUIET)

    limit.touch()
    with pytest.raises(KeyboardInterrupt):
        run(300)
    limit.unlink()
    resumed = run(300)
    assert len(seen) == len(set(seen)) == 300
    larger = run(400, x=X.tolist())
    assert len(seen) == len(set(seen)) == 400
    assert torch.equal(larger.report.simulations[1][:300], resumed.report.simulations[1])
    assert torch.equal(resumed.sample(9, seed=0), run(300, None).sample(9, seed=0))
    with pytest.raises(ValueError, match="another `x`"):
        run(400, x=-X)
    with pytest.raises(ValueError, match="at least that"):
        run(300)


def test_rows_one_by_one_with_labels_locations_and_earlier_simulations(hasty):
    times, theta = [0.0, 0.5, 2.0], BOX.sample((40,))

    def simulator(row, locations):
        assert (row.shape, row.dtype, locations) == ((2,), torch.float32, times)
        if row[0] < -0.9:
            raise ArithmeticError("too low")
        return pd.DataFrame({"u": shift(row[0].expand(3)), "v": 10 + shift(row[1].expand(3))})

    theta = theta[theta[:, 0] > -0.9]
    earlier = theta, [simulator(row, times)[["v", "u"]] for row in theta]
    x = pd.DataFrame({"v": [9.5] * 3, "u": [0.3] * 3})
    options = {"vectorized": False, "locations": times, "simulations": earlier}
    with pytest.warns(UserWarning, match="runs raised, the first with ArithmeticError"):
        posterior = infer(simulator, BOX, x, 400, **options, **QUIET)
    parameters, data = posterior.report.simulations
    assert len(parameters) == len(theta) + 400
    assert torch.equal(data.isnan().flatten(1).all(1), parameters[:, 0] < -0.9)
    assert data.nanmean((0, 1)) == approx([10, 0], abs=1)
    assert posterior.sample(5).shape == (5, 2)


def test_without_an_observation_the_posterior_serves_any():
    posterior = infer(shift, BOX, num_simulations=600, **QUIET)
    for x in (X, -X):
        assert posterior.sample(2000, x).mean(0) == approx(x, abs=0.04)
    assert posterior.report.simulations[0].shape == (600, 2)


def autoregression(theta):
    path = [torch.zeros(len(theta), dtype=theta.dtype)] * theta.shape[1]
    for noise in torch.randn(40, len(theta)):
        path.append(noise + sum(weight * path[-1 - lag] for lag, weight in enumerate(theta.T)))
    return torch.stack(path[theta.shape[1] :], 1)


def test_rounds_find_the_stable_region_of_a_prior_that_explodes(hasty):
    prior = {name: stats.norm(0, 10) for name in "abc"}
    x = autoregression(torch.tensor([[0.5, -0.2, 0.1]]))[0]
    report = infer(autoregression, prior, x, 1500, **QUIET).report
    sizes = report.simulations[1].abs().amax(1).split([row.simulations for row in report.rounds])
    searches = sum(row.seconds == 0 for row in report.rounds)
    assert (sizes[0] < 1e8).double().mean() < 0.05
    assert (sizes[searches] < 1e8).double().mean() > 0.1
    with pytest.warns(UserWarning, match="nearly all its series explode"):
        infer(autoregression, {name: stats.norm(0, 1000) for name in "abc"}, x, 400, **QUIET)


def test_training_on_series_that_explode_points_to_infer():
    theta = 3 * torch.randn(300, 1, dtype=torch.float64)
    inference = ACE([stats.norm(0, 3)], **QUIET).append_simulations(theta, autoregression(theta))
    with pytest.warns(UserWarning, match="grow without bound.*`infer"):
        inference.train(max_num_epochs=1)


def test_data_that_scatter_too_little_are_reported(hasty):
    def simulator(theta):
        return shift(theta[:, :1].expand(-1, 60), 10.0)

    assert "scatter far less" in infer(simulator, BOX, torch.zeros(60), 300, **QUIET).report.misfit


def test_fields_in_several_processes(hasty):
    def simulator(theta):
        return theta[:, :1, None] + theta[:, 1:, None].exp() * torch.randn(len(theta), 6, 6)

    x = simulator(X[None])[0]
    one, two = (infer(simulator, BOX, x, 300, workers=n, spatial_dims=2, **QUIET) for n in (1, 2))
    assert torch.equal(one.report.simulations[1], two.report.simulations[1])
    assert two.sample(5).shape == (5, 2)
