"""The quick checks, in every call that takes x, that an observation is like the simulations."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._random import generator_for, uniform
from .._threads import one_thread
from .._warnings import warn
from ..engine.storage import with_prefix
from ..variables import Data, Schema
from .data import DataFormat
from .data.kinds import MOST_LEVELS
from .data.zoom import digest
from .envelope import FEWEST_ROWS, MOST_ROWS, Envelope
from .within import REMEDY

FAR_LOCATION = 1.2  # The simulations' locations span -1 to 1.
MORE_POINTS = 1.5
COMMON = 20  # If every value was simulated this often, hardly any other is left to come.
VALUES_OF_TRIALS = 24
MOST_CHECKED, MOST_READ = 200, 2**24  # Observations of a batch, and values of the simulations.
GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Familiar:
    """What the simulations were like, in each of the M columns of their `Scale`.

    Attributes:
        codes: (L, M), the few values that a column takes, padded with NaN; or all NaN.
        open_above: (M,), whether those are counts, of which larger ones may yet come.
        signs: (M,), 1 or -1 if a column never had the other sign, and else 0.
        trials: (), how many trials or points of an observation the envelope reads.
        envelope: Where the entries lie jointly, if there were enough simulations to tell.
    """

    codes: Tensor
    open_above: Tensor
    signs: Tensor
    trials: Tensor
    envelope: Envelope | None

    @classmethod
    @one_thread()
    def fit(cls, schema: Schema, data: Data) -> Self | None:
        """Describe the successful simulations, unless they are too few."""
        if len(data) < FEWEST_ROWS:
            return None
        scale, generator = schema.scale, generator_for(0)
        columns = data.x.reshape(-1, len(scale.step))
        positive, negative = (columns > 0).any(0), (columns < 0).any(0)
        rows = torch.randperm(len(data), generator=generator)
        some = data[rows[: max(FEWEST_ROWS, min(MOST_ROWS, MOST_READ // data.x[0].numel()))]]
        x, trials = some.x, 0
        if not schema.layout.ordered:
            # Any few trials are like any other few. Points elsewhere need not be, so one is read.
            most = 1 if data.locations is not None else max(2, VALUES_OF_TRIALS // x.shape[2])
            trials = min(most, int(some.present.sum(1).median()))
            order = (uniform(generator, *x.shape[:2]) + ~some.present).argsort(1)
            x = x.take_along_dim(order[:, :trials, None], 1)
        envelope = Envelope.fit(x.flatten(1), scale.step.repeat(x[0].numel() // len(scale.step)))
        discrete = (scale.step > 0) | (scale.atoms[:, 0].isfinite().sum(0) > 1)
        signs = positive.double() - negative.double()
        return cls(*_codes(columns, discrete), signs, torch.tensor(trials), envelope)

    def pack(self) -> dict[str, Tensor]:
        """Return the tensors for a file."""
        parts = {"familiar": self, "envelope": self.envelope}
        held = (
            (f"{k}.{f.name}", getattr(v, f.name)) for k, v in parts.items() if v for f in fields(v)
        )
        return {name: value for name, value in held if isinstance(value, Tensor)}

    @classmethod
    def unpack(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """Undo `pack`, if the file has its tensors."""
        own, envelope = with_prefix(tensors, "familiar."), with_prefix(tensors, "envelope.")
        return cls(**own, envelope=Envelope(**envelope) if envelope else None) if own else None

    def refuse_new_codes(self, x: Tensor, form: DataFormat) -> None:
        """Raise if x (B, ..., C) holds another value in a column of a few codes."""
        if not len(codes := self.codes.numpy()):
            return
        values = x.reshape(-1, codes.shape[1]).numpy()
        tolerance = 1e-3 * np.fmin.reduce(np.diff(codes, axis=0))
        new = np.fmin.reduce(np.abs(values - codes[:, None])) > tolerance
        new &= ~(self.open_above.numpy() & (values > np.fmax.reduce(codes)))
        if new.any():
            simulated = codes[:, new.argmax() % codes.shape[1]]
            listed = ", ".join(f"{code:g}" for code in simulated[~np.isnan(simulated)])
            raise ValueError(
                f"{_entry(x, int(new.argmax()), form)}, but the simulations have only the values "
                f"{listed} there. Code x as they are coded, and write NaN for a missing value. If "
                "other values can occur, simulate them too."
            )

    def fault(self, schema: Schema, x: Tensor, form: DataFormat) -> str | None:
        """Say how observations (B, ..., C) differ from the simulations, if they plainly do."""
        values, scale = x[:MOST_CHECKED].numpy(), schema.scale
        columns = values.reshape(len(values), -1, len(self.signs))
        sides = (columns * self.signs.numpy()).reshape(len(values), -1, x.shape[-1])
        wrong = (sides < 0) & ~(sides > 0).any(1, keepdims=True)
        if wrong.any():
            return f"{_entry(x, int(wrong.argmax()), form)} has a sign that theirs never have"
        if (lattice := (step := scale.step.numpy()) > 0).any():
            steps = (columns - scale.origin.numpy()) / np.where(lattice, step, np.nan)
            off = np.abs(steps - steps.round()) > 0.05
            off &= 5 * off.sum((1, 2), keepdims=True) > np.isfinite(steps).sum(
                (1, 2), keepdims=True
            )
            if off.any():
                return (
                    f"{_entry(x, int(off.argmax()), form)} lies between their evenly spaced values"
                )
        if self.envelope is None:
            return None
        vectors = _some_trials(values, int(self.trials)).reshape(len(values), -1)
        if (row := self.envelope.too_small(vectors)) is not None:
            return f"its values are far smaller than theirs{_in(x, row)}"
        if (row := self.envelope.outside(vectors)) is not None:
            return f"its entries{_in(x, row)} lie far from any that were simulated together"
        return None


def check_observations(
    schema: Schema,
    data: Data,
    form: DataFormat,
    familiar: Familiar | None,
    most_points: int,
    narrowed: bool,
) -> None:
    """Raise or warn at the plainest faults of observations. This is quick; `check` is thorough."""
    layout, x = schema.layout, data.x
    if fault := plain_fault(schema, data, form, familiar):
        if schema.region is not None and schema.region.observation not in (None, digest(data)):
            raise ValueError(f"x is unlike every simulation: {fault}. {REMEDY}")
        _warn(f"{fault}. Check its units and order, and see `posterior.check(x)`")
    elif narrowed and layout.ordered and x.isnan().any():
        _warn(
            "it has gaps, and the prior was truncated around one observation. Unless that had the "
            "same gaps, train again with `proposal=` and without `force_first_round_loss`"
        )
    elif (locations := layout.encode_locations(x, data.locations)) is not None:
        seen = ~x.isnan().all(-1)
        if (locations[seen].abs() > FAR_LOCATION).any():
            _warn("it has locations outside theirs. Simulate at such locations")
        elif not layout.independent and seen.sum(1).max() > MORE_POINTS * most_points:
            _warn(f"they had at most {most_points} points. Simulate as many as x has")


def plain_fault(
    schema: Schema, data: Data, form: DataFormat, familiar: Familiar | None
) -> str | None:
    """Say how observations plainly differ from the simulations, and raise at an unknown code."""
    if familiar is not None:
        familiar.refuse_new_codes(data.x, form)
    if (far := schema.is_far(data.x)).any():
        return f"{_entry(data.x, int(far.flatten().byte().argmax()), form)} lies far outside them"
    return familiar.fault(schema, data.x, form) if familiar else None


def _warn(reason: str) -> None:
    warn(f"x is unlike every simulation, so its posterior cannot be trusted: {reason}.")


def _entry(x: Tensor, index: int, form: DataFormat) -> str:
    """Name an entry of x (B, ..., C) and its value, given its place in the flattened whole."""
    row, *place = map(int, np.unravel_index(index, x.shape))
    return f"{form.entry_name(place)} = {x.flatten()[index]:g}{_in(x, row)}"


def _in(x: Tensor, row: int) -> str:
    return f" in observation {row}" * (len(x) > 1)


def _codes(columns: Tensor, discrete: Tensor) -> tuple[Tensor, Tensor]:
    """Find the columns of (N, M) that hold a few values, all common. Return `Familiar`'s fields."""
    codes = columns.new_full((MOST_LEVELS, columns.shape[1]), torch.nan)
    open_above, most = torch.zeros_like(discrete), 0
    for i in discrete.nonzero()[:, 0].tolist():
        column = columns[:, i].numpy()
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if 2 <= len(values) <= MOST_LEVELS and counts.min() >= COMMON:
            codes[: len(values), i], most = torch.from_numpy(values), max(most, len(values))
            # If the frequencies went on falling as they do, the next value might not have come yet.
            open_above[i] = bool(counts[-1] ** 2 < COMMON * counts[-2])
    return codes[:most], open_above


def _some_trials(x: np.ndarray, count: int) -> np.ndarray:
    """Return `count` trials of x (B, T, C), spread evenly over it; or for 0, all of x."""
    if not count:
        return x
    order = (np.arange(1, x.shape[1] + 1) * GOLDEN % 1 + np.isnan(x).all(2)).argsort(1)[:, :count]
    chosen = np.full((len(x), count, x.shape[2]), np.nan)
    chosen[:, : order.shape[1]] = x[np.arange(len(x))[:, None], order]
    return chosen
