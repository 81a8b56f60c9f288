"""`ProcessGroup`: the processes that train one network together."""

import os
from typing import Any, TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


class ProcessGroup:
    """One process alone, or all those that `torchrun` started."""

    def __init__(self, joined: bool, device: str | torch.device) -> None:
        self.device, self.rank, self.size = torch.device(device), 0, 1
        if not joined:
            return
        if self.device == torch.device("cuda"):
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(self.device)
        if not distributed.is_initialized():
            if "WORLD_SIZE" not in os.environ:
                raise RuntimeError("With distributed=True, start the script through `torchrun`.")
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    @property
    def stream(self) -> tuple[int, ...]:
        """What sets this process's random numbers apart from the others'."""
        return (self.rank,) if self.size > 1 else ()

    def broadcast(self, value: T) -> T:
        """Return the first process's value, so that all take the same decisions."""
        box: list[Any] = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def wrap(self, module: nn.Module) -> nn.Module:
        """Return the module, with its gradients averaged over the processes."""
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
