"""Estimates of the parameters from the nearest simulations, as a yardstick for sharpness."""

import torch
from torch import Tensor

from ...variables import Data, Schema

MOST_PRODUCTS = 2 * 10**10  # Of queries, simulations and values. Further simulations are left out.
VALUES_AT_ONCE = 2**22


def nearest_parameters(schema: Schema, queries: Data, pool: Data) -> Tensor:
    """Return the parameters (N, D) of the simulation whose data lie nearest to each query's.

    A simulation with the very same parameters does not count. Points with locations have no
    distance, and give NaN.
    """
    assert pool.latents is not None
    assert queries.latents is not None
    nearest = torch.full_like(queries.latents, torch.nan)
    if queries.locations is not None or queries.x.shape[1:] != pool.x.shape[1:]:
        return nearest
    vectors, size = _vectors(schema, queries), queries.x[0].numel()
    least = torch.full((len(queries),), torch.inf, dtype=torch.float32)
    count, rows = (
        min(len(pool), MOST_PRODUCTS // vectors.numel()),
        VALUES_AT_ONCE // max(size, 4096),
    )
    for start in range(0, count, rows):
        part = pool[start : start + rows]
        assert part.latents is not None
        distances = torch.cdist(vectors, _vectors(schema, part))
        same = torch.cdist(queries.latents, part.latents, p=torch.inf) == 0
        distance, index = distances.masked_fill(same, torch.inf).min(1)
        nearest = part.latents[index].where((distance < least)[:, None], nearest)
        least = least.minimum(distance)
    return nearest


def _vectors(schema: Schema, data: Data) -> Tensor:
    scores = schema.features(data.x)[..., 0].where(~data.x.isnan(), 0.0)
    return (scores if schema.layout.ordered else scores.sort(1).values).flatten(1)
