"""`ACESampler`, under Optuna's own checks and in whole studies."""

import pickle
from functools import partial

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.testing import pytest_samplers as checks
from optuna_integration import OptunaSearchCV
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

from ace_sbi.optimization import ACESampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


class TestAsOptunasOwn(
    checks.BasicSamplerTestCase, checks.RelativeSamplerTestCase, checks.SingleOnlySamplerTestCase
):
    @pytest.fixture
    def sampler(self):
        return partial(ACESampler, seed=0)


def studied(objective, count, seed=0, **options):
    study = optuna.create_study(sampler=ACESampler(seed=seed), **options)
    study.optimize(objective, count, catch=ArithmeticError)
    return study


def bowl(trial):
    x, y = trial.suggest_float("x", -1, 1), trial.suggest_float("y", -1, 1)
    return (x - 0.3) ** 2 + (y + 0.5) ** 2


def branching(trial):
    loss = (np.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) + 3) ** 2 / 4
    kind = trial.suggest_categorical("kind", [None, "tree", "net"])
    if kind == "net":
        return loss + (trial.suggest_float("drop", 0, 0.6, step=0.1) - 0.2) ** 2
    if kind == "tree":
        return loss + 0.5 + abs(trial.suggest_int("depth", 2, 20, step=3) - 8) / 10
    return loss + 1


def test_steps_logs_categories_and_conditions():
    study = studied(branching, 40)
    assert study.best_value < 0.011
    assert len({str(trial.params) for trial in study.trials}) == 40


def test_a_small_conditional_space_is_tried_in_full_before_any_repeat():
    def objective(trial):
        depth = trial.suggest_int("depth", 0, 2)
        return depth + sum(trial.suggest_int(f"wide {i}", 0, 1) for i in range(depth))

    assert len({str(trial.params) for trial in studied(objective, 12).trials}) == 7


def test_seeds_directions_and_pickling():
    plain, turned = studied(bowl, 8), studied(lambda trial: -bowl(trial), 5, direction="maximize")
    turned = pickle.loads(pickle.dumps(turned))
    turned.optimize(lambda trial: -bowl(trial), 3)
    assert [trial.params for trial in plain.trials] == [trial.params for trial in turned.trials]
    assert studied(bowl, 1, seed=1).best_params != plain.trials[0].params


def test_constraints():
    def objective(trial):
        value = bowl(trial)
        trial.set_constraint("right", 0.8 - trial.params["x"])
        return value

    assert studied(objective, 25).best_params == pytest.approx({"x": 0.8, "y": -0.5}, abs=0.02)


@pytest.mark.parametrize("error", [ArithmeticError, optuna.TrialPruned])
def test_keeps_away_from_failed_and_pruned_trials(error):
    def objective(trial):
        value = bowl(trial)
        if trial.params["x"] < 0:
            trial.report(-1.0, step=0)  # An early value may look better than any final one.
            raise error
        return value

    study = studied(objective, 30)
    assert study.best_value < 1e-3
    assert np.mean([trial.params["x"] < 0 for trial in study.trials[10:]]) < 0.4


def test_workers_with_one_seed_keep_clear_of_running_trials():
    storage = optuna.storages.InMemoryStorage()
    name, points = studied(bowl, 10, storage=storage).study_name, set()
    for _ in range(6):
        trial = optuna.load_study(
            study_name=name, storage=storage, sampler=ACESampler(seed=0)
        ).ask()
        bowl(trial)
        points.add(tuple(np.round(list(trial.params.values()), 6)))
    assert len(points) == 6


def test_follows_a_range_that_has_moved():
    study = studied(lambda trial: trial.suggest_float("x", 0, 1), 5)
    study.optimize(lambda trial: (trial.suggest_float("x", 10, 20) - 12) ** 2 - 1, 14)
    assert study.best_params["x"] == pytest.approx(12, abs=0.01)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_tunes_a_scikit_learn_model():
    space = {
        "alpha": FloatDistribution(1e-3, 1e3, log=True),
        "fit_intercept": CategoricalDistribution([False, True]),
    }
    study = optuna.create_study(sampler=ACESampler(seed=0), direction="maximize")
    search = OptunaSearchCV(Ridge(), space, cv=3, n_trials=12, study=study)
    assert search.fit(*load_diabetes(return_X_y=True)).best_score_ > 0.48
