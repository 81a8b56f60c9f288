"""The size of a network."""

from dataclasses import dataclass

from ..variables import Grid, Schema

MOST_PATCHES, MOST_POINTS = 64, 128  # Beyond these, attention costs more than it gives.


@dataclass(frozen=True)
class Architecture:
    """The size of a network.

    With `summaries`, the data tokens are pooled into that many context tokens before attention,
    so that the cost grows only linearly with the length of the data.
    """

    width: int = 32
    layers: int = 3
    heads: int = 2
    components: int = 10
    data_components: int = 3
    summaries: int | None = None

    @classmethod
    def suited_to(cls, schema: Schema, length: int) -> "Architecture":
        """Return a size for data whose first axis is usually this long."""
        layout = schema.layout
        width = 32 if len(schema.latents) <= 5 and layout.token_size <= 8 else 64
        if isinstance(layout, Grid):
            return cls(width, summaries=8 if len(layout.centers()) > MOST_PATCHES else None)
        if layout.independent:
            return cls(width, summaries=4)
        return cls(width, heads=4, summaries=16 if length > MOST_POINTS else None)
