"""Seven published models, each with one observation and draws from MCMC on its exact likelihood.

Six come from posteriordb (Magnusson et al., BSD 3-Clause), with Stan's draws. The seventh is the
school outbreak. Every simulator maps float64 parameters (N, D) to data, and draws its noise from
torch's global generator.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import torch
from scipy import stats
from torch import Tensor
from torch.distributions import Distribution, Normal, constraints

from ace_sbi.simulators import ExtendedSIR, school_outbreak

from .problems import public_data

NAMES = "outbreak", "lynx_hare", "eight_schools", "drug", "garch", "arma", "mixture"
SET_ASIDE = "arma", "mixture"  # No default was tuned on these.


@dataclass(frozen=True)
class Case:
    """A model and an observation.

    Attributes:
        prior: In a form that `ACE` takes.
        simulator: Returns a row of NaN where the parameters break a constraint.
        observation: Without a batch axis.
        find_reference: Gives the `reference` draws (n, D).
        exchangeable: Whether the data are independent trials.
    """

    prior: Any
    simulator: Callable[[Tensor], Tensor]
    observation: Tensor
    find_reference: Callable[[], Tensor]
    exchangeable: bool = False

    @cached_property
    def reference(self) -> Tensor:
        """Draws (n, D) from the exact posterior."""
        return self.find_reference().double()

    def simulate(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Draw parameters from the prior, and data for each."""
        torch.manual_seed(seed)
        if isinstance(self.prior, Distribution):
            theta = self.prior.sample((count,)).double()
        else:
            levels = torch.rand(len(self.prior), count, dtype=torch.float64).numpy()
            columns = [p.ppf(u) for p, u in zip(self.prior.values(), levels, strict=True)]
            theta = torch.stack(list(map(torch.from_numpy, columns)), 1)
        return theta, self.simulator(theta)

    def score(self, draws: Tensor) -> tuple[float, float]:
        """Return the error and the spread of draws (n, D), each the worst over the parameters.

        The error is the distance between the medians, in the reference's interquartile range
        / 1.349. The spread is the ratio of the interquartile ranges, or its inverse if larger.
        """
        levels = torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
        ours, exact = (d.double().quantile(levels, 0) for d in (draws, self.reference))
        width = exact[2] - exact[0]
        error = (ours[1] - exact[1]).abs() / width * 1.349
        return float(error.max()), float(((ours[2] - ours[0]) / width).log().abs().max().exp())


@cache
def case_named(name: str) -> Case:
    """Return one of `NAMES`."""
    if name == "outbreak":
        model, x = ExtendedSIR(), torch.tensor(school_outbreak()["in_bed"].to_numpy()).double()
        return Case(model.prior, model, x, partial(_outbreak_reference, model, x))
    if (published := public_data(f"posteriordb/{name}.npz")) is None:
        raise SystemExit("Set ACE_SBI_DATA to the folder of public data: see docs/benchmarks.md.")
    prior, simulator = _model(name, published)
    x = published["observation"].double()
    return Case(prior, simulator, x, lambda: published["reference_samples"], name == "mixture")


def _model(name: str, published: dict[str, Any]) -> tuple[Any, Callable[[Tensor], Tensor]]:
    def positive(mean: float, deviation: float) -> Any:
        return stats.truncnorm(-mean / deviation, math.inf, mean, deviation)

    simulator: Callable[[Tensor], Tensor]
    match name:
        case "eight_schools":
            return Schools(), lambda theta: _noisy(theta[:, :8], published["sigma"])
        case "lynx_hare":
            names, simulator = "alpha beta gamma delta u_0 v_0 sigma_u sigma_v", _lynx_hare
            priors = [positive(1, 0.5), positive(0.05, 0.05)] * 2
            priors += [stats.lognorm(1, scale=10)] * 2 + [stats.lognorm(1, scale=1 / math.e)] * 2
        case "drug":
            names, simulator = "k_a K_m V_m sigma", partial(_drug, published["times"].tolist())
            priors = [stats.halfcauchy()] * 4
        case "garch":
            names, simulator = "mu alpha_0 alpha_1 beta_1", _garch
            priors = [stats.uniform(-20, 40), stats.uniform(0, 20), *[stats.uniform()] * 2]
        case "arma":
            names, simulator = "mu phi theta sigma", _arma
            priors = [stats.norm(0, 10), *[stats.norm(0, 2)] * 2, stats.halfcauchy(0, 2.5)]
        case "mixture":
            names, simulator = "mu_1 mu_2 sigma_1 sigma_2 w", _mixture
            priors = [*[stats.norm(0, 2)] * 2, *[stats.halfnorm(0, 2)] * 2, stats.beta(5, 5)]
    return dict(zip(names.split(), priors, strict=True)), simulator


class Schools(Distribution):
    """The joint prior of the eight schools' effects, their mean and their standard deviation."""

    arg_constraints = {}  # noqa: RUF012
    support = constraints.independent(
        constraints.cat([constraints.real, constraints.positive], -1, [9, 1]), 1
    )

    def __init__(self) -> None:
        super().__init__(event_shape=torch.Size([10]), validate_args=False)
        five = torch.tensor(5.0, dtype=torch.float64)
        self.mu, self.tau = Normal(0, five), torch.distributions.HalfCauchy(five, False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Return draws (*sample_shape, 10)."""
        mu, tau = (part.sample((*sample_shape, 1)) for part in (self.mu, self.tau))
        return torch.cat([_noisy(mu.expand(*sample_shape, 8), tau), mu, tau], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log density of values (..., 10)."""
        effects, mu, tau = value.split([8, 1, 1], -1)
        schools = Normal(mu, tau.abs(), validate_args=False).log_prob(effects).sum(-1)
        return schools + (self.mu.log_prob(mu) + self.tau.log_prob(tau))[..., 0]


def predators_and_prey(rates: Tensor, start: Tensor, interval: float, length: int) -> Tensor:
    """Solve the Lotka-Volterra equations by Runge-Kutta steps on the logarithms.

    `rates` (N, 4) are alpha, beta, gamma and delta, and `start` (N, 2) the prey and the predators.
    Returns their logarithms (N, length, 2), at the start and after each interval.
    """
    alpha, beta, gamma, delta = rates.double().T
    base, gain = torch.stack([alpha, -gamma]), torch.stack([-beta, delta])
    steps = math.ceil(interval / 0.025)
    h, state = interval / steps, start.double().log().T

    def slope(logs: Tensor) -> Tensor:
        return torch.addcmul(base, gain, logs.flip(0).exp())

    path = [state]
    for _ in range(length - 1):
        for _ in range(steps):
            a = slope(state)
            b = slope(state + h / 2 * a)
            c = slope(state + h / 2 * b)
            state = state + h / 6 * (a + 2 * (b + c) + slope(state + h * c))
        path.append(state)
    return torch.stack(path).permute(2, 0, 1)


def _noisy(mean: Tensor, deviation: Tensor) -> Tensor:
    return mean + deviation * torch.randn(mean.shape, dtype=torch.float64)


def _lynx_hare(theta: Tensor) -> Tensor:
    logs = predators_and_prey(theta[:, :4], theta[:, 4:6], 1.0, 21)
    return _noisy(logs, theta[:, None, 6:]).exp()


def _drug(times: list[float], theta: Tensor) -> Tensor:
    """The equation can be stiff, so take implicit Euler steps, and extrapolate from two sizes."""
    absorption, half, most, sigma = theta.double().T

    def solve(steps: int) -> Tensor:
        c, path = torch.zeros_like(half), []
        for start, end in zip([0.0, *times], times, strict=False):
            h = (end - start) / steps
            dose = 15 * (-absorption * start).exp() * -(-absorption * h).expm1()
            fading = (-absorption * h).exp()
            for _ in range(steps):
                # The new c is the positive root of c² + b c - total K_m, in its stable form.
                total, dose = c + dose, dose * fading
                b = half + h * most / 2 - total
                root = (b.square() + 4 * total * half).sqrt()
                c = torch.where(b > 0, 2 * total * half / (root + b), (root - b) / 2)
            path.append(c)
        return torch.stack(path, 1).clamp_min(1e-300).log()

    return _noisy(2 * solve(40) - solve(20), sigma[:, None]).exp()


def _garch(theta: Tensor) -> Tensor:
    mu, floor, shock, memory = theta.double().T
    variance, path = torch.full_like(mu, 0.25), []
    for noise in torch.randn(200, len(mu), dtype=torch.float64):
        path.append(variance.sqrt() * noise)
        variance = floor + shock * path[-1].square() + memory * variance
    return (mu + torch.stack(path)).where(shock + memory < 1, torch.nan).T


def _arma(theta: Tensor) -> Tensor:
    mu, phi, carry, sigma = theta.double().T
    path, last = [mu], torch.zeros_like(mu)
    for noise in sigma * torch.randn(200, len(mu), dtype=torch.float64):
        path.append(mu + phi * path[-1] + carry * last + noise)
        last = noise
    return torch.stack(path[1:], 1)


def _mixture(theta: Tensor) -> Tensor:
    theta = theta.double()
    second = (torch.rand(len(theta), 1000) >= theta[:, 4:]).long()
    x = _noisy(theta[:, :2].gather(1, second), theta[:, 2:4].gather(1, second))
    return x.where(theta[:, :1] < theta[:, 1:2], torch.nan)


def _outbreak_reference(model: ExtendedSIR, x: Tensor) -> Tensor:
    from .outbreak import mcmc  # It imports the demo, which is slow to load.

    with torch.random.fork_rng():
        torch.manual_seed(0)
        return mcmc(model, x)[::30].flatten(0, 1)
