"""`Simulations`: the `Data` that a user has appended, with where each row came from."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._arrays import as_array, column_names, float_type
from ..._random import generator_for, uniform
from ..._warnings import warn
from ...variables import Data
from .axes import check_field, guess_spatial_dims, has_channels_first
from .format import DataFormat, real_channels
from .labels import in_row_order, pair_locations, row_names

MOST_PARAMETERS = 100
MOST_VALUES_EACH = 100_000
MOST_CHANNELS = 1_000
MOST_VALUES = 200_000_000
MOST_HELD_OUT = 2000
MOST_ROUNDING = 0.005


@dataclass(frozen=True, eq=False)
class Simulations(Data):
    """N pairs of parameters and data, failed runs included.

    Attributes:
        proposed: (N,), whether the parameters came from something other than the prior.
        offset: (N,), the number of simulations that were appended before the row's own call.
        lot: (N,), a lasting random number, by which rows are held out.
    """

    proposed: Tensor = field(kw_only=True)
    offset: Tensor = field(kw_only=True)
    lot: Tensor = field(kw_only=True)

    def __add__(self, other: "Simulations") -> "Simulations":
        length = max(self.x.shape[1], other.x.shape[1])

        def padded(name: str, part: Tensor) -> Tensor:
            if name not in ("x", "locations"):
                return part
            return pad(
                part, [0, 0] * (part.ndim - 2) + [0, length - part.shape[1]], value=torch.nan
            )

        pairs = {name: (part, other.tensors[name]) for name, part in self.tensors.items()}
        return Simulations(**{k: torch.cat([padded(k, p) for p in v]) for k, v in pairs.items()})

    @property
    def theta(self) -> Tensor:
        """The parameters (N, D)."""
        assert self.latents is not None
        return self.latents

    @property
    def data(self) -> Data:
        """The same rows without their origin, and with NaN throughout a failed run."""
        failed = self.failed.view(-1, *[1] * (self.x.ndim - 1))
        plain = Data(self.x, self.locations, self.latents)
        return plain.hide(failed) if self.x.isinf().any() else plain

    @property
    def round(self) -> Tensor:
        """sbi's number (N,) of the round: 0 for the prior, and one more for each proposal."""
        calls = self.offset[self.proposed].unique()
        return (1 + torch.searchsorted(calls, self.offset)) * self.proposed

    @property
    def failed(self) -> Tensor:
        """Which rows are unusable: all NaN, or with an infinite value."""
        x = self.x.flatten(1)
        return x.isnan().all(1) | x.isinf().any(1)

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


def read_simulations(
    theta: Tensor,
    x: Any,
    locations: Any,
    earlier: tuple[DataFormat, int] | None,
    *,
    exchangeable: bool,
    spatial_dims: int | None,
    any_shape: bool,
) -> tuple[Simulations, DataFormat]:
    """Take in the arrays of one call to `append_simulations`.

    Args:
        theta, x, locations: The arrays.
        earlier: The format and the number of the simulations so far, if there are any.
        exchangeable, spatial_dims: As the user declared them.
        any_shape: Whether the user's own network reads x, so that it may have any axes.

    Returns:
        The new simulations, and the format of all so far.
    """
    first, before = earlier or (None, 0)
    names = first.labels(x) if first else column_names(x)
    rows = (
        None
        if exchangeable or locations is not None
        else first.row_names
        if first
        else row_names(x)
    )
    axes = spatial_dims or (first.spatial_dims if first else 1)
    ragged = exchangeable or locations is not None
    if axes > 1 and ragged:
        raise ValueError(
            f"With spatial_dims={axes}, x is one field on a fixed grid, so it takes neither "
            "`exchangeable` nor `locations`. Pass repeated fields as channels."
        )
    _check_size(theta, getattr(x, "shape", ()), before, None)
    values = as_array(in_row_order(x, rows), "x", names, ragged=ragged, allow_complex=True)
    values = values.clone(memory_format=torch.contiguous_format)
    values = values[:, None] if values.ndim == 1 else values
    fits = axes < values.ndim and (any_shape or values.ndim <= axes + 2)
    if not fits or len(values) != len(theta) or not values.numel():
        sides = ("T", "H, W", "D, H, W")[axes - 1]
        raise ValueError(
            f"theta has shape {tuple(theta.shape)} and x has shape {tuple(values.shape)}. "
            f"Expected (N, D), and (N, {sides}) or (N, {sides}, C): one row of each for every "
            "simulation. For images, with their channels first or last, pass "
            "`ACE(prior, spatial_dims=2)`, and for volumes `spatial_dims=3`."
        )
    if not (spatial_dims or first or any_shape or ragged or names):
        axes = guess_spatial_dims(values.real)
    _check_size(theta, values.shape, before, None if any_shape or axes > 1 else axes)
    wide, size, coordinates = values.ndim == 2, 0, None
    if locations is not None:
        locations = pair_locations(locations, x, wide)
        coordinates = first.location_names if first else column_names(locations)
        locations = as_array(locations, "locations", coordinates, ragged=True).clone()
        size = locations.shape[2] if locations.ndim == 3 else 1
        coordinates = coordinates if locations.ndim == 3 else None
    complex_channels = tuple(values.shape[1 + axes :]) if values.is_complex() else None
    values = values if complex_channels is None else real_channels(values, axes)
    needs_double = _needs_double(values)
    form = DataFormat(
        shape=tuple(values.shape[1:]),
        columns=names if wide and not ragged else None,
        exchangeable=exchangeable,
        location_size=size,
        double=needs_double or float_type(x) == torch.float64,
        spatial_dims=axes,
        channel_names=None if wide else names,
        row_names=rows,
        location_names=coordinates,
        complex_channels=complex_channels,
        needs_double=needs_double,
    )
    if axes > 1 and not any_shape:
        leading = complex_channels is None and has_channels_first(form.shape, axes)
        form = replace(form, channels_first=leading)
        check_field(form.sides, form.channels)
    count = len(theta)
    simulations = Simulations(
        **form.data(values, locations, theta).tensors,
        proposed=torch.zeros(count, dtype=torch.bool),
        offset=torch.full((count,), before),
        lot=uniform(generator_for(before), count).argsort() / count,
    )
    return simulations, first.join(form) if first else form


def _needs_double(x: Tensor) -> bool:
    """Tell whether rounding to float32 moves some column by a noticeable share of its spread."""
    x = x[:: 1 + max(len(x) // 500, x.numel() // 2**20)]
    spread = (x - x.nanmedian(0).values).abs().nanmedian(0).values
    rounding = (x - x.float()).abs().where(~x.float().isinf(), 0.0).nanmedian(0).values
    varies = spread > 1e-14 * x.abs().nanmedian(0).values  # By more than float64's own rounding.
    return bool((varies & (rounding > MOST_ROUNDING * spread)).any())


def _check_size(theta: Tensor, shape: tuple[int, ...], before: int, axes: int | None) -> None:
    each = torch.Size(shape[1:]).numel()
    total = (len(theta) + before) * (each + theta.shape[1])
    channels = 1 if axes is None else torch.Size(shape[1 + axes :]).numel()
    limits = [
        (theta.shape[1], MOST_PARAMETERS, "parameters", "Fix or leave out some."),
        (each, MOST_VALUES_EACH, "values in one simulation", "Thin or summarise them."),
        (channels, MOST_CHANNELS, "channels", "Put time on axis 1."),
        (total, MOST_VALUES, "values in all simulations together", "Use fewer, or shorter ones."),
    ]
    for size, most, what, remedy in limits:
        if size > most:
            raise ValueError(f"ACE takes at most {most:,} {what}, but here are {size:,}. {remedy}")
