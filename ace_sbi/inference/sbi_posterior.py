"""The calls of an sbi posterior, answered by the engine."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from sbi.inference.posteriors import DirectPosterior
from torch import Tensor

from .._arrays import as_rows, as_shape, float_type
from .._random import generator_for, seeded
from .data import Observations
from .estimator import ACEEstimator
from .mode import find_mode

Shape = int | Sequence[int]
ONE_AT_A_TIME = "Pass one at a time."


class SbiPosterior(DirectPosterior):
    """sbi's `DirectPosterior`, with its signatures and shapes.

    sbi's options for rejection sampling and leakage are accepted and have nothing to do, since no
    draw leaves the prior.
    """

    def __init__(self, estimator: ACEEstimator) -> None:
        with seeded(0):  # sbi tries its transform on draws from the prior.
            super().__init__(estimator, estimator.prior.distribution)
        self._estimator = estimator
        self._locations: Tensor | None = None
        self._purpose = f"It draws {self.parameter_names} from the Amortized Conditioning Engine."

    @property
    def parameter_names(self) -> list[str]:
        """The names of the D columns of a draw."""
        return list(self._estimator.prior.names)

    def set_default_x(self, x: Any, *, locations: Any = None) -> Self:
        """Use this observation in calls that are given none."""
        values, places = self._estimator.origin.format.read(x, locations)
        self._x = values.to(self._device, float_type(x), copy=True)
        if not torch.equal(self._x.cpu().double().nan_to_num(), values.nan_to_num()):
            self._x = values.to(self._device, copy=True)
        self._locations, self._map = None if places is None else places.clone(), None
        return self

    def sample(
        self,
        sample_shape: Shape = (),
        x: Any = None,
        max_sampling_batch_size: int | None = None,
        show_progress_bars: bool = True,
        reject_outside_prior: bool = True,
        max_sampling_time: float | None = None,
        return_partial_on_timeout: bool = False,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> Tensor:
        """Return joint draws (*sample_shape, D) for one observation."""
        observation = self._one(x, locations, "Use `sample_batched` for several.")
        return self._draw(sample_shape, observation, seed).squeeze(-2)

    def sample_batched(
        self,
        sample_shape: Shape,
        x: Any,
        max_sampling_batch_size: int | None = None,
        show_progress_bars: bool = True,
        reject_outside_prior: bool = True,
        max_sampling_time: float | None = None,
        return_partial_on_timeout: bool = False,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> Tensor:
        """Return joint draws (*sample_shape, B, D) for B observations."""
        return self._draw(sample_shape, self._many(x, locations), seed)

    def log_prob(
        self,
        theta: Any,
        x: Any = None,
        norm_posterior: bool = True,
        track_gradients: bool = False,
        leakage_correction_params: dict | None = None,
        *,
        locations: Any = None,
    ) -> Tensor:
        """Return the log-probability (N,) of parameters (N, D): -inf outside the support."""
        observation = self._one(x, locations, "Use `log_prob_batched` for several.")
        with torch.set_grad_enabled(track_gradients):
            rows = self._parameters(theta)
            scores = self._estimator.score(rows.reshape(-1, 1, rows.shape[-1]), observation)
            return scores.view(rows.shape[:-1]).to(self._device)

    def log_prob_batched(
        self,
        theta: Any,
        x: Any,
        norm_posterior: bool = True,
        track_gradients: bool = False,
        leakage_correction_params: dict | None = None,
        *,
        locations: Any = None,
    ) -> Tensor:
        """Return the log-probability (S, B) of parameters (S, B, D), or (1, B) of (B, D)."""
        observations = self._many(x, locations)
        with torch.set_grad_enabled(track_gradients):
            rows, count = self._parameters(theta), len(observations.x)
            rows = rows[None] if rows.ndim == 2 else rows
            if rows.shape[-2] not in (1, count):
                raise ValueError(
                    f"theta has shape {tuple(rows.shape)}, but x holds {count} observations. "
                    f"Expected (S, {count}, {rows.shape[-1]}); for one observation use `log_prob`."
                )
            scores = self._estimator.score(rows.flatten(0, -3), observations)
            return scores.view(*rows.shape[:-2], count).to(self._device)

    def potential(
        self, theta: Any, x: Any = None, track_gradients: bool = False, *, locations: Any = None
    ) -> Tensor:
        """Return `log_prob`, under the name by which sbi's tools ask for it."""
        return self.log_prob(theta, x, track_gradients=track_gradients, locations=locations)

    def leakage_correction(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Return 1: all the mass lies inside the prior."""
        return torch.ones((), device=self._device)

    def map(
        self,
        x: Any = None,
        num_iter: int = 300,
        num_to_optimize: int = 32,
        learning_rate: float = 0.01,
        init_method: str | Tensor = "posterior",
        num_init_samples: int = 1000,
        save_best_every: int = 10,
        show_progress_bars: bool = False,
        force_update: bool = False,
        *,
        locations: Any = None,
        seed: int | None = 0,
    ) -> Tensor:
        """Return the most probable parameters (1, D). Step sizes adapt by themselves."""
        estimator, observation = self._estimator, self._one(x, locations, ONE_AT_A_TIME)
        if not isinstance(init_method, str):
            starts = estimator.conditions.fix(self._parameters(init_method).detach().clone())
        elif init_method == "posterior":
            starts = self._draw(num_init_samples, observation, seed)[:, 0].cpu()
        else:
            raise ValueError(f"init_method must be 'posterior' or a tensor, not {init_method!r}.")

        belief = estimator.believe(observation)

        def log_prob(theta: Tensor) -> Tensor:
            return belief.log_prob(theta[:, None])[:, 0]

        mode = find_mode(log_prob, starts, estimator.conditions.movable, num_to_optimize, num_iter)
        return estimator.inside(mode.to(estimator.dtype)).to(self._device)

    def _draw(self, sample_shape: Shape, observations: Observations, seed: int | None) -> Tensor:
        shape = as_shape(sample_shape)
        draws = self._estimator.draw(math.prod(shape), observations, generator_for(seed)).values
        return draws.view(shape + draws.shape[1:]).to(self._device)

    def _one(self, x: Any, locations: Any, instead: str) -> Observations:
        return self._estimator.origin.format.read_one(*self._or_default(x, locations), instead)

    def _many(self, x: Any, locations: Any) -> Observations:
        return self._estimator.origin.format.read(*self._or_default(x, locations))

    def _or_default(self, x: Any, locations: Any) -> tuple[Any, Any]:
        if x is not None:
            return x, locations
        if self._x is None:
            raise ValueError("There is no observation. Pass `x=`, or call `set_default_x` first.")
        return self._x, self._locations if locations is None else locations

    def _process_x(self, x: Any) -> Tensor:
        return self._estimator.origin.format.read(x).x.to(self._device, float_type(x))

    def _parameters(self, theta: Any) -> Tensor:
        return as_rows(theta, "theta", self._estimator.prior.names, stacked=True, gradients=True)
