"""A network with all that training keeps beside it."""

import copy

import torch
from torch import Tensor

from ..network import Network
from ..variables import Batch
from .loss import MeanLoss
from .muon import Muon
from .precision import precision
from .replay import Replay
from .schedule import Settings
from .team import Team

AVERAGE_DECAY = 0.99
MOST_SKIPPED = 10


class Learner:
    """Muon on the matrices, AdamW on the rest, a running average of the weights, and its best."""

    def __init__(self, network: Network, settings: Settings, team: Team) -> None:
        self.network, self.settings, device = network.to(team.device), settings, team.device
        self.average, self.best = copy.deepcopy(network), copy.deepcopy(network)
        self.objective = team.share(MeanLoss(network, settings))
        self.weights: list[Tensor] = list(network.parameters())
        self.averages: list[Tensor] = list(self.average.parameters())

        # What changes from step to step lives in tensors, where a recorded step finds it.
        self.rate, self.decay, self.total, self.skipped = (
            torch.zeros((), dtype=torch.float32, device=device) for _ in range(4)
        )
        sizes = [weight.numel() for weight in self.weights]
        self.gradient = self.rate.new_zeros(sum(sizes))
        for weight, part in zip(self.weights, self.gradient.split(sizes), strict=True):
            weight.grad = part.view_as(weight)

        matrices, recorded = _matrices(network), device.type == "cuda" and team.size == 1
        rest = [weight for weight in self.weights if all(weight is not m for m in matrices)]
        self.optimizers: tuple[torch.optim.Optimizer, ...] = (
            Muon(matrices, network.architecture.width),
            torch.optim.AdamW(rest, betas=(0.9, 0.99), fused=True, capturable=recorded),
        )
        self.replay = Replay(self._step, device) if recorded else None

    def descend(self, batch: Batch, rate: float, weight_decay: float, step: int) -> None:
        """Take one step down the loss of a batch."""
        self.rate.fill_(rate)
        self.decay.fill_(weight_decay)
        if self.replay is None:
            self._step(batch.to(self.network.device))
        else:
            self.replay(batch)
        with torch.no_grad():
            share = max(1 - AVERAGE_DECAY, 9 / (step + 9))
            torch._foreach_lerp_(self.averages, self.weights, share)

    def collect_loss(self) -> float:
        """Return the sum of the steps' losses since the last call."""
        if self.skipped > MOST_SKIPPED:
            raise FloatingPointError("The loss became NaN. Train again with a lower learning rate.")
        total = float(self.total)
        self.total.zero_()
        return total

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

    def _step(self, batch: Batch) -> None:
        self.gradient.zero_()
        loss = self.objective(batch)
        loss.backward()
        self.total += loss.detach()
        norm = self.gradient.norm()
        # One batch that overflows must not cost the whole run, so its gradient counts as 0.
        self.skipped.add_(1).mul_(~norm.isfinite())
        limit = self.settings.clip_norm or torch.inf
        self.gradient.mul_((limit / (norm + 1e-6)).clamp_max(1)).nan_to_num_(0, 0, 0)
        for optimizer, decay in zip(self.optimizers, (self.decay, 0), strict=True):
            optimizer.param_groups[0].update(lr=self.rate, weight_decay=decay)
            with precision(self.settings, self.network.device):
                optimizer.step()

    def _networks(self) -> torch.nn.Module:
        return torch.nn.ModuleDict(
            {"last": self.network, "average": self.average, "best": self.best}
        )


def _matrices(network: Network) -> list[Tensor]:
    """Return the weights that map hidden features to hidden features."""
    return [
        module.weight
        for part in (network.blocks, network.latent_head, network.embed_data.mix)
        for module in part.modules()
        if type(module) is torch.nn.Linear and Muon.suits(module.weight, network.architecture.width)
    ]
