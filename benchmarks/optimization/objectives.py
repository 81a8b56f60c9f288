"""Standard test functions in lopsided boxes, one real tuning problem, and priors on them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from botorch import test_functions as standard
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVR

PRIOR_WIDTH = 0.1  # The paper's strong prior: a standard deviation of a tenth of the range.


@dataclass(frozen=True)
class Objective:
    """A function on a box. Every method searches the unit cube, which is mapped onto the box."""

    formula: Callable[[np.ndarray], float]
    bounds: list[tuple[float, float]]
    place: list[float] | None = None
    least: float | None = None

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return len(self.bounds)

    def __call__(self, unit: np.ndarray) -> float:
        """Evaluate at a point of the unit cube."""
        low, high = np.array(self.bounds).T
        return float(self.formula(np.clip(low + (high - low) * unit, low, high)))

    def start(self, seed: int) -> np.ndarray:
        """Return the initial points, as many as in the paper."""
        count = 3 if self.dimension == 1 else 10
        return np.random.default_rng(seed).random((count, self.dimension))

    def prior_center(self, prior: str, seed: int) -> np.ndarray:
        """Draw the mean of a "strong" prior around the optimum, or of a "wrong" one far off."""
        low, high = np.array(self.bounds).T
        place = (self.place - low) / (high - low)
        if prior == "wrong":
            place = np.where(place < 0.5, place + 0.45, place - 0.45)
        noise = np.random.default_rng([seed, 1]).normal(size=self.dimension)
        return np.clip(place + PRIOR_WIDTH * noise, 0, 1)


def _from_botorch(function, low=None, high=None) -> Objective:
    """Cut a different share off each side of the box, so that no optimum is on its diagonal."""
    bounds = function.bounds.T.numpy()
    if low is not None:
        cuts = np.random.default_rng(function.dim).uniform(0.3, 1, (function.dim, 2))
        bounds = cuts * [low, high]
    place = function.optimizers[0].double()

    def formula(x):
        return function._evaluate_true(torch.as_tensor(x)[None])

    return Objective(formula, bounds.tolist(), place.tolist(), function.optimal_value)


def _gramacy_lee(x):
    return np.sin(10 * np.pi * x[0]) / (2 * x[0]) + (x[0] - 1) ** 4


def _goldstein_price(x):
    a, b = x
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2)
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return first * (30 + (2 * a - 3 * b) ** 2 * second)


def _zakharov(x):
    slope = 0.5 * np.arange(1, len(x) + 1) @ x
    return x @ x + slope**2 + slope**4


def _svr_error(x, data=load_diabetes(return_X_y=True)):  # noqa: B008
    """The cross-validated error of a support vector machine, by log10 of C, gamma and epsilon."""
    model = SVR(C=10 ** x[0], gamma=10 ** x[1], epsilon=10 ** x[2])
    scoring = "neg_root_mean_squared_error"
    return -cross_val_score(model, scale(data[0]), data[1], cv=3, scoring=scoring).mean()


DESIGN = {
    "Gramacy-Lee 1": Objective(_gramacy_lee, [(0.5, 2.5)], [0.548563], -0.869011),
    "Branin 2": _from_botorch(standard.Branin()),
    "Rosenbrock 4": _from_botorch(standard.Rosenbrock(4), -5, 10),
    "Ackley 5": _from_botorch(standard.Ackley(5), -15, 32),
    "Hartmann 6": _from_botorch(standard.Hartmann(6)),
    "Levy 10": _from_botorch(standard.Levy(10), -10, 7),
}
HELD_OUT = {
    "Goldstein-Price 2": Objective(_goldstein_price, [(-1.2, 2), (-2, 1.5)], [0, -1], 3),
    "Hartmann 3": _from_botorch(standard.Hartmann(3)),
    "Rastrigin 3": _from_botorch(standard.Rastrigin(3), -3, 7),
    "Styblinski-Tang 5": _from_botorch(standard.StyblinskiTang(5)),
    "Zakharov 7": Objective(_zakharov, [(-2 - i / 2, 8 - i) for i in range(7)], [0] * 7, 0),
    "Griewank 8": _from_botorch(standard.Griewank(8), -600, 300),
}
REAL = {"SVR on diabetes 3": Objective(_svr_error, [(-1, 3.5), (-4, 1), (-1, 2)])}
OBJECTIVES = DESIGN | HELD_OUT | REAL
FOUR = ("Goldstein-Price 2", "Hartmann 3", "Rosenbrock 4", "Ackley 5")
