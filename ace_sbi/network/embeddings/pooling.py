"""The layer that pools many data tokens into a few summaries."""

import torch
from torch import Tensor, nn

from ...variables import Batch
from ..masks import true_first
from ..tokens import Tokens, take


class Pooling(nn.Module):
    """Weighted means of the data tokens, each told how much data it stands for.

    Args:
        width: The size of a token.
        summaries: The number of means.
        length: The number of tokens, if they have an order. A summary then covers a stretch of
            neighbours. Without one, each token shares itself out by its content.
    """

    stretches: Tensor

    def __init__(self, width: int, summaries: int, length: int | None = None) -> None:
        super().__init__()
        self.share = nn.Linear(width, summaries) if length is None else None
        if length is not None:
            stretch = torch.arange(length) * summaries // length
            self.register_buffer("stretches", torch.eye(summaries)[stretch], persistent=False)
        self.amount = nn.Linear(1, width)
        self.identity = nn.Parameter(0.1 * torch.randn(summaries, width))

    def forward(self, tokens: Tensor, batch: Batch) -> Tokens:
        """Return the summaries of tokens (B, N, width) as the context, and the batch's targets."""
        shares = self.stretches if self.share is None else self.share(tokens).softmax(-1)
        weights = shares * batch.context.float().mean(-1, keepdim=True)
        total = weights.sum(1)[..., None] + 1e-2
        context = weights.mT @ tokens / total + self.amount(total.log() / 4) + self.identity
        index = target_index(batch)
        return Tokens(context, targets=take(tokens, index), target_index=index)


def target_index(batch: Batch) -> Tensor:
    """Return the indices (B, m) of the tokens that hold target values, padded with others."""
    if batch.target is None:
        return batch.context.new_zeros(len(batch), 0, dtype=torch.long)
    return true_first(batch.target.any(-1))
