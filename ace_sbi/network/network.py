"""The Amortized Conditioning Engine's transformer (Chang et al., AISTATS 2025)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..variables import Batch, Grid, Points, Schema
from .architecture import Architecture
from .attention import Block
from .bridges import Bridges
from .channels import TiedChannels
from .distributions import Mixture
from .embedding import DataEmbedding, LatentEmbedding
from .heads import LatentHead, MixtureLayer
from .pooling import Pooling
from .shortcuts import any_true, true_first, true_rows


class Output(NamedTuple):
    """What one pass of the network gives."""

    latents: Tensor  # (B, L, width): tokens for the latent head
    data: Mixture | None = None  # (R,): of the asked values in order, and perhaps of the others
    places: Tensor | None = None  # (R,): where these lie in the flattened (B, N, P)


class Network(nn.Module):
    """Embed, attend, and predict whatever a batch does not reveal."""

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__()
        self.schema, self.architecture = schema, architecture
        layout, width, summaries = schema.layout, architecture.width, architecture.summaries
        self.embed_latents = LatentEmbedding(schema, architecture)
        self.embed_data = DataEmbedding(layout, architecture)
        self.pool = Pooling(layout, width, summaries) if summaries else None
        self.blocks = nn.ModuleList(
            Block(width, architecture.heads) for _ in range(architecture.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.latent_head = LatentHead(schema, width, architecture.components)
        self.data_head = MixtureLayer(width, architecture.data_components, layout.token_size)
        self.bridges = None
        if architecture.bridges and isinstance(layout, Grid) and len(layout.shape) == 1:
            self.bridges = Bridges(layout, width)
        self.tie = None
        if architecture.tied_channels and isinstance(layout, Grid) and not summaries:
            self.tie = TiedChannels(schema, width, architecture.data_components)
        self.float()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.norm.weight.device

    def forward(self, batch: Batch) -> Output:
        """Condition on a batch."""
        latents, data = self.embed_latents(batch), self.embed_data(batch)
        asked = batch.asked if batch.asked is not None and any_true(batch.asked) else None
        bias = ends = wanted = None
        if self.bridges is not None and (ends := self.bridges.ends(batch)) is not None:
            data = data + self.bridges.read(ends)
        if self.pool is None and not isinstance(self.schema.layout, Points):
            context, targets = data, data[:, :0]  # Every patch is context and target at once.
        else:
            none = torch.zeros_like(batch.seen[:, :0, 0])
            wanted = true_first(none if asked is None else asked.any(-1))
            targets = _take(data, wanted)
            if self.pool is None:
                shown = true_first(batch.seen.any(-1))
                context, bias = _take(data, shown), self._bias(batch, shown, wanted)
            else:
                context = self.pool(data, batch.seen)

        tokens, count = torch.cat([latents, context, targets], 1), latents.shape[1]
        for block in self.blocks:
            # Without asked values, nothing reads what the last block makes of the data.
            keep = count if asked is None and block is self.blocks[-1] else tokens.shape[1]
            tokens = block(tokens, count + context.shape[1], bias, keep)
        tokens = self.norm(tokens)
        if asked is None:
            return Output(tokens)
        places = torch.arange(asked.numel(), device=asked.device).view_as(asked)
        if wanted is not None:
            asked, places = _take(asked, wanted), _take(places, wanted)
            ends = None if ends is None else _take(ends, wanted)
        rows = true_rows(asked)
        with torch.autocast(tokens.device.type, enabled=False):  # Sharp answers need all digits.
            answer = self._answer(batch, tokens[:, -asked.shape[1] :], rows, ends)
        return Output(tokens[:, :count], answer, places.flatten()[rows])

    def _answer(self, batch: Batch, tokens: Tensor, rows: Tensor, ends: Tensor | None) -> Mixture:
        """Read the mixtures of some of the tokens' values, by their flat indices."""
        every = self.data_head(tokens).view(-1, 3 * self.architecture.data_components)
        parameters = (
            self.tie(batch, tokens, every, rows) if self.tie else every.index_select(0, rows)
        ).T
        if self.bridges is None or ends is None:
            return Mixture(parameters.contiguous())
        logits, means, log_scales = parameters.chunk(3)
        shifts = self.bridges.shifts(tokens, ends).flatten().index_select(0, rows)
        return Mixture(torch.cat([logits, means + shifts, log_scales]))

    def _bias(self, batch: Batch, shown: Tensor, wanted: Tensor) -> Tensor | None:
        """Hide the padding among points, and give each head its own taste for near ones."""
        count = len(self.schema.latents)
        hidden = pad(~_take(batch.seen, shown).any(-1), (count, 0))[:, None, None]
        if not self.architecture.nearness:
            return torch.where(hidden, -torch.inf, 0.0).float() if any_true(hidden) else None
        assert batch.locations is not None
        places = _take(batch.locations, torch.cat([shown, wanted], 1))
        distance = torch.cdist(
            places, places[:, : shown.shape[1]], compute_mode="donot_use_mm_for_euclid_dist"
        )
        slopes = 3.0 ** torch.arange(self.architecture.heads, device=hidden.device).to(distance) - 1
        bias = pad(distance, (count, 0, count, 0))[:, None] * -slopes[:, None, None]
        return bias.masked_fill_(hidden, -torch.inf)


def _take(tokens: Tensor, index: Tensor) -> Tensor:
    return tokens.gather(1, index[..., None].expand(-1, -1, tokens.shape[-1]))
