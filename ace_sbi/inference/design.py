"""The design of an experiment: which points it has, and which columns were set, not measured."""

from collections.abc import Sequence
from numbers import Integral

import torch
from scipy import stats
from torch import Tensor

from ..variables import Data, Schema
from .data import DataFormat

FEWEST_SIMULATIONS, MOST_CHANNELS, MOST_VALUES = 100, 16, 2**20
# The rates of false alarms. Both lean towards taking a column for a measurement.
MAY_DEPEND, DOES_DEPEND = 0.01, 1e-4


def real_points(schema: Schema, data: Data) -> Tensor:
    """Tell which places (B, T) on the first axis of x are neither padding nor empty trials.

    An empty trial counts if the simulations show that it says something, as a time-out does.
    """
    real = torch.ones(data.x.shape[:2], dtype=torch.bool)
    if schema.layout.independent and len(schema.gap_columns) < data.x.shape[-1]:
        real = data.present
    return real if data.locations is None else real & ~data.locations.isnan().any(-1)


def has_columns(form: DataFormat) -> bool:
    """Tell whether an observation is a table of real numbers, or one row of fixed length."""
    plain = form.spatial_dims == 1 and form.complex_channels is None
    return plain and (len(form.shape) == 2 or (len(form.shape) == 1 and not form.any_length))


def design_columns(form: DataFormat, keys: Sequence[str | int]) -> dict[str, int]:
    """Return the names and numbers of some columns: channels, or the entries of a vector."""
    keys = [keys] if isinstance(keys, str | Integral) else list(keys)
    vector = len(form.shape) == 1
    if keys and not has_columns(form):
        raise ValueError(
            "`design` names columns of a table of trials, of a series or of a vector, and x has "
            "none. Its length and its locations are kept in any case."
        )
    size, found = form.shape[0] if vector else form.channels, {}
    names = list((form.columns if vector else form.channel_names) or ())
    for key in keys:
        if key not in names and not (isinstance(key, Integral) and 0 <= int(key) < size):
            known = f"one of {names}, or " * bool(names)
            raise ValueError(
                f"x has no column {key!r} for `design`. Use {known}a number from 0 to {size - 1}."
            )
        i = names.index(key) if isinstance(key, str) else int(key)
        found[names[i] if names else f"x_{i}"] = i
    return found


def find_design(schema: Schema, simulations: Data) -> list[int]:
    """Return the channels that the simulations show to be conditions or covariates.

    Their joint law does not depend on the parameters, but their bond with other channels does.
    """
    x, channels = simulations.x, simulations.x.shape[-1]
    if not 1 < channels <= MOST_CHANNELS or len(x) < FEWEST_SIMULATIONS:
        return []
    x = x[:, : MOST_VALUES // (len(x) * channels)]
    levels = stats.rankdata(x.flatten(0, 1).numpy(), axis=0, nan_policy="omit")
    levels = torch.from_numpy(levels).view(x.shape)
    levels = (levels / (1 + levels.isfinite().sum((0, 1))) - 0.5).nan_to_num()
    z = schema.encode_latents(simulations.tensors["latents"]).nan_to_num()
    counts = simulations.present[:, : x.shape[1]].sum(1).clamp_min(1)
    pairs = _dependence(levels.mT @ levels / counts[:, None, None], z)
    # Trends show the dependence of a series whose overall law hardly changes.
    shapes = torch.stack([levels, levels.cumsum(1), levels * levels.roll(1, 1)], -1)
    alone = _dependence(shapes.sum(1) / counts[:, None, None], z).amax(1)

    def bar(rate: float, tests: int) -> float:
        return stats.norm.isf(rate / (4 * z.shape[1] * tests))

    free = alone < bar(MAY_DEPEND, 3)
    free &= pairs.diagonal() < bar(MAY_DEPEND, 1)
    free &= ~((pairs > bar(MAY_DEPEND, channels)) & free).any(1)
    matters = (pairs > bar(DOES_DEPEND, channels)).any(1)
    return (free & matters).nonzero()[:, 0].tolist()


def _dependence(summaries: Tensor, z: Tensor) -> Tensor:
    """Return each summary's (N, ...) largest correlation with z or z² (N, L), as a normal score."""
    ours, theirs = (
        (part - part.mean(0)) / (part.std(0) + 1e-9)
        for part in (summaries.flatten(1), torch.cat([z, z.square()], 1))
    )
    return (ours.T @ theirs).abs().amax(1).view(summaries.shape[1:]) / len(z) ** 0.5
