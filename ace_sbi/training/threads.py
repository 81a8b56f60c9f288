"""Computes a step's gradient on as many threads as its size repays.

torch's own threads wait for each other after every operation, which is ruinous on a shared machine.
Parts of a batch are independent, so their threads meet only once in a step, and sleep till then.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from .._threads import available_threads
from ..variables import Rows

VALUES_PER_THREAD = 2**22  # Of activations: about 25 ms of work, against which Python's is small.
_WHOLE_BATCHES = nn.modules.batchnorm._NormBase, nn.modules.dropout._DropoutNd, nn.RNNBase


def count_threads(loss: Callable[[Rows], Tensor], batch: Rows) -> int:
    """Return how many threads a step deserves, by the values that its backward pass would read."""
    if (most := min(available_threads(), len(batch))) == 1:
        return 1
    sizes: list[int] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda _: _):
        loss(batch)
    return max(1, min(most, sum(sizes) // VALUES_PER_THREAD))


def can_split(network: nn.Module) -> bool:
    """Tell whether a batch may go through in parts, which share no statistics and no generator."""
    return not any(isinstance(module, _WHOLE_BATCHES) for module in network.modules())


class SplitBackward:
    """Gives each of several Python threads a part of the batch. Their sum repeats exactly."""

    def __init__(self, weights: list[Tensor], count: int) -> None:
        self.weights, self.count = weights, count
        self.pool = ThreadPoolExecutor(count, initializer=_use_one_thread)

    def __call__(self, mean_loss: Callable[[Rows], Tensor], batch: Rows) -> Tensor:
        """Add the gradient of a batch's mean loss to the weights' own, and return that loss."""

        def backward(part: Rows) -> tuple[Tensor, tuple[Tensor, ...]]:
            loss = mean_loss(part) * (len(part) / len(batch))
            return loss.detach(), torch.autograd.grad(loss, self.weights, materialize_grads=True)

        size = -(-len(batch) // self.count)
        parts = [batch[start : start + size] for start in range(0, len(batch), size)]
        losses, gradients = zip(*self.pool.map(backward, parts), strict=True)
        for gradient in gradients:
            for weight, share in zip(self.weights, gradient, strict=True):
                weight.grad += share.detach()
        return torch.stack(losses).sum()


def _use_one_thread() -> None:
    if torch.get_num_threads() > 1:  # Asking first also settles what the thread inherits.
        torch.set_num_threads(1)
