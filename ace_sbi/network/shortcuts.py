"""Work that a mask makes needless: skipped on the CPU, and done anyway on an accelerator.

To look at a mask there, the host must wait for the device, which costs more than it saves. Shapes
then never depend on values either, so a training step can be recorded as one CUDA graph.
"""

import torch
from torch import Tensor


def any_true(mask: Tensor) -> bool:
    """Return False only if the mask is known to have no true entry."""
    return not mask.is_cpu or bool(mask.any())


def true_rows(mask: Tensor) -> Tensor:
    """Return ascending flat indices that include all the true entries."""
    if mask.is_cpu:
        return mask.flatten().nonzero()[:, 0]
    return torch.arange(mask.numel(), device=mask.device)


def true_first(mask: Tensor) -> Tensor:
    """Return the indices (B, n) of the true entries in each row of (B, N), padded with others."""
    order = (~mask).byte().argsort(dim=1, stable=True)
    return order[:, : int(mask.sum(1).max())] if mask.is_cpu else order
