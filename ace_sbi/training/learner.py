"""A network with all that training keeps beside it."""

import copy
import math

import torch
from torch import Tensor

from ..network import Network
from .muon import Muon
from .precision import precision
from .schedule import Settings

AVERAGE_DECAY = 0.99
MOST_SKIPPED = 10


class Learner:
    """Muon on the matrices, AdamW on the rest, a running average of the weights, and its best."""

    def __init__(self, network: Network, settings: Settings) -> None:
        self.network, self.settings, self.skipped = network, settings, 0
        self.average, self.best = copy.deepcopy(network), copy.deepcopy(network)
        self.weights: list[Tensor] = list(network.parameters())
        self.averages: list[Tensor] = list(self.average.parameters())
        width = network.architecture.width
        matrices = [
            module.weight
            for part in (network.blocks, network.latent_head, network.embed_data.mix)
            for module in part.modules()
            if type(module) is torch.nn.Linear and Muon.suits(module.weight, width)
        ]
        rest = [weight for weight in self.weights if all(weight is not m for m in matrices)]
        self.optimizers: tuple[torch.optim.Optimizer, ...] = (
            Muon(matrices, width),
            torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0, fused=True),
        )

    def descend(self, loss: Tensor, rate: float, weight_decay: float, step: int) -> None:
        """Take one step down a loss."""
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        limit = math.inf if self.settings.clip_norm is None else self.settings.clip_norm
        if not torch.nn.utils.clip_grad_norm_(self.weights, limit, foreach=True).isfinite():
            self.skipped += 1  # One batch that overflows must not cost the whole run.
            if self.skipped > MOST_SKIPPED:
                raise FloatingPointError(
                    "The loss became NaN. Train again with a lower learning rate."
                )
            return
        self.skipped = 0
        self.optimizers[0].param_groups[0]["weight_decay"] = weight_decay
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            with precision(self.settings, self.network.device):
                optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(
                self.averages, self.weights, max(1 - AVERAGE_DECAY, 9 / (step + 9))
            )

    def keep_as_best(self) -> None:
        """Remember the present average."""
        self.best.load_state_dict(self.average.state_dict())

    def state(self) -> dict[str, Tensor]:
        """Return all tensors, by flat names."""
        state = self._networks().state_dict()
        for number, optimizer in enumerate(self.optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                state |= {f"optimizer/{number}/{index}/{k}": v for k, v in entries.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        """Undo `state`."""
        self._networks().load_state_dict({k: v for k, v in state.items() if "/" not in k})
        saved = [optimizer.state_dict() for optimizer in self.optimizers]
        for name, tensor in state.items():
            if "/" in name:
                _, number, index, key = name.split("/")
                saved[int(number)]["state"].setdefault(int(index), {})[key] = tensor
        for optimizer, entries in zip(self.optimizers, saved, strict=True):
            optimizer.load_state_dict(entries)

    def _networks(self) -> torch.nn.Module:
        return torch.nn.ModuleDict(
            {"last": self.network, "average": self.average, "best": self.best}
        )
