"""From many data tokens to a few summaries."""

import torch
from torch import Tensor, nn

from ..variables import Grid, Points


class Pooling(nn.Module):
    """Weighted means of the data tokens, each told how much data it stands for.

    On a grid a summary covers a stretch of neighbours. Points have no order, so each shares
    itself out among the summaries by its content.
    """

    stretches: Tensor

    def __init__(self, layout: Grid | Points, width: int, summaries: int) -> None:
        super().__init__()
        self.share = nn.Linear(width, summaries) if isinstance(layout, Points) else None
        if isinstance(layout, Grid):
            count = len(layout.centers())
            stretch = torch.arange(count) * summaries // count
            self.register_buffer("stretches", torch.eye(summaries)[stretch], persistent=False)
        self.amount = nn.Linear(1, width)
        self.identity = nn.Parameter(0.1 * torch.randn(summaries, width))

    def forward(self, tokens: Tensor, seen: Tensor) -> Tensor:
        """Pool tokens (B, N, width), whose values (B, N, P) are seen or not, to (B, M, width)."""
        shares = self.stretches if self.share is None else self.share(tokens).softmax(-1)
        weights = shares * seen.float().mean(-1, keepdim=True)
        total = weights.sum(1)[..., None] + 1e-2
        return weights.mT @ tokens / total + self.amount(total.log() / 4) + self.identity
