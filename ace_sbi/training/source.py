"""`Source`: what `fit` needs of a task."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..network import Architecture, Network
from ..variables import Batch, Rows, Schema
from .loss import LogLoss
from .schedule import History, Settings


class Source(ABC):
    """A module to train, batches to train it on, and their loss. `fit` takes any subclass.

    A batch is a dataclass of tensors that derives from `ace_sbi.variables.Rows`. The module has a
    `width`, and `hidden_layers()`, whose linear maps of that width Muon trains. AdamW trains all
    other weights that require a gradient.

    Attributes:
        settings: How to train, unless `fit` is told otherwise.
        stored: The fixed tensors that batches are drawn from, if any. A checkpoint is refused
            after they have changed.
        draws_on_device: Whether its tensors move to a GPU once, and batches are drawn there.
    """

    settings: Settings
    stored: tuple[Tensor, ...] = ()
    draws_on_device: bool = False

    @abstractmethod
    def build(self) -> nn.Module:
        """Return the module with new weights. `fit` has seeded torch's global generator."""

    @abstractmethod
    def batch(self, size: int, generator: torch.Generator) -> Any:
        """Return `size` training examples that depend on the generator alone."""

    @abstractmethod
    def validation(self) -> Any:
        """Return the same held-out examples at every call."""

    @abstractmethod
    def loss(self, module: Any, batch: Any) -> Tensor:
        """Return the loss (B,) of each example of a batch."""

    def resume(self, start: Any) -> nn.Module:
        """Return the module to train when `fit` goes on from an earlier one, `start`."""
        return copy.deepcopy(start).requires_grad_()

    def after_step(self, module: Any, step: int, history: History) -> None:  # noqa: B027
        """Change the weights after a step, if the task has a constraint on them."""

    def to(self, device: torch.device) -> Self:
        """Return a copy whose tensors lie on a device, where it then draws its batches."""
        other = copy.copy(self)
        held = {k: v for k, v in vars(self).items() if isinstance(v, Tensor | Rows)}
        vars(other).update({name: value.to(device) for name, value in held.items()})
        return other


class NetworkSource(Source):
    """A source that trains ACE's transformer.

    Attributes:
        schema: The variables.
        architecture: The network's size, embedding and data head.
        criterion: The loss of a batch under the network, (B,).
    """

    schema: Schema
    architecture: Architecture
    criterion: Callable[[Network, Batch], Tensor] = LogLoss()

    def build(self) -> Network:
        return Network(self.schema, self.architecture)

    def loss(self, module: Network, batch: Batch) -> Tensor:
        return self.criterion(module, batch)

    def resume(self, start: Network) -> Network:
        network = Network(self.schema, start.architecture)
        network.load_state_dict(start.state_dict())
        return network
