"""The size and the options of a network."""

from dataclasses import dataclass

from ..variables import Batch, Grid, Schema

MOST_PATCHES, MOST_POINTS = 64, 128  # Beyond these, attention costs more than it gives.
MOST_IN_OVERVIEW = 128  # A view of more values has weights enough to overfit.


@dataclass(frozen=True)
class Architecture:
    """The size and the options of a network.

    Attributes:
        summaries: Pool the data tokens into this many before attention, so that the cost grows
            only linearly with the length of the data.
        halo: On a grid, a token also reads this many values beside its patch, along each axis.
        bridges: In a series, a hidden value is predicted from the nearest seen ones directly.
        tied_channels: On a grid without summaries, the channels of a point are one mixture.
        overview: On a grid, each latent's token starts from a linear view of all the data.
        frequencies: Locations are read as they are, and as this many waves.
        nearness: Points attend more to those close by.
        clues: The number of hints that a task computes from the data for each latent's token.
    """

    width: int = 32
    layers: int = 3
    heads: int = 2
    components: int = 10
    data_components: int = 3
    summaries: int | None = None
    halo: int = 0
    bridges: bool = False
    tied_channels: bool = False
    frequencies: int = 4
    nearness: bool = True
    clues: int = 0
    overview: bool = False

    @classmethod
    def suited_to(cls, schema: Schema, examples: Batch) -> "Architecture":
        """Return an architecture for data like these."""
        layout, tokens = schema.layout, examples.seen.shape[1]
        width = 32 if len(schema.latents) <= 5 and layout.token_size <= 8 else 64
        if isinstance(layout, Grid):
            series = is_series(layout, examples)
            summaries = 8 if tokens > MOST_PATCHES else None
            # Many latents take long to find their parts of the data by attention alone.
            overview = len(schema.latents) > 5 and examples.seen[0].numel() <= MOST_IN_OVERVIEW
            return cls(width, summaries=summaries, bridges=series, overview=overview)
        if layout.independent:
            return cls(width, summaries=4)
        return cls(width, heads=4, summaries=16 if tokens > MOST_POINTS else None)


def is_series(layout: Grid, examples: Batch) -> bool:
    """Tell whether a neighbour leaves under half as much unexplained as a distant value does."""
    length = layout.shape[0]
    if len(layout.shape) > 1 or length < 4:
        return False
    examples = examples[:2000]
    scores = layout.join(examples.features[..., 1:].where(examples.seen[..., None], float("nan")))
    scores = scores - scores.nanmean(0)

    def unexplained(lag: int) -> float:
        late, early = scores[:, lag:], scores[:, :-lag]
        signs = (late * early).nanmean(0).sign()
        return float((late - signs * early).square().nanmean())

    return unexplained(1) < max(unexplained(length // 2), unexplained(length // 3)) / 2
