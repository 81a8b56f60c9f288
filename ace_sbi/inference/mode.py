"""`find_mode`: the search for the most probable parameters."""

from collections.abc import Callable

import torch
from torch import Tensor

FIRST_STEP, LAST_STEP = 0.1, 1e-4  # As shares of the starting points' spread.


@torch.inference_mode(False)
@torch.enable_grad()
def find_mode(
    log_prob: Callable[[Tensor], Tensor], starts: Tensor, free: Tensor, climbers: int, steps: int
) -> Tensor:
    """Climb from the best of `starts` (N, D) along the `free` columns; return the top (1, D).

    Steps follow the gradient's sign and adapt their size (Rprop), so neither the units nor the
    sharpness of the density matter. A step that leaves the support is taken back and shortened.
    """
    starts = starts.detach().double().clone()
    heights, rows = log_prob(starts).detach().topk(min(climbers, len(starts)))
    points, spread = starts[rows], starts.std(0).nan_to_num(1.0) * free
    best, top = points[:1], heights[0]
    sizes, last = torch.full_like(points, FIRST_STEP), torch.zeros_like(points)
    for _ in range(steps if free.any() else 0):
        trial = (points + last * sizes * spread).requires_grad_()
        heights = log_prob(trial)
        inside = heights.isfinite()
        (slopes,) = torch.autograd.grad(heights[inside].sum(), trial)
        heights = heights.detach().masked_fill(~inside, -torch.inf)
        if heights.max() > top:
            best, top = trial.detach()[heights.argmax()][None], heights.max()
        direction = slopes.nan_to_num().sign().where(inside[:, None], last)
        sizes *= torch.where((direction * last < 0) | ~inside[:, None], 0.5, 1.2)
        points, last = trial.detach().where(inside[:, None], points), direction
        if (sizes * (spread * last != 0)).amax(1).median() < LAST_STEP:
            break
    return best
