"""The default architecture for each layout of data."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any

from ..variables import Batch, Grid, Points, Schema
from .architecture import Architecture
from .embeddings import PatchEmbedding, PointEmbedding, SeriesEmbedding

MOST_PATCHES, MOST_POINTS = 64, 128  # Beyond these, attention costs more than it gives.
MOST_IN_LINEAR_VIEW = 128  # A view of more values has weights enough to overfit.

Factory = Callable[..., Any]


def complete_architecture(
    architecture: Architecture | None, schema: Schema, examples: Batch
) -> Architecture:
    """Return an architecture for data like `examples`, with defaults for whatever is None."""
    layout = schema.layout
    if architecture is None:
        width = min(64, 8 * max(4, math.ceil(max(len(schema.latents), layout.token_size) / 2)))
        interpolates = not (layout.ordered or layout.independent)
        architecture = Architecture(width, heads=4 if interpolates else 2)
    return replace(architecture, embedding=architecture.embedding or _embedding(layout, examples))


@singledispatch
def _embedding(layout: Any, examples: Batch) -> Factory:
    raise NotImplementedError


@_embedding.register
def _(layout: Grid, examples: Batch) -> Factory:
    tokens, latents = examples.context.shape[1], examples.latents.shape[1]
    return partial(
        SeriesEmbedding if redundancy(layout, examples) > 2 else PatchEmbedding,
        summaries=8 if tokens > MOST_PATCHES else None,
        # Many latents take long to find their parts of the data by attention alone.
        linear_view=latents > 5 and examples.context[0].numel() <= MOST_IN_LINEAR_VIEW,
    )


@_embedding.register
def _(layout: Points, examples: Batch) -> Factory:
    many = examples.context.shape[1] > MOST_POINTS
    return partial(PointEmbedding, summaries=4 if layout.independent else 16 if many else None)


def redundancy(layout: Grid, examples: Batch) -> float:
    """Return how many times less of a value its neighbour leaves unexplained than a distant one."""
    length = layout.shape[0]
    if len(layout.shape) > 1 or length < 4:
        return 1.0
    examples = examples[:2000]
    scores = examples.features[..., 1:].where(examples.context[..., None], float("nan"))
    scores = layout.join(scores - scores.nanmean(0))

    def unexplained(lag: int) -> float:
        late, early = scores[:, lag:], scores[:, :-lag]
        signs = (late * early).nanmean(0).sign()
        return float((late - signs * early).square().nanmean())

    return max(unexplained(length // 2), unexplained(length // 3)) / (unexplained(1) + 1e-9)
