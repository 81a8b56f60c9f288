"""The drift-diffusion model of choices and reaction times."""

import math

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._arrays import as_array, as_count, refuse_infinite
from ._base import Parameter, Simulator
from ._inputs import make_generator

_ANY = (-1e3, 1e3)
_SWITCH = 0.5  # The time, over boundary², at which the two series below are both exact to 1e-9.
_TRIALS_AT_ONCE = 2**16


class DriftDiffusion(Simulator):
    """Trials of a choice between two responses (Ratcliff, 1978); x is (N, T, 2).

    Evidence starts at bias × boundary, and moves as a Brownian motion with a drift and unit noise
    until it reaches 0 or the boundary. A trial holds that time plus the delay, in seconds, and then
    the choice: 1 at the boundary, and else 0. Draws are exact, with no time step.

    Args:
        num_trials: The number of trials in one simulation, unless `locations` say otherwise.
        conditions: Whether trials have a condition, such as 0 or 1, which calls take as
            `locations`. The drift is then drift + drift_change × condition.

    Example:
        >>> simulator = DriftDiffusion(conditions=True)
        >>> theta, condition = simulator.prior.sample((1000,)), torch.arange(200) % 2
        >>> simulator(theta, condition, seed=0).shape
        torch.Size([1000, 200, 2])
    """

    parameters: tuple[Parameter, ...] = (
        Parameter("drift", "1/s", (-3.0, 3.0), possible=_ANY),
        Parameter("boundary", "", (0.5, 2.5), possible=(1e-3, 1e3)),
        Parameter("bias", "", (0.25, 0.75), possible=(0.01, 0.99)),
        Parameter("delay", "s", (0.1, 0.6)),
    )

    def __init__(self, num_trials: int = 100, *, conditions: bool = False) -> None:
        self.num_trials, self.conditions = as_count(num_trials, "num_trials"), bool(conditions)
        if conditions:
            self.parameters += (Parameter("drift_change", "1/s", (-2.0, 2.0), possible=_ANY),)
        super().__init__()

    def __repr__(self) -> str:
        return f"DriftDiffusion(num_trials={self.num_trials}, conditions={self.conditions})"

    def __call__(  # type: ignore[override]
        self, theta: ArrayLike, locations: ArrayLike | None = None, *, seed: int | None = None
    ) -> Tensor:
        """Simulate one subject for each row of parameters.

        Args:
            theta: Parameters (D,) or (N, D). Labelled columns are matched by name.
            locations: Each trial's condition, (T,) or (N, T). NaN gives a trial of NaN, so that
                subjects may have unequal numbers of trials.
            seed: Fixes the noise. Without it, `torch.manual_seed` governs.

        Returns:
            Reaction times and choices (N, T, 2), in float32.
        """
        rows = self._checked(theta)
        return self._simulate(rows, make_generator(seed), locations).float()

    def log_likelihood(
        self,
        x: ArrayLike,
        theta: ArrayLike,
        locations: ArrayLike | None = None,
        *,
        pointwise: bool = False,
    ) -> Tensor:
        """Evaluate the exact likelihood of one subject's trials (Navarro and Fuss, 2009).

        Args:
            x: Reaction times and choices, (T, 2) or (1, T, 2). NaN is integrated out.
            theta: Parameters (D,) or (N, D).
            locations: Each trial's condition, (T,).
            pointwise: Whether to give a term for each trial.

        Returns:
            log p(x | theta) in float64, (N,) or (N, T). It is -inf for a time within the delay.
        """
        (time, choice), rows = _read_trials(x).T, self._checked(theta)
        drift, boundary, bias, delay = self._by_trial(rows, locations, len(time))
        if (drift.isnan() & ~(time.isnan() & choice.isnan())).any():
            raise ValueError("A trial of x has NaN as its condition. Give it one, or drop it.")

        def log_prob(upper: Tensor) -> Tensor:
            distance, away = _facing(upper, bias, drift * boundary)
            density = _log_density((time - delay) / boundary**2, distance, away)
            density = density - 2 * boundary.log()
            if not time.isnan().any():
                return density
            return density.where(~time.isnan(), _chance(distance, away).log())

        terms = log_prob(choice == 1)
        if (unknown := choice.isnan()).any():
            terms = terms.logaddexp(log_prob(unknown)).where(unknown, terms)
        terms = terms.masked_fill(time.isnan() & unknown, 0.0)
        return terms if pointwise else terms.sum(1)

    def _simulate(
        self, theta: Tensor, generator: torch.Generator, locations: ArrayLike | None = None
    ) -> Tensor:
        columns = torch.broadcast_tensors(*self._by_trial(theta, locations, None))
        present = ~columns[0].isnan()
        drift, boundary, bias, delay = (column[present] for column in columns)
        levels = torch.rand(len(drift), generator=generator, dtype=torch.float64)
        upper = levels > _chance(bias, drift * boundary)
        distance, away = _facing(upper, bias, drift * boundary)
        parts = zip(distance.split(_TRIALS_AT_ONCE), away.split(_TRIALS_AT_ONCE), strict=True)
        time = torch.cat([_draw_times(*part, generator) for part in parts])
        x = theta.new_full((*present.shape, 2), torch.nan)
        x[present] = torch.stack([delay + time * boundary**2, upper.double()], 1)
        return x

    def _by_trial(
        self, theta: Tensor, locations: ArrayLike | None, trials: int | None
    ) -> tuple[Tensor, ...]:
        """Return each trial's drift (N, T), and the boundary, the bias and the delay (N, 1)."""
        if (locations is None) == self.conditions:
            raise ValueError(
                "Pass each trial's condition as `locations`."
                if self.conditions
                else "To give trials a condition, use `DriftDiffusion(conditions=True)`."
            )
        drift, *rest = theta.T[..., None]
        if locations is None:
            return drift.expand(-1, trials or self.num_trials), *rest
        given = as_array(locations, "locations", ragged=True)
        refuse_infinite(given, "locations")
        rows = len(theta) if trials is None else 1  # What (n, 1) means, if not a column of trials.
        column = given.ndim == 3 or (given.ndim == 2 and len(given) != rows)
        condition = torch.atleast_2d(given.squeeze(-1) if column else given)
        fits = condition.ndim == 2 and len(condition) in (1, len(theta))
        if not fits or trials not in (None, condition.shape[1]):
            length = trials or "T"
            raise ValueError(
                f"locations have shape {tuple(given.shape)}. Expected ({length},) or "
                f"({len(theta)}, {length}): a condition for each trial."
            )
        return drift + rest.pop() * condition, *rest


def _read_trials(x: ArrayLike) -> Tensor:
    values = as_array(x, "x")
    if values.ndim < 2 or values.shape[-1] != 2 or values.shape[:-2] not in ((), (1,)):
        raise ValueError(
            f"x must be one observation of shape (T, 2), with a reaction time and a choice for "
            f"each trial, but has shape {tuple(values.shape)}."
        )
    refuse_infinite(values, "x")
    trials = values.reshape(-1, 2)
    if not torch.isin(trials[:, 1].nan_to_num(), trials.new_tensor([0, 1])).all():
        raise ValueError("The second column of x must hold the choices, as 0 or 1.")
    return trials


# Below, the boundaries lie 1 apart. The motion starts at `distance` from the one that it reaches,
# and drifts `away` from it.


def _facing(upper: Tensor, bias: Tensor, drift: Tensor) -> tuple[Tensor, Tensor]:
    """Return `distance` and `away` for the upper boundary or the lower."""
    return torch.where(upper, 1 - bias, bias), torch.where(upper, -drift, drift)


def _chance(distance: Tensor, away: Tensor) -> Tensor:
    """Return the probability of reaching the boundary before the other."""
    rate = 2 * away.abs().clamp_min(1e-12)
    towards = (-rate * (1 - distance)).expm1() / (-rate).expm1()
    return towards * (-2 * away.relu() * distance).exp()


def _log_density(time: Tensor, distance: Tensor, away: Tensor) -> Tensor:
    """Return the log density of reaching the boundary first, and at this time."""
    safe = time.clamp_min(1e-100)
    alone = distance.log() - 1.5 * safe.log() - (distance + away * safe).square() / (2 * safe)
    log_density = alone - 0.5 * math.log(math.tau) + _log_survival(safe, distance)
    return log_density.masked_fill(time <= 0, -torch.inf)


def _log_survival(time: Tensor, distance: Tensor) -> Tensor:
    """Return the log chance that a path which first arrives at this time missed the other bound."""
    rate, early, late = -2 / time.clamp(1e-3, _SWITCH), torch.ones(()), torch.zeros(())
    for k in (-2, -1, 1, 2):
        early = early + (1 + 2 * k / distance) * (k * (k + distance) * rate).clamp_min(-80).exp()
    decay = -(math.pi**2) / 2 * time.clamp(_SWITCH, 5)
    for k in (1, 2, 3):
        late = late + k * (k * math.pi * distance).sin() * ((k * k - 1) * decay).exp()
    late = (late * (math.pi * math.sqrt(math.tau)) / distance).log() + 1.5 * time.log()
    late = late + distance.square() / (2 * time) - math.pi**2 / 2 * time
    return torch.where(time < _SWITCH, early.log(), late)


def _draw_times(distance: Tensor, away: Tensor, generator: torch.Generator) -> Tensor:
    """Draw times of arrival, given the boundary.

    Without the other boundary they are inverse Gaussian (drawn as by Michael, Schucany and Haas,
    1976). Those of paths that would have met it are rejected.
    """
    times, wanting = torch.empty_like(distance), torch.arange(len(distance))
    while len(wanting):
        own, pull = distance[wanting], (distance * away.abs())[wanting]
        square = torch.randn(len(own), generator=generator, dtype=torch.float64).square()
        pick, keep = torch.rand(2, len(own), generator=generator, dtype=torch.float64)
        root = pull + (square + (square * (square + 4 * pull)).sqrt()) / 2
        times[wanting] = own.square() / root.where(pick * (root + pull) < root, pull**2 / root)
        wanting = wanting[~(keep.log() < _log_survival(times[wanting], own))]
    return times
