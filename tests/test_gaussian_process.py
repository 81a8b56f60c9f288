"""The Gaussian-process task."""

import pytest
import torch
from sklearn.gaussian_process.kernels import RBF, Matern

from ace_sbi import Engine, Settings, fit
from ace_sbi.tasks import covariance, gaussian_process_task


@pytest.mark.parametrize(
    ("index", "kernel"), enumerate([RBF(0.3), *(Matern(0.3, nu=nu) for nu in (0.5, 1.5, 2.5))])
)
def test_kernels_are_scikit_learns(index, kernel):
    locations = torch.linspace(-1, 1, 7, dtype=torch.float64)
    values = torch.tensor([[index], [0.3], [2.0]], dtype=torch.float64)
    latents = dict(zip(("kernel", "length_scale", "output_scale"), values, strict=True))
    expected = 4 * torch.tensor(kernel(locations[:, None].numpy())) + 0.05**2 * torch.eye(7)
    torch.testing.assert_close(covariance(latents, locations[None])[0], expected)


def test_a_short_training_learns_to_interpolate():
    task = gaussian_process_task(points=16)
    engine = Engine(fit(task, Settings(steps=300, batch_size=32), seed=0, progress=False).network)
    torch.manual_seed(0)
    x, locations = task.generate({latent.name: latent.prior.draw(200) for latent in task.latents})

    def score(seen):
        context = x.masked_fill(torch.arange(16) >= seen, torch.nan)
        return engine.condition(context, locations).log_predictive(x).nanmean()

    assert score(12) > score(0) + 0.7
