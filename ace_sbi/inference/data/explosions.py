"""Series that grow without bound, as most do under a wide prior on an autoregression."""

import torch
from torch import Tensor

from ..._warnings import warn
from ...variables import Data
from .simulations import Simulations

FIRST_POINTS = 3
GROWTH, LATE_GROWTH, OVERFLOW = 8.0, 2.0, 310.0  # In decades: in all, and in the second half.
# Distances from the observation, in its own range or in that of the nearest tenth of the runs.
FAR, EXPLODED = 5.0, 30.0
RARE, MANY = 0.01, 0.25  # Shares of the runs.


def growth(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return by how many decades (N,) series (N, T, C) grow on average, and which explode."""
    sizes = x.abs().nan_to_num(0.0, torch.inf).amax(2).log10().clamp_max(OVERFLOW).cummax(1).values
    start, late = sizes[:, :FIRST_POINTS].amax(1), sizes[:, sizes.shape[1] // 2 :]
    unending = (late[:, -1] - late[:, 0] > LATE_GROWTH) | (late[:, -1] == OVERFLOW)
    explodes = unending & (late[:, -1] - start > GROWTH) & start.isfinite()
    return (late.mean(1) - start).nan_to_num(torch.inf), explodes


def report_explosions(simulations: Simulations) -> None:
    """Warn if so many series explode that training on all of them would blur the others."""
    share = float(growth(simulations.x[~simulations.failed][:1000])[1].double().mean())
    if share > MANY:
        warn(
            f"{share:.0%} of the simulated series grow without bound. They set the scale of the "
            "data, so the posterior of a stable series may be far off. For one observation, use "
            "`infer(simulator, prior, x)`. Otherwise narrow the prior to the stable region."
        )


def censor_explosions(simulations: Simulations, observation: Data) -> Simulations:
    """If some series explode, hide what follows the first value that is far from the observation.

    Those values would set the scale of the data, on which the observation would then be a blur.
    What is hidden depends only on what is not, so the likelihood and the posterior stay the same.
    """
    x, observed = simulations.x, observation.x
    if x.shape[1:] != observed.shape[1:]:
        return simulations
    distances = (x - observed).abs()
    ordered = distances[:1000].where(distances[:1000] > 0, torch.nan).sort(0).values
    nearest = ordered.gather(0, ordered.isfinite().sum(0, keepdim=True) // 10)
    own_range = (observed - observed.nanmedian(1, True).values).abs().nan_to_num().amax(1, True)
    distances = distances / nearest.fmax(own_range)
    exploded = (distances > EXPLODED).double().mean((1, 2)) > 0.1
    if exploded.double().mean() < RARE:
        return simulations
    far = (distances > FAR).any(2, keepdim=True)
    return simulations.hide(far.cumsum(1) - far.long() > 0)
