"""What is known in each of several problems."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..variables import Batch, Schema


@dataclass(frozen=True)
class Problems:
    """B problems, on the CPU. NaN marks whatever is unknown.

    Attributes:
        x: The data (B, ..., C), in float64 and the user's units.
        locations: Where the points lie, (B, N, K), unless the data are on a grid.
        known: The latents (B, L) that each problem is told, in the network's space.
        clues: Hints (B, L, F) that a task computes from the data, if its network reads any.
    """

    x: Tensor
    locations: Tensor | None = None
    known: Tensor | None = None
    clues: Tensor | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "Problems":
        return Problems(**{k: v[rows] for k, v in vars(self).items() if v is not None})

    def repeated(self, count: int) -> "Problems":
        """Return all the problems `count` times over."""
        return self[torch.arange(len(self)).repeat(count)]

    def batch(self, schema: Schema) -> Batch:
        """Return the problems as the network reads them."""
        batch = schema.context(self.x, self.locations)
        if self.known is not None:
            batch = replace(batch, latents=self.known.float(), known=~self.known.isnan())
        return batch if self.clues is None else replace(batch, clues=self.clues)
