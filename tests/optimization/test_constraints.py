"""Searches under constraints, in our form and in SciPy's."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

from ace_sbi import Optimizer, load, minimize

SQUARE = [(-2, 2), (-2, 2)]


def test_finds_the_optimum_in_a_ball_that_holds_a_thousandth_of_the_box():
    def outside(x):
        return ((x - 0.4) ** 2).sum() - 0.24**2

    result = minimize(np.sum, [(-1, 1)] * 4, 35, constraints=outside, seed=0)
    assert result.success
    assert outside(result.x) <= 0 == result.maxcv
    assert result.fun == pytest.approx(1.6 - 2 * 0.24, abs=0.01)


def test_an_equality_is_met():
    circle = {"type": "eq", "fun": lambda x: x @ x - 2}
    result = minimize(np.sum, SQUARE, 30, constraints=circle, seed=0)
    assert result.x @ result.x == pytest.approx(2, abs=1e-4)
    assert result.fun == pytest.approx(-2, abs=0.01)


def test_a_constraint_in_many_dimensions():
    result = minimize(
        lambda x: x @ x, [(-1, 1)] * 12, 50, constraints=lambda x: 3 - x.sum(), seed=0
    )
    assert result.x.sum() >= 3
    assert result.fun < 1.5 * 0.75


@pytest.mark.parametrize(
    "constraints",
    [
        lambda x: [1 - x[0] - x[1], x[0] + x[1] - 2],
        [lambda x0, x1: 1 - x0 - x1, {"type": "ineq", "fun": lambda x, k: k - sum(x), "args": [2]}],
        LinearConstraint([1, 1], 1, 2),
        NonlinearConstraint(lambda x: [x.sum(), x.sum()], [1, -np.inf], [np.inf, 2]),
    ],
)
def test_every_form_has_its_own_signs(constraints):
    x0 = [[0, 0], [1, 0.5], [2, 1]]
    result = minimize(np.sum, SQUARE, 3, x0=x0, constraints=constraints)
    assert result.optimizer.constraints.tolist() == [[1, -2], [-0.5, -0.5], [-2, 1]]
    assert result.x.tolist() == [1, 0.5]


def test_the_result_says_that_nothing_was_feasible():
    result = minimize(np.sum, SQUARE, 10, constraints=lambda x: 1 + x @ x, seed=0)
    assert (result.success, result.message) == (False, "No feasible point was found.")
    assert result.maxcv == 1 + result.x @ result.x == result.optimizer.constraints.min()
    with pytest.raises(ValueError, match="feasible"):
        result.optimizer.best()


def test_told_constraints_are_saved_and_a_failure_needs_none(tmp_path):
    optimizer = Optimizer(SQUARE, seed=0)
    optimizer.tell([2, 2], None)
    optimizer.tell([[0, 0], [1, 0], [0, 1]], [1, 2, 3], [[1, 0], [0, -np.inf], [np.nan, -1]])
    optimizer.tell([1, 1], 0, constraints={"b": 0, "a": np.inf})
    assert optimizer.constraints[-1].tolist() == [np.inf, 0]
    optimizer.save(tmp_path / "search")
    assert load(tmp_path / "search").best()[1] == 2
    assert (load(tmp_path / "search").ask(3) == optimizer.ask(3)).all()
    with pytest.raises(ValueError, match="same constraints"):
        optimizer.tell([1, 2], 0)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (lambda x: x[0] < 1, "True or False"),
        ({"type": "less", "fun": np.sum}, "not a constraint"),
        (LinearConstraint([1, 1], 0, keep_feasible=True), "keep_feasible"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises(ValueError, match=message):
        minimize(np.sum, SQUARE, constraints=constraints)
