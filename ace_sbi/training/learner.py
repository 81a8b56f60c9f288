"""`Learner`: a module in training, with its optimisers and the average of its weights."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._threads import limit_threads
from ..variables import Rows
from .cuda_graph import GraphedStep
from .muon import Muon
from .precision import precision
from .processes import ProcessGroup
from .schedule import Settings
from .source import Source
from .threads import SplitBackward, can_split, count_threads

AVERAGE_DECAY = 0.99
MOST_SKIPPED = 10


class Learner:
    """Muon on the matrices, AdamW on the rest, a running average of the weights, and its best."""

    def __init__(self, task: Source, network: Any, settings: Settings, group: ProcessGroup) -> None:
        self.settings, self.device = settings, (device := group.device)
        self.network = network.to(device).train()
        # torch's AveragedModel reads its counter at every step, which makes the host wait.
        self.average, self.best = copy.deepcopy(network).eval(), copy.deepcopy(network).eval()
        self.objective = group.wrap(_MeanLoss(task, network))
        self.weights = list(map(_as_real, _trained(network)))
        self.averages = list(map(_as_real, _trained(self.average)))

        # What changes from step to step lives in tensors, where a recorded step finds it.
        self.rate, self.decay, self.total, self.skipped = (
            torch.zeros((), dtype=torch.float32, device=device) for _ in range(4)
        )
        sizes = [weight.numel() for weight in self.weights]
        self.gradient = self.rate.new_zeros(sum(sizes))
        parts = self.gradient.split(sizes)
        for weight, real, part in zip(_trained(network), self.weights, parts, strict=True):
            real.grad = part.view_as(real)
            if weight.is_complex():
                weight.grad = torch.view_as_complex(real.grad)

        matrices, recorded = (
            _matrices(network),
            device.type == "cuda" and group.size == 1 and settings.cuda_graph,
        )
        rest = [weight for weight in self.weights if all(weight is not m for m in matrices)]
        self.optimizers: tuple[torch.optim.Optimizer, ...] = (
            *([Muon(matrices, network.width)] if matrices else []),
            torch.optim.AdamW(rest, betas=(0.9, 0.99), fused=True, capturable=recorded),
        )
        self.graph = GraphedStep(device) if recorded else None
        self.split: SplitBackward | None = None

    @contextmanager
    def running(self, task: Source, example: Rows) -> Iterator[None]:
        """Choose threads for batches like `example`, and free them and any graphs afterwards."""
        count = 1
        if self.device.type == "cpu":
            count = count_threads(partial(task.loss, self.average), example)
        if count > 1 and can_split(self.network) and isinstance(self.objective, _MeanLoss):
            self.split, count = SplitBackward(self.weights, count), 1
        try:
            with limit_threads(count):
                yield
        finally:
            if self.split is not None:
                self.split.pool.shutdown()
            # A graph that the collector frees during a later capture spoils that capture.
            self.graph = self.split = None

    def descend(self, batch: Rows, rate: float, weight_decay: float, step: int) -> None:
        """Take one step down the loss of a batch."""
        self.rate.fill_(rate)
        self.decay.fill_(weight_decay)
        if self.graph is None:
            self._step(batch.to(self.device))
        else:
            self.graph(self._step, batch)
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

    def averaged(self) -> nn.Module:
        """Return the average, with the present buffers, such as a batch norm's statistics."""
        for kept, current in zip(self.average.buffers(), self.network.buffers(), strict=True):
            kept.copy_(current)
        return self.average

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

    def _loss(self, batch: Rows) -> Tensor:
        with precision(self.settings, self.device):
            return self.objective(batch)

    def _step(self, batch: Rows) -> None:
        self.gradient.zero_()
        if self.split is None:
            (loss := self._loss(batch)).backward()
        else:
            loss = self.split(self._loss, batch)
        self.total += loss.detach()
        norm = self.gradient.norm()
        # One batch that overflows must not cost the whole run, so its gradient counts as 0.
        self.skipped.add_(1).mul_(~norm.isfinite())
        limit = self.settings.clip_norm or torch.inf
        self.gradient.mul_((limit / (norm + 1e-6)).clamp_max(1)).nan_to_num_(0, 0, 0)
        for optimizer in self.optimizers:
            decay = self.decay if isinstance(optimizer, Muon) else 0
            optimizer.param_groups[0].update(lr=self.rate, weight_decay=decay)
            with precision(self.settings, self.device):
                optimizer.step()

    def _networks(self) -> nn.Module:
        return nn.ModuleDict({"last": self.network, "average": self.average, "best": self.best})


class _MeanLoss(nn.Module):
    """The loss of a batch as a module, which is what DistributedDataParallel takes."""

    def __init__(self, task: Source, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, batch: Rows) -> Tensor:
        return self.task.loss(self.network, batch).mean()


def _trained(network: nn.Module) -> list[Tensor]:
    """Return the weights that are not frozen. Complex ones come first, to be aligned in memory."""
    weights = (weight for weight in network.parameters() if weight.requires_grad)
    return sorted(weights, key=lambda weight: not weight.is_complex())


def _as_real(weight: Tensor) -> Tensor:
    """Return a view that the fused AdamW takes. Spectral and recurrent layers can be complex."""
    return torch.view_as_real(weight.detach()) if weight.is_complex() else weight


def _matrices(network: Any) -> list[Tensor]:
    """Return the weights that map hidden features to hidden features."""
    return [
        module.weight
        for part in network.hidden_layers()
        for module in part.modules()
        if type(module) is nn.Linear and module.weight.requires_grad
        if Muon.suits(module.weight, network.width)
    ]
