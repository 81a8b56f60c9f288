"""The transformer block."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu


class Block(nn.Module):
    """Self-attention over the context and cross-attention from the targets, then a gated layer.

    The context is the first n tokens, so n context and m target tokens cost O(n² + nm).
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.gate_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.merge.weight)
        nn.init.zeros_(self.contract.weight)

    def forward(self, tokens: Tensor, context: int, bias: Tensor | None, keep: int) -> Tensor:
        """Update the first `keep` of the tokens (B, n + m, width) from the first `context`."""
        projected = self.project(self.attention_norm(tokens))
        query, key, value = projected.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if context < tokens.shape[1]:
            key, value = key[:, :, :context], value[:, :, :context]
        if keep < tokens.shape[1]:
            tokens, query = tokens[:, :keep], query[:, :, :keep]
            bias = None if bias is None else bias[:, :, :keep]
        mixed = _attend(query, key, value, bias)
        tokens = tokens + self.merge(mixed.transpose(1, 2).flatten(2))
        gate, value = self.expand(self.gate_norm(tokens)).chunk(2, -1)
        return tokens + self.contract(silu(gate) * value)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16 and bias is None:
        # The gradient of torch's fused kernel is six times slower than this.
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
    return scaled_dot_product_attention(query, key, value, bias)
