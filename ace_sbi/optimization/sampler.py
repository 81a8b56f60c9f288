"""`ACESampler`: the optimiser as a sampler for Optuna."""

import threading
from typing import Any, cast
from zlib import crc32

import torch
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from .._random import generator_for, seed_or_draw
from .acquisition import read_acquisition
from .prior import PlacePrior
from .strategy import next_point
from .surrogate import pretrained
from .trials import TrialSpace, read_trials, search_space

_LOCK = threading.Lock()  # One for all samplers, so that they can still be pickled.


class ACESampler(BaseSampler):
    """Suggests the parameters of Optuna's trials, with a pretrained network as the surrogate.

    It takes up to 50 floats, integers and categories, with steps, log scales and conditions, and
    one objective in either direction. It models the constraints of `trial.set_constraint`, keeps
    away from failed, pruned and running trials, and reads all it knows from the study, so workers
    may share a storage and a seed.

    Args:
        acquisition: "ei", "ts" or "mes", as for `Optimizer`.
        seed: Fixes the search.

    Example:
        >>> import optuna
        >>> study = optuna.create_study(sampler=ACESampler(seed=0))
        >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 2) ** 2, n_trials=20)
        >>> round(study.best_params["x"], 3)
        2.0
    """

    def __init__(self, *, acquisition: str = "ei", seed: int | None = None) -> None:
        self._acquisition, self._seed = read_acquisition(acquisition), seed_or_draw(seed)
        self._suggested: dict[tuple[str, int], dict[str, Any]] = {}

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return every parameter that a trial has had, by name. Optuna calls this."""
        self._raise_error_if_multi_objective(study)
        return search_space(study.get_trials(deepcopy=False))

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return a value for each parameter of `search_space`, by name. Optuna calls this."""
        self._raise_error_if_multi_objective(study)
        if not search_space:
            return {}
        with _LOCK:
            others = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
            finished = [t for t in others if t.state.is_finished() and t.params]
            # A running trial may not have asked for all of its parameters yet.
            running = [
                self._suggested.get((study.study_name, t.number), {}) | t.params
                for t in others
                if t.state == TrialState.RUNNING
            ]
            history = read_trials(search_space, finished, running, study.direction)
            space, prior = cast(TrialSpace, history.space), PlacePrior({})
            options = self._acquisition, prior, self._seed, trial.number, space.initial
            params = space.params(next_point(history, pretrained(), *options))
            self._suggested[study.study_name, trial.number] = params
        return params

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return a uniform draw of a parameter that is new, or out of range. Optuna calls this."""
        self._raise_error_if_multi_objective(study)
        generator = generator_for(self._seed, trial.number, crc32(param_name.encode()))
        sampler = RandomSampler(int(torch.randint(2**32, (), generator=generator)))
        return sampler.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Any) -> None:
        """Forget what was suggested to a trial that has ended. Optuna calls this."""
        self._suggested.pop((study.study_name, trial.number), None)
