"""The optimiser's data and embedding, which add features of the search to the latents' tokens."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ..network import Architecture, Tokens
from ..network.embeddings import PointEmbedding
from ..variables import Batch, Data, Schema
from .frame import LATENT_FEATURES


@dataclass(frozen=True, eq=False)
class SearchBatch(Batch):
    """A batch with features (B, L, F) of each latent."""

    latent_features: Tensor = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class SearchData(Data):
    """Evaluations, with the features (B, L, F) that a `Frame` computes for each latent."""

    latent_features: Tensor = field(kw_only=True)

    def encode(self, schema: Schema) -> SearchBatch:
        return SearchBatch(**super().encode(schema).tensors, latent_features=self.latent_features)


class SearchEmbedding(PointEmbedding):
    """A token for each evaluation, and a linear map of each latent's features to its token."""

    def __init__(self, schema: Schema, architecture: Architecture, **options: Any) -> None:
        super().__init__(schema, architecture, **options)
        self.read_features = nn.Linear(LATENT_FEATURES, self.width, bias=False)

    def forward(self, batch: Batch) -> Tokens:
        assert isinstance(batch, SearchBatch)
        return super().forward(batch)._replace(latents=self.read_features(batch.latent_features))

    def check(self, data: Data) -> None:
        if not isinstance(data, SearchData):
            raise ValueError(
                "This network reads features that a search computes from its evaluations, so only "
                "a search can ask it. Use `Optimizer(bounds, engine=...)`."
            )
