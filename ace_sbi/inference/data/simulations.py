"""The simulations that a user has appended, checked and cleaned."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._arrays import as_array, column_names, float_type
from ..._random import generator_for, uniform
from ..._warnings import warn
from .format import DataFormat, Observations

MOST_PARAMETERS = 100
MOST_VALUES_EACH = 100_000
MOST_CHANNELS = 1_000
MOST_VALUES = 200_000_000
MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Simulations:
    """N pairs of parameters and data, in float64, failed runs included."""

    theta: Tensor  # (N, D)
    data: Observations
    format: DataFormat
    proposed: Tensor  # (N,): whether theta came from something other than the prior
    round: Tensor  # (N,): the number of simulations that were appended before its own
    lot: Tensor  # (N,): a lasting random number, by which rows are held out

    @classmethod
    def read(
        cls,
        theta: Tensor,
        x: Any,
        locations: Any,
        exchangeable: bool,
        earlier: "Simulations | None",
    ) -> "Simulations":
        """Take in the arrays of one call to `append_simulations`."""
        columns = earlier.format.columns if earlier else column_names(x)
        _check_size(theta, getattr(x, "shape", ()), earlier)
        values = as_array(x, "x", columns).clone(memory_format=torch.contiguous_format)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim not in (2, 3) or len(values) != len(theta) or not values.numel():
            raise ValueError(
                f"theta has shape {tuple(theta.shape)} and x has shape {tuple(values.shape)}. "
                "Expected (N, D), and (N, T) or (N, T, C): one row of each for every simulation."
            )
        _check_size(theta, values.shape, earlier)
        size = 0
        if locations is not None:
            locations = as_array(locations, "locations").clone()
            size = locations.shape[2] if locations.ndim == 3 else 1
        columns = None if exchangeable or size else columns
        double = float_type(x) == torch.float64
        form = DataFormat(tuple(values.shape[1:]), columns, exchangeable, size, double)
        data = Observations(values, form.read_locations(locations, *values.shape[:2]))
        count, before = len(theta), len(earlier) if earlier else 0
        lot = uniform(generator_for(before), count).argsort() / count
        proposed = torch.zeros(count, dtype=torch.bool)
        return cls(theta, data, form, proposed, torch.full((count,), before), lot)

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Tensor) -> "Simulations":
        marks = self.proposed[rows], self.round[rows], self.lot[rows]
        return Simulations(self.theta[rows], self.data.rows(rows), self.format, *marks)

    def __add__(self, other: "Simulations") -> "Simulations":
        ours, theirs = self.format, other.format
        first = 1 if ours.any_length else 0
        if ours.shape[first:] != theirs.shape[first:] or ours.location_size != theirs.location_size:
            raise ValueError(
                f"These simulations have shape {theirs.shape} and {theirs.location_size} "
                f"coordinates of location, but the earlier ones have {ours.shape} and "
                f"{ours.location_size}. All must have one form."
            )
        length = max(ours.shape[0], theirs.shape[0])

        def join(*parts: Any) -> Any:
            if parts[0] is None:
                return None
            margins = ([0, 0] * (part.ndim - 2) + [0, length - part.shape[1]] for part in parts)
            return torch.cat(
                [pad(p, m, value=torch.nan) for p, m in zip(parts, margins, strict=True)]
            )

        return Simulations(
            theta=torch.cat([self.theta, other.theta]),
            data=Observations(*map(join, self.data, other.data)),
            format=replace(ours, shape=(length, *ours.shape[1:])),
            proposed=torch.cat([self.proposed, other.proposed]),
            round=torch.cat([self.round, other.round]),
            lot=torch.cat([self.lot, other.lot]),
        )

    @property
    def failed(self) -> Tensor:
        """Which rows are unusable: all NaN, or with an infinite value."""
        x = self.data.x.flatten(1)
        return x.isnan().all(1) | x.isinf().any(1)

    @property
    def have_one_design(self) -> bool:
        """Whether all successful runs have the same gaps and locations."""
        x, locations = self.data.rows(~self.failed)
        parts = [x.isnan()] if locations is None else [x.isnan(), locations.nan_to_num()]
        return all(bool((part == part[0]).all()) for part in parts)

    def split(self, validation_fraction: float | None) -> tuple[Tensor, Tensor]:
        """Return the usable rows to train on, and those to hold out."""
        (usable,) = (~self.failed).nonzero().T
        if validation_fraction is None:
            validation_fraction = min(0.1, MOST_HELD_OUT / len(usable))
        elif not 0 < validation_fraction < 1:
            raise ValueError(f"validation_fraction must lie in (0, 1), not {validation_fraction}.")
        count = min(max(1, round(validation_fraction * len(usable))), len(usable) - 1)
        rows = usable[self.lot[usable].argsort(stable=True)]
        return rows[count:], rows[:count]

    def report_failures(self, allowed: bool) -> None:
        """Count the unusable rows in one message."""
        if not (count := int(self.failed.sum())):
            return
        message = f"{count} of {len(self)} simulations are unusable: all NaN, or holding inf."
        if not allowed:
            raise ValueError(f"{message} Leave `exclude_invalid_x` unset to treat them as failed.")
        warn(
            f"{message} They count as failed runs, so the posterior takes it that the run behind "
            "an observation did not fail."
        )


def _check_size(theta: Tensor, shape: tuple[int, ...], earlier: Simulations | None) -> None:
    each = torch.Size(shape[1:]).numel()
    total = (len(theta) + (len(earlier) if earlier else 0)) * (each + theta.shape[1])
    limits = [
        (theta.shape[1], MOST_PARAMETERS, "parameters", "Fix or leave out some."),
        (each, MOST_VALUES_EACH, "values in one simulation", "Thin or summarise them."),
        (torch.Size(shape[2:]).numel(), MOST_CHANNELS, "channels", "Put time on axis 1."),
        (total, MOST_VALUES, "values in all simulations together", "Use fewer, or shorter ones."),
    ]
    for size, most, what, remedy in limits:
        if size > most:
            raise ValueError(f"ACE takes at most {most:,} {what}, but here are {size:,}. {remedy}")
