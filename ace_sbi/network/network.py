"""`Network`: the Amortized Conditioning Engine's transformer (Chang et al., AISTATS 2025)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..variables import Batch, Schema
from .architecture import Architecture
from .attention import Block
from .distributions import Mixture
from .embeddings import Embedding, LatentEmbedding
from .heads import DataHead, LatentHead
from .masks import any_true


class Output(NamedTuple):
    """What one pass of the network gives."""

    latents: Tensor  # (B, L, width): tokens for the latent head, and any shift and log scale
    data: Mixture | None = None  # (R,): of the target values in order, and perhaps of others
    positions: Tensor | None = None  # (R,): where these lie in the flattened (B, N, P)


class Network(nn.Module):
    """Embeds a batch's context, attends, and predicts the rest.

    Args:
        schema: The variables of the task.
        architecture: The size of the network, and its embedding, which must be given.
    """

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        assert architecture.embedding is not None
        self.schema, self.architecture, self.width = schema, architecture, architecture.width
        self.latent_embedding = LatentEmbedding(schema, self.width)
        self.embedding: Embedding = architecture.embedding(schema, architecture)
        self.blocks = nn.ModuleList(
            Block(self.width, architecture.heads) for _ in range(architecture.layers)
        )
        self.norm = nn.LayerNorm(self.width)
        self.latent_head = LatentHead(schema, self.width, architecture.components)
        head = architecture.data_head or self.embedding.data_head
        self.data_head: DataHead | None = None if head is None else head(schema, architecture)
        self.skip = architecture.skip and architecture.skip(schema, architecture)
        self.float()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.norm.weight.device

    def hidden_layers(self) -> list[nn.Module]:
        """Return the layers from hidden features to hidden features, which Muon trains."""
        head = [] if self.data_head is None else self.data_head.hidden_layers()
        return [self.blocks, self.latent_head, *self.embedding.hidden_layers(), *head]

    def forward(self, batch: Batch) -> Output:
        """Return the latents' tokens, and the distributions of the batch's target values."""
        latents, data = self.latent_embedding(batch), self.embedding(batch)
        latents = latents if data.latents is None else latents + data.latents
        affine = latents[..., :0]
        if self.skip is not None:
            affine, hint = self.skip(batch)
            latents = latents + hint
        targets = data.context[:, :0] if data.targets is None else data.targets
        tokens, count = torch.cat([latents, data.context, targets], 1), latents.shape[1]
        head = self.data_head if batch.target is not None and any_true(batch.target) else None
        for block in self.blocks:
            # Without target values, nothing reads what the last block makes of the data.
            keep = count if head is None and block is self.blocks[-1] else tokens.shape[1]
            tokens = block(tokens, count + data.context.shape[1], data.bias, keep)
        tokens = self.norm(tokens)
        latents = torch.cat([tokens[:, :count], affine], -1)
        if head is None:
            return Output(latents)
        with torch.autocast(tokens.device.type, enabled=False):  # Sharp answers need all digits.
            return Output(latents, *head(tokens, data, batch))
