"""The Muon optimiser (Jordan et al., 2024), which orthogonalises the momentum."""

from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Muon on matrices that are stacks of width x width squares.

    `torch.optim.Muon` takes one matrix at a time in bfloat16, which on a CPU costs more than
    the rest of a step. Here all the squares go through one batch of float32 products.
    """

    def __init__(self, matrices: Sequence[Tensor], width: int) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": 0.0})
        self.width = width

    @staticmethod
    def suits(parameter: Tensor, width: int) -> bool:
        """Tell whether a parameter is such a stack."""
        shape = parameter.shape
        return len(shape) == 2 and min(shape) == width and max(shape) % width == 0

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Take one step."""
        (group,) = self.param_groups
        matrices = [self._upright(matrix) for matrix in group["params"]]
        gradient = torch.cat([self._upright(matrix.grad) for matrix in group["params"]])
        state = self.state[group["params"][0]]
        momentum = state.setdefault("momentum", torch.zeros_like(gradient))
        momentum.lerp_(gradient, 1 - MOMENTUM)
        update = _orthogonalize(gradient.lerp_(momentum, MOMENTUM).view(-1, self.width, self.width))
        # This size matches AdamW's, so that the two can share a learning rate.
        update = update.view(-1, self.width) * (-0.2 * self.width**0.5 * group["lr"])
        weights = update.add_(torch.cat(matrices) * (1 - group["lr"] * group["weight_decay"]))
        torch._foreach_copy_(matrices, weights.split([len(matrix) for matrix in matrices]))

    def _upright(self, matrix: Tensor) -> Tensor:
        return matrix if matrix.shape[1] == self.width else matrix.T


def _orthogonalize(squares: Tensor) -> Tensor:
    a, b, c = NEWTON_SCHULZ
    squares = squares / (squares.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = squares @ squares.mT
        squares = torch.baddbmm(squares, gram.baddbmm(gram, gram, beta=b, alpha=c), squares, beta=a)
    return squares.float()
