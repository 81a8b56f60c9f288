"""Across the gaps in a series."""

import torch
from torch import Tensor, nn

from ..variables import Batch, Grid
from .shortcuts import any_true

GAIN = 0.3  # At the full learning rate the weights jitter by more than a step of a series.


class Bridges(nn.Module):
    """Ties each hidden value to the nearest seen ones before and after it, in its channel.

    Its token reads them, and its predicted mean holds a weighted sum of them. A step of a series
    is small beside its range, and attention alone does not fetch a neighbour precisely enough.
    """

    def __init__(self, layout: Grid, width: int) -> None:
        super().__init__()
        self.layout = layout
        self.read = nn.Linear(4 * layout.token_size, width, bias=False)
        self.weights = nn.Linear(width, 2 * layout.token_size)
        nn.init.zeros_(self.weights.weight)
        nn.init.zeros_(self.weights.bias)

    def ends(self, batch: Batch) -> Tensor | None:
        """Return (B, N, 4 P): each end's term in the line between them, and how near each is.

        These are 0 at a seen value. Without gaps there is nothing to return.
        """
        (length,) = self.layout.shape
        if not any_true(batch.seen.sum((1, 2)) < length * self.layout.channels):
            return None
        seen, z = map(self.layout.join, (batch.seen[..., None], batch.features[..., :1]))
        time = torch.arange(length, device=z.device)[:, None, None]
        before = time.where(seen, -1).cummax(1).values
        after = time.where(seen, length).flip(1).cummin(1).values.flip(1)
        places = torch.cat([before, after], -1)
        usable = (places >= 0) & (places < length) & ~seen
        nearness = usable / (places - time).abs().clamp_min(1).to(z)
        shares = nearness / nearness.sum(-1, keepdim=True).clamp_min(1e-9)
        values = z.expand_as(places).gather(1, places.clamp(0, length - 1))
        return self.layout.cut(torch.cat([shares * values, nearness], -1)).flatten(2)

    def shifts(self, tokens: Tensor, ends: Tensor) -> Tensor:
        """Return what to add to the means (B, n, P), given tokens and their ends (B, n, 4 P)."""
        weights = self.weights(tokens).unflatten(-1, (-1, 2))
        return GAIN * (weights * ends.unflatten(-1, (-1, 4))[..., :2]).sum(-1)
