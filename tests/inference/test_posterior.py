"""Drawing and scoring, against the exact posterior."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.inference.posteriors import DirectPosterior
from scipy import stats

from tests.tolerance import approx

NAN = float("nan")


def test_posterior_is_right(posterior, shift):
    assert isinstance(posterior, DirectPosterior)
    shift.assert_right(posterior.sample((4000,), x=shift.x))


def test_shapes_are_those_of_sbi(posterior, shift):
    theta, x = shift.pairs(5)
    assert posterior.sample(x=x[0]).shape == (2,)
    assert posterior.sample(7, x[0]).shape == (7, 2)
    assert posterior.sample((0,), x[0]).shape == (0, 2)
    assert posterior.sample(torch.Size([3, 4]), x[:1]).shape == (3, 4, 2)
    assert posterior.sample_batched((3, 4), x).shape == (3, 4, 5, 2)
    assert posterior.log_prob(theta, x[0]).shape == (5,)
    assert posterior.log_prob(theta[0], x[0]).shape == (1,)
    assert posterior.log_prob_batched(theta.expand(3, 5, 2), x).shape == (3, 5)
    assert posterior.set_default_x(x[0]).map().shape == (1, 2)
    assert posterior.sample(3).dtype == posterior.log_prob(theta).dtype == torch.float32


def test_batched_calls_agree_with_single_ones(posterior, shift):
    theta, x = shift.pairs(6)
    singles = torch.stack([posterior.log_prob(theta, row) for row in x], 1)
    batched = posterior.log_prob_batched(theta[:, None].expand(6, 6, 2), x)
    torch.testing.assert_close(batched, singles, rtol=1e-3, atol=1e-3)
    means = torch.stack([posterior.sample(5000, row).mean(0) for row in x])
    torch.testing.assert_close(posterior.sample_batched(5000, x).mean(0), means, rtol=0, atol=0.01)


@pytest.mark.parametrize("x", [(0.3, -0.5), (0.99, -0.99), (0.3, NAN)])
def test_draws_follow_log_prob_which_integrates_to_one(posterior, shift, x):
    grid, mass = shift.mass(posterior, x)
    draws = posterior.sample(20_000, x)
    assert mass.sum() == approx(1, abs=0.01)
    assert (draws.abs() < 1).all()
    for corner in draws[:20]:
        share = (draws < corner).all(1).float().mean()
        assert share == approx(mass[(grid < corner).all(1)].sum(), abs=0.02)


def test_log_prob_is_minus_infinity_outside_the_prior(posterior, shift):
    scores = posterior.log_prob([[1.01, 0], [0, -7], [NAN, 0], [1, -1]], shift.x)
    assert scores[:3].isneginf().all()
    assert scores[3].isfinite()


def test_corner_gives_the_truncated_normal(posterior):
    exact = stats.truncnorm(-19.9, 0.1, 0.99, 0.1)
    draws = posterior.sample(4000, [0.99, -0.99]).abs()
    assert draws.mean(0) == approx(exact.mean(), abs=0.02)
    assert draws.std(0) == approx(exact.std(), rel=0.25)


def test_map_is_the_highest_point(posterior, shift):
    grid, _ = shift.mass(posterior, shift.x, side=300)
    mode = posterior.map(shift.x)
    assert posterior.log_prob(mode, shift.x) >= posterior.log_prob(grid, shift.x).max() - 1e-4
    assert mode[0] == approx(shift.x, abs=0.04)


def test_missing_entry_leaves_its_parameter_uniform(posterior, shift):
    draws = posterior.sample(4000, [0.3, NAN])
    shift.assert_right(draws, columns=[0])
    assert stats.kstest(draws[:, 1], stats.uniform(-1, 2).cdf).statistic < 0.06


def test_no_data_gives_the_prior(posterior):
    for column in posterior.sample(4000, [NAN, NAN]).T:
        assert stats.kstest(column, stats.uniform(-1, 2).cdf).statistic < 0.06


def test_far_observation_warns_and_stays_inside(posterior):
    with pytest.warns(UserWarning, match="unlike every simulation"):
        draws = posterior.sample(1000, [3.0, 3.0])
    assert (draws.abs() < 1).all()


@pytest.mark.parametrize(
    "x",
    [
        [0.25, None],
        [[0.25, NAN]],
        np.array([0.25, NAN]),
        np.ma.array([0.25, 7], mask=[False, True]),
        pd.Series([0.25, pd.NA], dtype="Float64"),
        pd.DataFrame([[0.25, NAN]]),
    ],
)
def test_every_form_of_an_observation_gives_the_same_draws(posterior, x):
    assert torch.equal(
        posterior.sample(5, x, seed=1), posterior.sample(5, torch.tensor([0.25, NAN]), seed=1)
    )


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([0.1, 0.2, 0.3], r"\(3,\).*\(2,\)"),
        ([0.1, float("inf")], r"x\[1\] is inf"),
        ([0.1, "a"], r"x\[1\] is the text 'a'"),
        (torch.zeros(3, 2), "3 observations.*sample_batched"),
        (None, "set_default_x"),
    ],
)
def test_bad_observation_is_named(posterior, x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        posterior.sample(5, x)


def test_bad_parameters_are_named(posterior, shift):
    with pytest.raises(ValueError, match=r"\(4, 3\).*\(N, 2\)"):
        posterior.log_prob(torch.zeros(4, 3), shift.x)
    with pytest.raises(ValueError, match="3 observations"):
        posterior.log_prob_batched(torch.zeros(5, 4, 2), torch.zeros(3, 2))


def test_seeds_repeat_and_leave_the_global_generator_alone(posterior, shift):
    state = torch.get_rng_state()
    other = posterior.with_prior({"a": stats.norm(0.3, 0.1)})
    for draw in (posterior.sample, other.sample, posterior.sample_batched, posterior.predict):
        first = draw(50, [0.3, NAN], seed=3)
        assert torch.equal(first, draw(50, [0.3, NAN], seed=3))
        assert not torch.equal(first, draw(50, [0.3, NAN], seed=4))
    assert torch.equal(state, torch.get_rng_state())
    first = posterior.sample(5, shift.x)
    assert not torch.equal(first, posterior.sample(5, shift.x))
    torch.set_rng_state(state)
    assert torch.equal(first, posterior.sample(5, shift.x))


def test_changing_an_observation_in_place_changes_the_posterior(posterior):
    x = torch.tensor([0.3, -0.5], dtype=torch.float64)
    posterior.sample(5, x)
    assert posterior.sample(1000, x.neg_()).mean(0) == approx([-0.3, 0.5], abs=0.04)


def test_copies_and_threads_draw_alike(posterior, shift):
    posterior = posterior.with_prior({"a": stats.norm(0.3, 0.1)})
    x = shift.pairs(8)[1] * 0.1 + shift.x
    expected = [posterior.sample(100, row, seed=0) for row in x]
    for other in (pickle.loads(pickle.dumps(posterior)), copy.deepcopy(posterior)):
        assert torch.equal(other.sample(100, x[0], seed=0), expected[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda row: posterior.sample(100, row, seed=0), x))
    torch.testing.assert_close(found, expected)


def test_numbered_columns_in_another_order_are_matched(posterior):
    swapped = pd.Series([0.25, -0.5])[[1, 0]]
    assert torch.equal(
        posterior.sample(5, swapped, seed=1), posterior.sample(5, [0.25, -0.5], seed=1)
    )
