"""A batch of conditioning problems, in the network's space."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """B problems with L latents, and N data tokens of P values.

    The network reads the `known` latents and the `seen` values. It is scored on the other
    latents that are not NaN, and on the `asked` values.
    """

    latents: Tensor  # (B, L)
    known: Tensor  # (B, L)
    features: Tensor  # (B, N, P, 2)
    seen: Tensor  # (B, N, P)
    locations: Tensor | None = None  # (B, N, K), unless the data lie on a grid
    histograms: Tensor | None = None  # (B, L, BINS): factors on the training prior
    clues: Tensor | None = None  # (B, L, F): what the seen data suggest of each latent
    cells: Tensor | None = None  # (B, N, P, 2), wherever values are asked
    asked: Tensor | None = None  # (B, N, P)
    # When latents do not all come from the prior, they are ranked among rivals instead.
    proposed: Tensor | None = None  # (B,): problems whose latents came from elsewhere
    rivals: Tensor | None = None  # (B, R, L): the problem's own latents, then others like them
    rival_log_prior: Tensor | None = None  # (B, R)

    def __len__(self) -> int:
        return len(self.latents)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        return self.map(lambda field: field[rows])

    def to(self, device: torch.device | str) -> "Batch":
        """Return the batch on a device."""
        if self.latents.device == device:
            return self
        return self.map(lambda field: field.to(device))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Return the batch with each of its tensors changed."""
        return Batch(**{name: change(field) for name, field in self.fields.items()})

    @property
    def fields(self) -> dict[str, Tensor]:
        """The tensors that are present, by name."""
        return {name: field for name, field in vars(self).items() if field is not None}
