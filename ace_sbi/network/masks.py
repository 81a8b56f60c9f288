"""Lookups in masks that skip needless work, except in a training step on an accelerator.

To look at a mask there, the host must wait for the device. Without looking, no shape depends on
a value, and the step can be recorded as one CUDA graph.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def any_true(mask: Tensor) -> bool:
    """Return False only if the mask is known to have no true entry."""
    return not _may_look(mask) or bool(mask.any())


def true_rows(mask: Tensor) -> Tensor:
    """Return ascending flat indices that include all the true entries."""
    if _may_look(mask):
        return mask.flatten().nonzero()[:, 0]
    return torch.arange(mask.numel(), device=mask.device)


def true_first(mask: Tensor) -> Tensor:
    """Return the indices (B, n) of the true entries in each row of (B, N), padded with others."""
    order = (~mask).byte().argsort(dim=1, stable=True)
    return order[:, : int(mask.sum(1).max())] if _may_look(mask) else order


def _may_look(mask: Tensor) -> bool:
    return mask.is_cpu or not torch.is_grad_enabled()


def clear_wrapped(rolled: Tensor, shifts: Sequence[int], periodic: Sequence[bool]) -> Tensor:
    """Zero, in place, what a roll of the last axes carried over an edge that is not periodic."""
    for axis, (shift, wraps) in enumerate(zip(shifts, periodic, strict=True), -len(shifts)):
        if not wraps:
            rolled.movedim(axis, 0)[slice(shift) if shift >= 0 else slice(shift, None)] = 0
    return rolled
