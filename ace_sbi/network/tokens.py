"""`Tokens`: what an embedding hands to the transformer and to the data head."""

from typing import NamedTuple

from torch import Tensor


class Tokens(NamedTuple):
    """The tokens of B data sets. Only `context` is needed to infer latents.

    Attributes:
        context: (B, n, width). These attend to one another and to the latents' tokens.
        latents: (B, L, width), to add to the latents' own tokens.
        targets: (B, m, width). These attend to the context, and the data head reads them.
            Without any, it reads `context`, which must then have all N tokens of the batch.
        target_index: (B, m): which of the batch's N tokens each target stands for.
        bias: The attention bias, which broadcasts to (B, heads, L + n + m, L + n).
        skip: (B, N, F): features that go straight to the data head.
    """

    context: Tensor
    latents: Tensor | None = None
    targets: Tensor | None = None
    target_index: Tensor | None = None
    bias: Tensor | None = None
    skip: Tensor | None = None

    def at_targets(self, values: Tensor) -> Tensor:
        """Return the part of values (B, N, F) that belongs to the tokens that the head reads."""
        return values if self.target_index is None else take(values, self.target_index)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Return the rows (B, n, F) of values (B, N, F) at an index (B, n)."""
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[-1]))
