"""The embedding of vectors and images: a token for each patch of a grid."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ...variables import Batch, Grid, Schema
from ..architecture import Architecture
from ..heads import DataHead
from ..tokens import Tokens
from .base import Embedding
from .encoder import TokenEncoder
from .pooling import Pooling

MOST_LEARNED_PLACES = 256
LINEAR_VIEW_GAIN = 0.3  # Every value moves every token, so at the full rate the tokens jitter.


class PatchEmbedding(Embedding):
    """A token for each patch of a `Grid`, which is context and target at once.

    Args:
        schema, architecture: As for any `Embedding`.
        summaries: Pool the tokens into this many, so that the cost is linear in their number.
        halo: A token also reads this many values beside its patch, along each axis.
        linear_view: Whether each latent's token starts from a linear map of all the data.
        frequencies: The number of Fourier features of a patch's location.
    """

    data_head = DataHead
    fourier: Tensor
    windows: Tensor | None

    def __init__(
        self,
        schema: Schema,
        architecture: Architecture,
        summaries: int | None = None,
        halo: int = 0,
        linear_view: bool = False,
        frequencies: int = 4,
    ) -> None:
        super().__init__(schema, architecture)
        if not isinstance(schema.layout, Grid):
            raise ValueError(f"{type(self).__name__} needs data of one shape, with no locations.")
        self.grid = grid = schema.layout
        centers, windows = grid.centers(), grid.windows(halo) if halo else None
        size = grid.token_size if windows is None else windows.shape[1]
        # Neighbours in a short vector may be unrelated statistics, so each place learns its own.
        places = 1 if len(centers) > MOST_LEARNED_PLACES else len(centers)
        self.encoder = TokenEncoder(size, grid.location_size, self.width, frequencies, places)
        self.register_buffer("fourier", self.encoder.fourier_features(centers), persistent=False)
        self.register_buffer("windows", windows, persistent=False)
        self.pool = Pooling(self.width, summaries, len(centers)) if summaries else None
        self.linear_view = None
        if linear_view:
            sizes = len(centers) * grid.token_size, len(schema.latents) * self.width
            self.linear_view = nn.Linear(*sizes, bias=False)
            nn.init.zeros_(self.linear_view.weight)

    def hidden_layers(self) -> list[nn.Module]:
        return [self.encoder.mix]

    def forward(self, batch: Batch) -> Tokens:
        return self.arrange(self.patches(batch), batch)

    def patches(self, batch: Batch) -> Tensor:
        """Return a token (B, N, width) for each patch."""
        inputs = self.encoder.inputs(batch)
        if self.windows is not None:
            entries = 3 * self.windows[..., None] + torch.arange(3, device=inputs.device)
            around = pad(inputs.flatten(1), (3, 0)).index_select(1, entries.flatten())
            inputs = around.view(*inputs.shape[:2], -1)
        return self.encoder(inputs, self.fourier)

    def arrange(self, patches: Tensor, batch: Batch) -> Tokens:
        """Return the patches' tokens as they are or pooled, with the linear view."""
        tokens = Tokens(patches) if self.pool is None else self.pool(patches, batch)
        if self.linear_view is None:
            return tokens
        view = self.linear_view((batch.features[..., 0] * batch.context).flatten(1))
        return tokens._replace(latents=LINEAR_VIEW_GAIN * view.unflatten(1, (-1, self.width)))
