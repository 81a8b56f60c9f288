"""What a search finds, on ordinary objectives and on hard ones."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from torch.distributions import Normal

from ace_sbi import Histogram, Optimizer
from ace_sbi import minimize as loud_minimize

SQUARE = [(-1, 1), (-1, 1)]
PLACE = np.array([0.3, -0.5])


def minimize(*arguments, seed=0, **options):
    return loud_minimize(*arguments, seed=seed, progress=False, **options)


def bowl(x):
    return float(((x - PLACE) ** 2).sum())


def branin(x):
    valley = x[1] - 5.1 * (x[0] / 2 / np.pi) ** 2 + 5 * x[0] / np.pi - 6
    return valley**2 + 10 * (1 - 1 / 8 / np.pi) * np.cos(x[0]) + 10


@pytest.mark.parametrize(("acquisition", "regret"), [("ei", 0.01), ("ts", 0.1), ("mes", 0.1)])
def test_finds_branins_minimum(acquisition, regret):
    result = minimize(branin, [(-5, 10), (0, 15)], acquisition=acquisition)
    assert result.fun - 0.397887 < regret
    assert result.fun == result.func_vals.min() == branin(result.x)
    assert result.x_iters.shape == (result.nfev, 2) == (60, 2)
    assert result.success


def test_follows_a_rotated_ill_conditioned_valley():
    turn = stats.ortho_group.rvs(4, random_state=0) * [1, 3, 10, 30]
    assert minimize(lambda x: (((x - 0.3) @ turn) ** 2).sum(), [(-1, 1)] * 4).fun < 0.05


def test_ignores_irrelevant_dimensions():
    assert minimize(lambda x: bowl(x[[7, 2]]), [(-1, 1)] * 10).fun < 1e-3


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_finds_a_corner(dimension):
    result = minimize(lambda x: x @ (-1.0) ** np.arange(dimension), [(2, 3)] * dimension, 40)
    assert result.x == pytest.approx(2 + np.arange(dimension) % 2, abs=1e-3)


def test_a_constant_objective_is_explored():
    points = minimize(lambda x: 4.0, SQUARE, 32).x_iters
    assert pdist(points).min() > 0.05
    assert (np.histogram2d(*points.T, 2, SQUARE)[0] == 8).all()


def test_a_point_told_many_times_is_not_asked_for():
    optimizer = Optimizer(SQUARE, seed=0)
    optimizer.tell([[0.5, 0.5]] * 30 + [[0, 0]], [1.0] * 30 + [2.0])
    for _ in range(20):
        optimizer.tell(x := optimizer.ask(), 1 + bowl(x))
    assert pdist(optimizer.x[29:]).min() > 0
    assert np.ptp(optimizer.x[31:], axis=0).min() > 0.5


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf, None, 1e30])
def test_learns_to_avoid_failures(failure):
    result = minimize(lambda x: failure if x[0] < 0 else bowl(x), SQUARE, 40)
    assert 0 <= result.fun < 1e-3
    assert (result.x_iters[15:, 0] < 0).mean() < 0.2


@pytest.mark.parametrize("failure", [np.nan, 1e10])
def test_finds_a_small_region_that_does_not_fail(failure):
    result = minimize(lambda x: bowl(x) if bowl(x) < 0.1 else failure, SQUARE)
    assert result.fun < 1e-3


@pytest.mark.parametrize(
    ("factor", "offset", "low", "high"),
    [(1e-12, 0, -1, 1), (1e12, 0, -1, 1), (1e3, 1e9, -1, 1), (1, 0, 1e-9, 1e-8)],
)
def test_rescaling_changes_nothing(factor, offset, low, high):
    def unit(x):
        return 2 * (x - low) / (high - low) - 1

    def bumpy(x):
        return bowl(x) + np.sin(7 * x).sum()

    plain = minimize(bumpy, SQUARE, 20)
    scaled = minimize(lambda x: factor * bumpy(unit(x)) + offset, [(low, high)] * 2, 20)
    assert unit(scaled.x_iters) == pytest.approx(plain.x_iters, abs=1e-6)


def test_under_noise_the_luckiest_draw_is_not_reported():
    reported, luckiest, errors = [], [], []
    for seed in range(6):
        noise = np.random.default_rng(seed)
        result = minimize(lambda x: bowl(x) + 0.1 * noise.normal(), SQUARE, seed=seed)  # noqa: B023
        reported.append(bowl(result.x))
        luckiest.append(bowl(result.x_iters[result.func_vals.argmin()]))
        errors.append(result.fun - bowl(result.x))
    assert np.mean(reported) < min(0.03, np.mean(luckiest))
    assert abs(np.mean(errors)) < 0.05  # The luckiest value is 0.2 too low.


def test_a_rugged_objective_is_not_taken_for_a_noisy_one():
    result = minimize(lambda x: bowl(x) + 0.2 * np.sin(1e5 * x).sum(), SQUARE, 40)
    assert result.fun == result.func_vals.min()


@pytest.mark.parametrize("acquisition", ["ei", "ts", "mes"])
def test_a_prior_leads_to_a_needle(acquisition):
    def needle(x):
        return 0.1 * (x**2).sum() - np.exp(-((x - 0.6) ** 2).sum() / 0.02)

    prior = {0: Normal(0.62, 0.05), 1: stats.norm(0.55, 0.05), 2: Histogram([0.5, 0.7], [1])}
    assert minimize(needle, [(-1, 1)] * 3, 25, acquisition=acquisition, prior=prior).fun < -0.8


@pytest.mark.parametrize("acquisition", ["ei", "ts", "mes"])
def test_recovers_from_a_confident_wrong_prior(acquisition):
    prior = {0: Normal(-0.8, 0.01), 1: Normal(0.8, 0.01)}
    assert minimize(bowl, SQUARE, 40, acquisition=acquisition, prior=prior).fun < 1e-3


def test_integer_and_log_columns():
    def error(x):
        return (np.log10(x[0]) + 3) ** 2 + (x[1] - 7) ** 2 / 10 + np.log2(x[2] / 64) ** 2 / 10

    bounds = {"rate": (1e-6, 1), "depth": (1, 12), "width": (1, 1024)}
    result = minimize(error, bounds, 40, integer=[1, "width"], log=["rate", 2])
    assert (result.x_iters[:, 1:] % 1 == 0).all()
    assert result.x == pytest.approx([1e-3, 7, 64], rel=0.15)


def test_a_small_grid_is_searched_once():
    result = minimize(bowl, [(-1, 1), (-2, 1)], integer=[0, 1])
    assert result.nfev == len(np.unique(result.x_iters, axis=0)) == 12
    assert "Every point" in result.message


def test_batches_find_the_minimum():
    optimizer = Optimizer([(-5, 10), (0, 15)], seed=0)
    for _ in range(10):
        points = optimizer.ask(6)
        optimizer.tell(points, [branin(x) for x in points])
    assert optimizer.best()[1] < 0.42


def test_two_thousand_points_still_gain():
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 4))
    optimizer = Optimizer([(-1, 1)] * 4, seed=0)
    optimizer.tell(points, ((points - 0.2) ** 2).sum(1))
    for _ in range(10):
        optimizer.tell(x := optimizer.ask(), ((x - 0.2) ** 2).sum())
    assert optimizer.best()[1] < optimizer.y[:2000].min() / 10


def test_a_plain_bowl_is_solved_to_many_digits():
    assert (
        minimize(lambda x: ((x - np.linspace(-0.5, 0.7, 5)) ** 2).sum(), [(-2, 2)] * 5).fun < 1e-10
    )


def test_leaves_a_local_minimum_that_a_prior_points_to():
    def styblinski_tang(x):
        return (x**4 - 16 * x**2 + 5 * x).sum() / 2

    prior = dict.fromkeys((0, 1), stats.norm(2.7468, 1))
    assert minimize(styblinski_tang, [(-5, 5)] * 2, 100, prior=prior).fun < -77  # The next is -64.


def test_many_dimensions_with_integers_failures_and_batches():
    center = np.linspace(-3, 3, 14).round()
    optimizer = Optimizer([(-5, 5)] * 14, integer=[0, 1], prior={13: stats.norm(3, 2)}, seed=0)
    for count in [3] * 8 + [1] * 40:
        x = optimizer.ask(count)
        optimizer.tell(x, np.where(x[:, 5] > 3, np.nan, ((x - center) ** 2).sum(1)))
    assert len(np.unique(optimizer.x, axis=0)) == 64
    point, value = optimizer.best()
    assert value < 10  # The best of as many uniform points is about 70.
    assert optimizer.predict(point)[1].item() == pytest.approx(value, abs=3)
    with pytest.raises(ValueError, match="at most 10 dimensions"):
        optimizer.sample_optimum(5)
