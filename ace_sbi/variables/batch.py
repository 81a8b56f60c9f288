"""`Batch`: data encoded for a network, with masks for its context and its targets."""

from dataclasses import dataclass

from torch import Tensor

from .rows import Rows


@dataclass(frozen=True, eq=False)
class Batch(Rows):
    """B problems with L latents, and N data tokens of P values. `Data.encode` makes one.

    A task whose embedding or loss needs further tensors adds them in a subclass.

    Attributes:
        latents: (B, L) as normal scores or class indices. Those that are neither in the context
            nor NaN are targets.
        latent_context: (B, L), true for the latents that the network may read.
        features: (B, N, P, 2): each value's z-score, and its normal score among the simulations.
        context: (B, N, P), true for the values that the network may read.
        locations: (B, N, K) in [-1, 1], unless the data lie on a grid.
        histograms: (B, L, BINS): factors on the latents' training priors.
        target: (B, N, P), true for the values to predict.
        cells: (B, N, P, 2): the start and the width of each true value's cell.
    """

    latents: Tensor
    latent_context: Tensor
    features: Tensor
    context: Tensor
    locations: Tensor | None = None
    histograms: Tensor | None = None
    target: Tensor | None = None
    cells: Tensor | None = None
