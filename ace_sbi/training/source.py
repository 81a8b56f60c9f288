"""What the trainer needs of a task."""

from typing import Protocol

import torch

from ..network import Architecture
from ..variables import Batch, Schema
from .schedule import Settings


class Source(Protocol):
    """Supplies masked batches, and says what network and training suit them.

    A source that draws from fixed tensors may list them as `stored`, so that a checkpoint is
    refused once they have changed. If it has a method `to(device)`, the copy that this returns
    supplies the batches, from generators on that device.
    """

    schema: Schema
    architecture: Architecture
    settings: Settings

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Return a training batch that depends on the generator alone, so resuming is exact."""
        ...

    def validation(self) -> Batch:
        """Return the same held-out problems at every call."""
        ...
