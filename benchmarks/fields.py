"""Fields as observations: accuracy against exact posteriors, calibration, and the cost of calls."""

import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from functools import partial
from io import StringIO
from typing import Any

import torch
from sbi.utils import BoxUniform
from torch import Tensor

from ace_sbi import ACE, ACEPosterior

from .report import Report, run

SIMULATIONS, CASES = 3000, 300


def power_law(k: Tensor, log_amplitude: Tensor, index: Tensor) -> Tensor:
    """Return the power A (k / 8)^(-n)."""
    return log_amplitude.exp() * (k / 8) ** -index


def matern(k: Tensor, log_amplitude: Tensor, knee: Tensor) -> Tensor:
    """Return a spectrum that is flat up to a knee and then falls, to a floor of white noise."""
    return log_amplitude.exp() * (1 + (k / (2 + 2 * knee)) ** 2) ** -2 + 0.02


@dataclass(frozen=True)
class GaussianField:
    """A periodic Gaussian random field of mean zero, whose likelihood is one FFT."""

    shape: tuple[int, ...] = (32, 32)
    spectrum: Callable[[Tensor, Tensor, Tensor], Tensor] = power_law
    prior = BoxUniform(torch.tensor([-1.0, 0.0]), torch.tensor([1.0, 4.0]))

    def __call__(self, theta: Tensor) -> Tensor:
        """Return a field for each row of parameters."""
        axes, noise = tuple(range(1, 1 + len(self.shape))), torch.randn(len(theta), *self.shape)
        power = torch.nn.functional.pad(self._power(theta), (1, 0)).view_as(noise)
        return torch.fft.ifftn(torch.fft.fftn(noise, dim=axes) * power.sqrt(), dim=axes).real

    def exact(self, x: Tensor, tilt: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Return the posterior means and deviations (2, B, 2), under a log factor on the prior."""
        levels = (torch.arange(150, dtype=torch.float64) + 0.5) / 150
        grid = torch.cartesian_prod(2 * levels - 1, 4 * levels)
        modes = torch.fft.fftn(x.double(), dim=tuple(range(1, x.ndim)), norm="ortho")
        periodogram, power = modes.abs().square().flatten(1)[:, 1:], self._power(grid)
        log_prob = -(periodogram @ (1 / power).T + power.log().sum(1)) / 2
        mass = (log_prob + (tilt(grid) if tilt else 0)).softmax(1)
        mean = mass @ grid
        return torch.stack([mean, (mass @ grid**2 - mean**2).sqrt()])

    def _power(self, theta: Tensor) -> Tensor:
        k = torch.cartesian_prod(*(torch.fft.fftfreq(n) * n for n in self.shape)).norm(dim=1)
        return self.spectrum(k[1:], theta[:, :1], theta[:, 1:])


class Source:
    """A Gaussian spot, two pixels in deviation, of unknown place and brightness in white noise."""

    def __init__(self, side: int = 64, faintest: float = 1.0) -> None:
        self.side = side
        low, high = [4, 4, faintest], [side - 4, side - 4, faintest + 4]
        self.prior = BoxUniform(torch.tensor(low), torch.tensor(high))

    def __call__(self, theta: Tensor) -> Tensor:
        """Return a field for each (row, column, brightness)."""
        rows, columns = self._profile(theta[:, 0]), self._profile(theta[:, 1])
        spot = theta[:, 2, None, None] * rows[:, :, None] * columns[:, None]
        return spot + torch.randn_like(spot)

    def exact(self, x: Tensor) -> Tensor:
        """Return the posterior medians (B, 3), from a grid."""
        box = self.prior.base_dist
        steps = zip(box.low, box.high, (0.1, 0.1, 0.1), strict=True)
        axes = [torch.arange(low + step / 2, high, step) for low, high, step in steps]
        profile, brightness, medians = self._profile(axes[0]), axes[2], []
        energy = profile.square().sum(1).outer(profile.square().sum(1))[..., None]
        for field in x:
            log_prob = (
                (profile @ field @ profile.T)[..., None] - energy * brightness / 2
            ) * brightness
            mass = (log_prob - log_prob.max()).clamp_min(-60).exp()
            sums = (mass.sum(other).cumsum(0) for other in ((1, 2), (0, 2), (0, 1)))
            medians.append([a[(s < s[-1] / 2).sum()] for a, s in zip(axes, sums, strict=True)])
        return torch.tensor(medians)

    def _profile(self, center: Tensor) -> Tensor:
        return (-((torch.arange(self.side) - center[:, None]) ** 2) / 8).exp()


class Ising:
    """A periodic lattice of spins, after 100 sweeps of the heat bath at a coupling and a field."""

    prior = BoxUniform(torch.tensor([0.0, -0.1]), torch.tensor([0.4, 0.1]))

    def __call__(self, theta: Tensor) -> Tensor:
        """Return spins (N, 24, 24)."""
        coupling, field = theta.T[..., None, None]
        spins = torch.randn(len(theta), 24, 24).sign()
        colour = (torch.arange(24)[:, None] + torch.arange(24)) % 2
        for sweep in range(200):
            up = torch.rand_like(spins) < (2 * (coupling * self.around(spins) + field)).sigmoid()
            spins = (2.0 * up - 1).where(colour == sweep % 2, spins)
        return spins

    @staticmethod
    def around(spins: Tensor) -> Tensor:
        """Return the sum of each spin's four neighbours."""
        return sum(spins.roll(shift, axis) for shift in (-1, 1) for axis in (1, 2))

    def sufficient(self, spins: Tensor) -> Tensor:
        """Return the energy and the magnetisation (N, 2), which hold all that spins can tell."""
        return torch.stack([(spins * self.around(spins)).mean((1, 2)), spins.mean((1, 2))], 1)


def simulate(simulator: Any, count: int) -> tuple[Tensor, Tensor]:
    """Return parameters from the simulator's prior, and their fields."""
    theta = simulator.prior.sample((count,))
    return theta, simulator(theta)


def compare(draws: Tensor, exact: Tensor) -> tuple[Tensor, Tensor]:
    """Return each parameter's mean error and mean deviation, both in exact deviations."""
    mean, deviation = exact
    return ((draws.mean(0) - mean) / deviation).abs().mean(0), (draws.std(0) / deviation).mean(0)


def gaussian(field: GaussianField, report: Report) -> None:
    """Report the error and the spread against the exact posterior, and calibration with gaps."""
    posterior = _train(field, report, len(field.shape), at_most=120)
    theta, x = simulate(field, CASES)
    _report_accuracy(posterior.sample_batched((1000,), x), field.exact(x), report, 0.3, 1.25)
    _report_calibration(posterior, field, report)
    if field == GaussianField():
        _report_calls(posterior, x[0], report)
        drift = (field.exact(posterior.simulate(theta, seed=0))[0] - theta) / field.exact(x)[1]
        for i, value in enumerate(drift.median(0).values):
            report.add(f"simulate: median drift of parameter {i}, in exact deviations", value)


def nsf(report: Report) -> None:
    """Report the same for sbi's neural spline flow behind its convolutional network."""
    from sbi.inference import NPE
    from sbi.neural_nets import posterior_nn
    from sbi.neural_nets.embedding_nets import CNNEmbedding

    field = GaussianField()
    theta, x = simulate(field, SIMULATIONS)
    flow = posterior_nn("nsf", embedding_net=CNNEmbedding(field.shape), z_score_x="structured")
    with tempfile.TemporaryDirectory() as logs, chdir(logs), redirect_stdout(StringIO()):
        inference = NPE(field.prior, flow, show_progress_bars=False).append_simulations(theta, x)
        seconds = _processor_seconds(inference.train)[1]
    report.add("training, processor seconds", seconds)
    x, posterior = simulate(field, CASES)[1], inference.build_posterior()
    draws = [posterior.sample((500,), x=row[None], show_progress_bars=False) for row in x]
    _report_accuracy(torch.stack(draws, 1), field.exact(x), report)


def source(report: Report) -> None:
    """Report how sharply a compact source is found, and the calibration."""
    simulator = Source()
    posterior = _train(simulator, report)
    theta, x = simulate(simulator, CASES // 2)
    medians = {"ACE": posterior.sample_batched((1000,), x).median(0).values}
    for name, estimate in (medians | {"exact": simulator.exact(x)}).items():
        error = estimate - theta
        report.add(
            f"{name}: median error of the place, in pixels", error[:, :2].norm(dim=1).median()
        )
        report.add(f"{name}: median error of the brightness", error[:, 2].abs().median())
    _report_calibration(posterior, simulator, report)
    _report_calls(posterior, x[0], report)


def ising(report: Report) -> None:
    """Report the log density of the truth, beside that of a posterior on sufficient statistics."""
    simulator = Ising()
    theta, x = simulate(simulator, SIMULATIONS)
    posterior = _train(simulator, report, simulations=(theta, x))
    summarised = ACE(simulator.prior, seed=0, show_progress_bars=False)
    summarised.append_simulations(theta, simulator.sufficient(x)).train()
    theta, x = simulate(simulator, 1000)
    ours = posterior.log_prob_batched(theta[None], x)
    best = summarised.build_posterior().log_prob_batched(theta[None], simulator.sufficient(x))
    report.add("nats lost against the sufficient statistics", (best - ours).mean())
    _report_calibration(posterior, simulator, report)


def _train(
    simulator: Any,
    report: Report,
    spatial_dims: int = 2,
    at_most: float | None = None,
    simulations: tuple[Tensor, Tensor] | None = None,
) -> ACEPosterior:
    inference = ACE(simulator.prior, spatial_dims=spatial_dims, seed=0, show_progress_bars=False)
    inference.append_simulations(*(simulations or simulate(simulator, SIMULATIONS)))
    report.add(
        "training, processor seconds", _processor_seconds(inference.train)[1], at_most=at_most
    )
    return inference.build_posterior()


def _report_accuracy(
    draws: Tensor,
    exact: Tensor,
    report: Report,
    error: float | None = None,
    spread: float | None = None,
) -> None:
    for i, (mean, deviation) in enumerate(zip(*compare(draws, exact), strict=True)):
        report.add(f"parameter {i}: error of the mean, in exact deviations", mean, at_most=error)
        report.add(
            f"parameter {i}: deviation over the exact one", deviation, spread and 1 / spread, spread
        )


def _report_calibration(posterior: ACEPosterior, simulator: Any, report: Report) -> None:
    theta, x = simulate(simulator, 1000)
    block = torch.zeros(x.shape[1:])
    block[tuple(slice(side // 4, 3 * side // 4) for side in block.shape)] = 1
    for name, missing in {"whole": 0.0, "30% scattered": 0.3, "central block": block}.items():
        diagnosis = posterior.diagnose(theta, x, missing=missing, seed=0)
        error = max((diagnosis.coverage(level) - level).abs().max() for level in (0.5, 0.9))
        report.add(
            f"{name}: worst error of 50% and 90% coverage, in points", 100 * error, at_most=5
        )


def _report_calls(posterior: ACEPosterior, x: Tensor, report: Report) -> None:
    calls = {
        "1,000 draws": partial(posterior.sample, (1000,), x),
        "first check": partial(posterior.check, x),
        "export with 1,000 predictive fields": partial(posterior.to_inference_data, x),
    }
    for name, call in calls.items():
        report.add(f"{name}, processor seconds", _processor_seconds(call)[1])


def _processor_seconds(call: Callable[[], Any]) -> tuple[Any, float]:
    start, result = time.process_time(), call()
    return result, time.process_time() - start


if __name__ == "__main__":
    fields = {
        "power_law": GaussianField(),
        "volume": GaussianField((10, 12, 12), matern),
    }
    parts = {name: partial(gaussian, field) for name, field in fields.items()}
    run("fields", parts | {"nsf": nsf, "source": source, "ising": ising})
