import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

from ace_sbi.simulators import DriftDiffusion, eight_schools

CASES = [[1.5, 1.2, 0.4, 0.3], [-3.0, 2.5, 0.75, 0.1], [0.0, 0.5, 0.25, 0.6]]


def density(theta, times, choice):
    trials = np.column_stack([times, np.full(len(times), choice)])
    return DriftDiffusion().log_likelihood(trials, theta, pointwise=True)[0].exp().numpy()


@pytest.mark.parametrize("theta", CASES)
def test_the_density_is_that_of_a_long_fourier_series(theta):
    drift, boundary, bias, delay = theta
    t, k = boundary**2 * np.geomspace(0.02, 3, 50), np.arange(1, 200)[:, None]
    series = k * np.exp(-((k * np.pi / boundary) ** 2) * t / 2) * np.sin(k * np.pi * bias)
    factor = np.pi / boundary**2 * np.exp(-drift * boundary * bias - drift**2 * t / 2)
    np.testing.assert_allclose(density(theta, t + delay, 0), factor * series.sum(0), rtol=1e-7)


@pytest.mark.parametrize("theta", CASES)
def test_draws_follow_the_density(theta):
    time, choice = DriftDiffusion(50_000)(theta)[0].double().numpy().T
    grid = theta[3] + np.geomspace(1e-4, 40, 5000)
    lower, upper = (integrate.cumulative_trapezoid(density(theta, grid, c), grid) for c in (0, 1))
    assert lower[-1] + upper[-1] == pytest.approx(1, abs=1e-4)
    below = np.interp(time, grid[1:], lower), lower[-1] + np.interp(time, grid[1:], upper)
    assert stats.kstest(np.where(choice, *below[::-1]), "uniform").pvalue > 1e-4


def test_choices_and_times_have_their_analytic_means():
    drift, boundary, delay = 1.2, 1.5, 0.3
    time, choice = DriftDiffusion(100_000)([drift, boundary, 0.5, delay])[0].T
    mean = delay + boundary / (2 * drift) * math.tanh(boundary * drift / 2)
    assert float(choice.mean()) == pytest.approx(1 / (1 + math.exp(-boundary * drift)), abs=0.005)
    assert float(time.mean()) == pytest.approx(mean, abs=0.005)


def test_a_condition_changes_the_drift():
    plain, paired = DriftDiffusion(), DriftDiffusion(conditions=True)
    theta, ones = [0.5, 1.2, 0.4, 0.3, 1.0], np.ones(100)
    x = paired(theta, ones, seed=0)
    assert torch.equal(x, plain(CASES[0], seed=0))
    expected = plain.log_likelihood(x, CASES[0])
    for locations in (ones, ones[:, None], pd.Series(ones)):
        assert torch.equal(paired.log_likelihood(x, theta, locations=locations), expected)


def test_subjects_may_have_unequal_numbers_of_trials():
    simulator = DriftDiffusion(conditions=True)
    theta = simulator.prior.sample((2,))
    x = simulator(theta, [[0, 1, 0], [1]])
    assert x.isnan().all(2).tolist() == [[False, False, False], [False, True, True]]
    padded = simulator.log_likelihood(x[1], theta[1], [1, np.nan, np.nan], pointwise=True)
    assert padded.tolist() == [[simulator.log_likelihood(x[1, :1], theta[1], [1]).item(), 0, 0]]
    assert simulator(theta[:0], [0, 1]).shape == (0, 2, 2)


def test_a_missing_time_or_choice_is_integrated_out():
    trials = [[0.8, 0], [0.8, 1], [0.8, np.nan], [np.nan, 1], [0.29, 1]]
    lower, upper, either, chance, early = DriftDiffusion().log_likelihood(
        trials, CASES[0], pointwise=True
    )[0]
    grid = 0.3 + np.geomspace(1e-4, 40, 5000)
    mass = integrate.trapezoid(density(CASES[0], grid, 1), grid)
    assert float(either.exp()) == pytest.approx(float(lower.exp() + upper.exp()))
    assert float(chance.exp()) == pytest.approx(mass, abs=1e-4)
    assert early == -math.inf


def test_bad_input_is_named():
    plain, paired = DriftDiffusion(), DriftDiffusion(conditions=True)
    theta = paired.prior.sample((3,))
    for call, message in (
        (lambda: paired(theta), "condition as `locations`"),
        (lambda: plain(CASES, [0, 1]), "conditions=True"),
        (lambda: paired(theta, torch.zeros(2, 5)), "a condition for each trial"),
        (lambda: paired.log_likelihood([[1, 1]], theta, [np.nan]), "NaN as its condition"),
        (lambda: plain.log_likelihood([[1, -1]], CASES), "as 0 or 1"),
        (lambda: plain.log_likelihood([0.5, 0.7], CASES), r"shape \(T, 2\)"),
        (lambda: plain([1, 1, 1.5, 0.3]), "bias in"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_the_eight_schools_are_posteriordbs(data_folder):
    with np.load(data_folder / "posteriordb" / "eight_schools.npz") as published:
        expected = np.column_stack([published["observation"], published["sigma"]])
    np.testing.assert_array_equal(eight_schools()[["effect", "standard_error"]], expected)
