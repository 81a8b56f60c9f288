"""Failed runs and gaps as binary data, whose probability may depend on the parameters."""

from dataclasses import replace

import torch
from scipy import stats
from torch import Tensor

from .._arrays import is_masked
from .._random import generator_for
from ..variables import Data, Grid, Kind, Points, Scale, Schema
from .regressors import Regressors

FALSE_ALARMS = 1e-3  # The chance that gaps which fall at random are taken for data.
RANDOM_FEATURES = 16
FEWEST_GAPS = 5


def failed(x: Tensor) -> Tensor:
    """Tell which runs (B,) failed: they are all NaN, or hold an infinite value."""
    return x.flatten(1).isnan().all(1) | x.flatten(1).isinf().any(1)


def binary_schema(schema: Schema, count: int, by_point: bool) -> Schema:
    """Declare `count` binary values, for each data set or for each of its points."""
    layout: Grid | Points = Grid((count,), (1,))
    if by_point and isinstance(schema.layout, Points):
        layout = replace(schema.layout, channels=count, independent=True)
    both = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(-1, count)
    return Schema(schema.latents, layout, Scale.fit(both, [Kind.levels([0.0, 1.0])] * count))


def gaps(schema: Schema, data: Data, columns: Tensor | slice = slice(None)) -> Data:
    """Return 1 for a gap and 0 for a value, in some channels of points or entries of a grid.

    NaN stands where nothing is known: behind a mask, and in the padding after the last point.
    """
    unknown = is_masked(data.x) | ~data.present.any(1)[:, None, None]
    if not schema.layout.ordered:
        unknown = unknown | (data.present.flip(1).cumsum(1).flip(1) == 0)[..., None]
    x = data.x.isnan().double().masked_fill(unknown, torch.nan)
    return replace(
        data, x=x.flatten(1)[:, columns, None] if schema.layout.ordered else x[..., columns]
    )


def informative_gaps(schema: Schema, data: Data) -> Tensor:
    """Return the numbers of the columns whose share of gaps varies with the parameters.

    The test is that of a regression on the regressors and on random waves in them.
    """
    x = gaps(schema, data).x
    x = x.mT if schema.layout.ordered else x
    shares, enough = x.nanmean(1), (x == 1).any(1).sum(0).minimum((x == 0).any(1).sum(0))
    (columns,) = (enough >= FEWEST_GAPS).nonzero().T
    if not len(columns):
        return columns
    z = schema.encode_latents(data.tensors["latents"])
    inputs = Regressors.fit(schema.latents, z)(z).T.double()
    waves = torch.randn(inputs.shape[1], RANDOM_FEATURES, generator=generator_for(0)).double()
    angles = inputs @ waves * (2 / inputs.shape[1]) ** 0.5
    # Ranks keep a few far-out parameters from deciding the test.
    design = torch.cat([inputs.argsort(0).argsort(0).double(), angles.sin(), angles.cos()], 1)
    shares = shares[:, columns]
    shares = (shares - shares.nanmean(0)).nan_to_num()
    design = design - design.mean(0)
    pulls = (design.T @ shares).square() / design.square().sum(0)[:, None] / shares.var(0)
    bar = stats.chi2(1).isf(FALSE_ALARMS / pulls.numel())
    return columns[pulls.nan_to_num().amax(0) > bar]
