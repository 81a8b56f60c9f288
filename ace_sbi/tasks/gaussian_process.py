"""The paper's Gaussian-process task: function values, the kernel and its hyperparameters."""

import torch
from scipy import stats
from torch import Tensor

from ..training import Masking, Settings, Task
from ..variables import Points

KERNELS = "RBF", "Matérn 1/2", "Matérn 3/2", "Matérn 5/2"
NOISE = 0.05

# Each kernel is (1 + a r + b r²) exp(−c r − d r²), where r is the distance in length scales.
_SHAPES = [[0, 0, 0, 0.5], [0, 0, 1, 0], [3**0.5, 0, 3**0.5, 0], [5**0.5, 5 / 3, 5**0.5, 0]]


def covariance(latents: dict[str, Tensor], locations: Tensor) -> Tensor:
    """Return the covariance (B, N, N) of noisy values at locations (B, N)."""
    a, b, c, d = locations.new_tensor(_SHAPES)[latents["kernel"].long()].T[..., None, None]
    r = (locations[:, None] - locations[..., None]).abs() / latents["length_scale"][:, None, None]
    signal = (1 + r * (a + b * r)) * (-r * (c + d * r)).exp()
    noise = NOISE**2 * torch.eye(locations.shape[1], dtype=locations.dtype)
    return latents["output_scale"][:, None, None] ** 2 * signal + noise


def gaussian_process_task(points: int = 40) -> Task:
    """Return the task of functions on [−1, 1], each observed at up to `points` random places.

    The latents are `kernel` (an index into `KERNELS`), `length_scale` and `output_scale`.
    """

    def generate(latents: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        locations = 2 * torch.rand(len(latents["kernel"]), points, dtype=torch.float64) - 1
        factor = torch.linalg.cholesky(covariance(latents, locations))
        return (factor @ torch.randn_like(locations)[..., None])[..., 0], locations

    latents = {
        "kernel": stats.randint(0, len(KERNELS)),
        "length_scale": stats.loguniform(0.1, 1.0),
        "output_scale": stats.uniform(0.1, 0.9),
    }
    return Task(
        latents,
        generate,
        Points(bounds=((-1.0, 1.0),)),
        masking=Masking(whole=0.02, some_known=0.15),
        settings=Settings(steps=5000, batch_size=64, check_every=500),
    )
