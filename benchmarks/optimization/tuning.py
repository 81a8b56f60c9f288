"""Problems written as Optuna objectives: mixed, constrained, and of many dimensions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from optuna import Trial
from scipy.stats import ortho_group
from sklearn.datasets import load_diabetes, load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVR

SCALERS = {"standard": StandardScaler, "range": MinMaxScaler, "norm": Normalizer}
DIABETES, DIGITS = load_diabetes(return_X_y=True), load_digits(return_X_y=True)


@dataclass(frozen=True)
class Problem:
    """An objective, its number of trials, its minimum if known, and whether design ever saw it."""

    objective: Callable[[Trial], float]
    trials: int
    least: float | None
    held_out: bool = False


def shifted_branin(trial: Trial) -> float:
    """Branin's function, which one category moves and another raises, plus an integer's bowl."""
    shifts = {"a": (2, 1.5), "b": (-1, 4), "c": (0, 0), "d": (1, 0.7), "e": (-2, 8)}
    shift, rise = shifts[trial.suggest_categorical("shift", list(shifts))]
    factor = trial.suggest_categorical("factor", [2.0, 1.0, 4.0])
    a, b = trial.suggest_float("a", -5, 10) + shift, trial.suggest_float("b", 0, 15)
    valley = b - 5.1 * (a / 2 / np.pi) ** 2 + 5 * a / np.pi - 6
    branin = valley**2 + 10 * (1 - 1 / 8 / np.pi) * np.cos(a) + 10
    return factor * branin + rise + np.log(trial.suggest_int("count", 1, 200, log=True) / 24) ** 2


def layered(trial: Trial) -> float:
    """A made-up loss of a network, in which the solver and the depth decide what else exists."""
    solver = trial.suggest_categorical("solver", ["sgd", "adam", "rmsprop"])
    best_rate, loss = {"sgd": (-1.3, 0.0), "adam": (-3, 0.15), "rmsprop": (-3.5, 0.3)}[solver]
    if solver == "sgd":
        momentum = trial.suggest_float("momentum", 0, 0.99)
        best_rate, loss = best_rate - momentum, 1.5 * (momentum - 0.8) ** 2
    miss = np.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) - best_rate
    loss += np.log1p(miss**2) + 0.3 * max(miss, 0) ** 2
    depth = trial.suggest_int("depth", 1, 3)
    for layer in range(depth):
        width = trial.suggest_int(f"width {layer}", 8, 512, log=True)
        loss += 0.1 * np.log(width * 2**layer / 128) ** 2
    loss += 2 * (trial.suggest_float("dropout", 0, 0.7, step=0.05) - 0.1 * depth) ** 2
    activation = trial.suggest_categorical("activation", ["tanh", "relu", "gelu", "sigmoid"])
    return loss + 0.2 * abs(depth - 2) + {"tanh": 0.2, "relu": 0.05, "gelu": 0}.get(activation, 0.6)


def support_vectors(trial: Trial) -> float:
    """The cross-validated error of support vector regression, with a choice of kernel."""
    scaler = SCALERS[trial.suggest_categorical("scaler", list(SCALERS))]()
    kernel = trial.suggest_categorical("kernel", ["linear", "poly", "rbf", "sigmoid"])
    options = {
        "C": trial.suggest_float("C", 0.1, 1000, log=True),
        "epsilon": trial.suggest_float("epsilon", 0.1, 100, log=True),
    }
    if kernel != "linear":
        options["gamma"] = trial.suggest_float("gamma", 1e-4, 10, log=True)
    if kernel == "poly":
        options["degree"] = trial.suggest_int("degree", 2, 5)
    if kernel in ("poly", "sigmoid"):
        options["coef0"] = trial.suggest_float("coef0", -1, 1)
    x, y = DIABETES
    model = make_pipeline(scaler, SVR(kernel=kernel, max_iter=5000, **options))
    return float(np.sqrt(np.mean((cross_val_predict(model, x, y, cv=3) - y) ** 2)))


def classifiers(trial: Trial) -> float:
    """A hundred times the cross-validated Brier score of a pipeline, on 600 small digits."""
    steps = [SCALERS[trial.suggest_categorical("scaler", list(SCALERS))]()]
    if trial.suggest_categorical("reduce", [False, True]):
        steps.append(PCA(trial.suggest_int("components", 2, 50), svd_solver="covariance_eigh"))
    kind = trial.suggest_categorical("model", ["logistic", "neighbours", "discriminant"])
    if kind == "logistic":
        model = LogisticRegression(C=trial.suggest_float("C", 1e-3, 1e4, log=True))
    elif kind == "neighbours":
        model = KNeighborsClassifier(
            trial.suggest_int("neighbours", 1, 50, log=True),
            weights=trial.suggest_categorical("weights", ["uniform", "distance"]),
            p=trial.suggest_int("p", 1, 2),
        )
    else:
        shrinkage = trial.suggest_float("shrinkage", 1e-4, 1, log=True)
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
    x, y = (part[:600] for part in DIGITS)
    chances = cross_val_predict(make_pipeline(*steps, model), x, y, cv=3, method="predict_proba")
    return float(100 * ((chances - np.eye(10)[y]) ** 2).sum(1).mean())


def _on_box(formula: Callable, bounds) -> Callable[[Trial], float]:
    """Make an objective of a formula that gives a value, and then any constraints."""

    def objective(trial: Trial) -> float:
        x = np.array([trial.suggest_float(f"x{i}", *pair) for i, pair in enumerate(bounds)])
        value, *constraints = np.atleast_1d(formula(x))
        for i, constraint in enumerate(constraints):
            trial.set_constraint(f"g{i}", float(constraint))
        return float(value)

    return objective


def spring(x):
    """The weight of a tension spring, and its four constraints."""
    wire, coil, turns = x
    shear = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4) + 1e-12)
    return (
        (turns + 2) * coil * wire**2,
        1 - coil**3 * turns / (71785 * wire**4),
        shear + 1 / (5108 * wire**2) - 1,
        1 - 140.45 * wire / (coil**2 * turns),
        (wire + coil) / 1.5 - 1,
    )


def welded_beam(x):
    """The cost of a welded beam, and its six constraints."""
    weld, length, height, width = x
    radius = np.hypot(length, weld + height) / 2
    inertia = 2 * 2**0.5 * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    direct, torsion = 6000 / (2**0.5 * weld * length), 6000 * (14 + length / 2) * radius / inertia
    buckling = 4.013 * 30e6 * height * width**3 / 6 / 14**2 * (1 - height / 28 * (30 / 48) ** 0.5)
    bar = 0.04811 * height * width * (14 + length)
    return (
        1.10471 * weld**2 * length + bar,
        np.sqrt(direct**2 + direct * torsion * length / radius + torsion**2) - 13600,
        6 * 6000 * 14 / (width * height**2) - 30000,
        weld - width,
        0.10471 * weld**2 + bar - 5,
        4 * 6000 * 14**3 / (30e6 * height**3 * width) - 0.25,
        6000 - buckling,
    )


def pressure_vessel(x):
    """The cost of a pressure vessel whose walls may have any thickness, and three constraints."""
    shell, head, radius, length = x
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return (
        cost + 3.1661 * shell**2 * length + 19.84 * shell**2 * radius,
        0.0193 * radius - shell,
        0.00954 * radius - head,
        1296000 - np.pi * radius**2 * (length + 4 / 3 * radius),
    )


def ackley(x):
    """Ackley's function."""
    ripples = np.exp(np.cos(2 * np.pi * x).mean())
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - ripples


def rosenbrock(x):
    """Rosenbrock's function."""
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def levy(x):
    """Levy's function."""
    w = (x - 1) / 4
    inner = w[:-1] ** 2 * (1 + 10 * np.sin(np.pi * (w[:-1] + 1) + 1) ** 2)
    last = w[-1] ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + inner.sum() + last


def ellipsoid(x):
    """A rotated bowl whose curvatures span a factor of 100."""
    return np.geomspace(1, 100, len(x)) @ (ortho_group.rvs(len(x), random_state=0) @ x) ** 2


def lopsided(dimension: int, low: float, high: float) -> np.ndarray:
    """Cut a different share off each side of a box, so that no optimum is at its center."""
    return np.random.default_rng(dimension).uniform(0.3, 1, (dimension, 2)) * [low, high]


MIXED = {
    "shifted Branin": Problem(shifted_branin, 60, 0.397887),
    "SVR on diabetes": Problem(support_vectors, 60, None),
    "layered loss": Problem(layered, 60, 0, held_out=True),
    "classifiers on digits": Problem(classifiers, 60, None, held_out=True),
}
CONSTRAINED = {
    "tension spring": Problem(_on_box(spring, [(0.05, 2), (0.25, 1.3), (2, 15)]), 100, 0.012665),
    "welded beam": Problem(
        _on_box(welded_beam, [(0.125, 2), (0.1, 10), (0.1, 10), (0.1, 2)]), 100, 1.724852
    ),
    "pressure vessel": Problem(
        _on_box(pressure_vessel, [(0.0625, 6.1875)] * 2 + [(10, 200)] * 2), 100, 5885.33, True
    ),
}
LARGE = {
    f"{name} {size}": Problem(_on_box(formula, lopsided(size, *box)), 200, 0, held_out)
    for size in (20, 50)
    for name, formula, box, held_out in [
        ("Ackley", ackley, (-15, 32), False),
        ("Rosenbrock", rosenbrock, (-5, 10), False),
        ("Levy", levy, (-10, 7), True),
        ("ellipsoid", ellipsoid, (-4, 8), True),
    ]
}
PROBLEMS = MIXED | CONSTRAINED | LARGE
