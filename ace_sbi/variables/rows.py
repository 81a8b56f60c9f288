"""The base class of dataclasses whose tensors share a first axis."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor


class Rows:
    """Indexes and moves all the tensors of a dataclass alike, those of a subclass included.

    The first field is never None.
    """

    def __len__(self) -> int:
        return next(iter(vars(self).values())).shape[0]

    def __getitem__(self, rows: Any) -> Self:
        return self.map(lambda tensor: tensor[rows])

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The fields that are not None, by name."""
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Return a copy with `change` applied to each tensor."""
        return type(self)(**{name: change(tensor) for name, tensor in self.tensors.items()})

    def to(self, device: torch.device | str) -> Self:
        """Return the rows on a device."""
        if next(iter(vars(self).values())).device == device:
            return self
        return self.map(lambda tensor: tensor.to(device))

    def repeated(self, count: int) -> Self:
        """Return a copy that holds all the rows `count` times over."""
        return self[torch.arange(len(self)).repeat(count)]
