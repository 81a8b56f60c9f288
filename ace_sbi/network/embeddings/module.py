"""The embedding that wraps a user's own torch module."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...variables import Batch, Data, Schema
from ..architecture import Architecture
from ..tokens import Tokens
from .base import Embedding

TOKENS = 4


class ModuleEmbedding(Embedding):
    """Turns the features of any module, such as one of sbi's embedding networks, into tokens.

    Args:
        schema, architecture: As for any `Embedding`.
        shape: The shape of one observation, as the module takes it.
        module: Maps z-scores (B, *shape) to features (B, F). A copy of it is trained.
    """

    reads_gaps = False

    def __init__(
        self,
        schema: Schema,
        architecture: Architecture,
        shape: Sequence[int],
        module: nn.Module | None = None,
    ) -> None:
        super().__init__(schema, architecture)
        if module is None:
            raise ValueError(
                "This network was trained with an `embedding_net`. The file holds its weights, but "
                "not its code. Build the module again, and call `load(path, embedding_net=...)`."
            )
        self.shape, self.module = tuple(shape), copy.deepcopy(module).cpu().float()
        size = self._count_features()
        _keep_frozen(self.module)
        self.read = nn.Linear(size, TOKENS * self.width)
        self.to_latents = nn.Linear(size, len(schema.latents) * self.width, bias=False)
        nn.init.zeros_(self.to_latents.weight)

    @property
    def accepts_nan_input(self) -> bool:
        """Whether the module takes trials padded with NaN, by sbi's flag for that."""
        return getattr(self.module, "accepts_nan_input", False)

    def forward(self, batch: Batch) -> Tokens:
        features = self._features(self.values(batch))
        context, latents = self.read(features), self.to_latents(features)
        return Tokens(*(part.unflatten(1, (-1, self.width)) for part in (context, latents)))

    def check(self, data: Data) -> None:
        gaps = data.x.isnan()
        if self.accepts_nan_input:  # Whole trials may be missing, but not a part of one.
            gaps = gaps.view(len(gaps), -1, self.shape[-1])
            gaps = gaps.any(-1) & ~gaps.all(-1)
        if gaps.any():
            raise ValueError(
                "x has NaN, but an `embedding_net` cannot read hidden entries: it has no input "
                "that says which they are. Fill them in, or leave out `embedding_net`, since "
                "ACE's own embeddings take missing data."
            )

    def _features(self, z: Tensor) -> Tensor:
        return self.module(z.reshape(len(z), -1, *self.shape[1:])).flatten(1)

    @torch.no_grad()
    def _count_features(self) -> int:
        self.module.eval()
        try:
            return self._features(torch.randn(2, *self.shape, dtype=torch.float32)).shape[1]
        except Exception as error:
            raise ValueError(
                f"embedding_net must map a batch of x, of shape {(2, *self.shape)}, to a tensor "
                f"of features (2, F), but that failed with {error!r}."
            ) from error


def _keep_frozen(module: nn.Module) -> None:
    """Turn the weights that the user has frozen into buffers, which no training changes."""
    for layer in module.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            if not weight.requires_grad:
                delattr(layer, name)
                layer.register_buffer(name, weight.data)
