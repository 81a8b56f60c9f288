"""The paper's three tasks, and nine of the SBI benchmark (Lueckmann et al., 2021)."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from sbi.utils import BoxUniform
from scipy.integrate import solve_ivp
from torch import Tensor
from torch.distributions import Distribution, Independent, LogNormal, MultivariateNormal, Normal

from ..problems import SIMULATORS, box, pairs, public_data, two_moons
from ..published import predators_and_prey

PAPER = "oup", "sir", "turin"
SBIBM = (
    *("two_moons", "slcp", "gaussian_linear", "gaussian_linear_uniform", "gaussian_mixture"),
    *("bernoulli_glm", "sir", "bernoulli_glm_raw", "lotka_volterra"),
)
SET_ASIDE = "sbibm/bernoulli_glm_raw", "sbibm/lotka_volterra"  # No default was tuned on these.
NAMES = *PAPER, *(f"sbibm/{name}" for name in SBIBM)
FRESH, NOISE = 2000, math.sqrt(0.1)

Pairs = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Task:
    """A prior and a simulator, with the published arrays that answers are judged by."""

    name: str
    prior: Distribution
    simulate: Callable[[int, int], Pairs]  # Takes a count and a seed.
    published: dict[str, Tensor]
    structure: str = "vector"  # Or "series", or "trials" of two values each.
    exact: Callable[[Tensor, Tensor], Tensor] | None = None  # log p(theta | x) of pairs
    simulator: Callable[[Tensor], Tensor] | None = None  # Of the benchmark's tasks.

    def training(self, count: int) -> Pairs:
        """Return the simulations that every method trains on: the paper's own, if it has any."""
        if self.name not in PAPER:
            return self.simulate(count, 1)
        stored = public_data(f"paper/{self.name}_train.npz")
        return stored["theta"][:count], stored["x"][:count]

    def fresh(self) -> Pairs:
        """Return pairs that no method has seen."""
        return self.simulate(FRESH, 2)


@cache
def task_named(name: str) -> Task:
    """Return one of `NAMES`."""
    if not os.environ.get("ACE_SBI_DATA"):
        raise SystemExit("Set ACE_SBI_DATA to the folder of public data: see docs/benchmarks.md.")
    if name in PAPER:
        return _paper_task(name)
    published = public_data(f"{name.removesuffix('_raw')}.npz")
    if name.endswith("_raw"):
        published["observation"] = published["observation_raw"].float()
    prior, simulator, structure, exact = _sbibm_task(name.removeprefix("sbibm/"), published)

    def simulate(count: int, seed: int) -> Pairs:
        torch.manual_seed(seed)
        theta = prior.sample((count,))
        return theta, simulator(theta)

    return Task(name, prior, simulate, published, structure, exact, simulator)


def _paper_task(name: str) -> Task:
    simulator, published = SIMULATORS[name], public_data(f"paper/{name}_eval.npz")

    def simulate(count: int, seed: int) -> Pairs:
        theta, x = pairs(simulator, count, seed)
        if name == "turin":
            return simulator.theta_to_paper(theta).float(), simulator.x_to_paper(x)
        return theta, x

    def exact(theta: Tensor, x: Tensor) -> Tensor:
        cases = zip(theta, x, strict=True)
        return torch.cat([simulator.exact_posterior(b).log_prob(a) for a, b in cases])

    prior = BoxUniform(*published["theta_bounds"].T)
    return Task(name, prior, simulate, published, "series", None if name == "turin" else exact)


def _sbibm_task(name: str, published: dict[str, Tensor]) -> tuple:
    match name:
        case "two_moons":
            return box(2), two_moons, "vector", None
        case "slcp":
            return BoxUniform(-3 * torch.ones(5), 3 * torch.ones(5)), _slcp, "trials", None
        case "gaussian_linear":
            prior = MultivariateNormal(torch.zeros(10), NOISE**2 * torch.eye(10))
            return prior, _add_noise, "vector", _exact_gaussian
        case "gaussian_linear_uniform":
            return box(10), _add_noise, "vector", _exact_in_box
        case "gaussian_mixture":
            return BoxUniform(-10 * torch.ones(2), 10 * torch.ones(2)), _two_widths, "vector", None
        case "lotka_volterra":
            rates = LogNormal(torch.tensor([-0.125, -3.0, -0.125, -3.0]), 0.5)
            return Independent(rates, 1), _populations, "vector", None
        case "bernoulli_glm" | "bernoulli_glm_raw":
            precision, design = published["prior_precision"], published["design_matrix"]
            prior = MultivariateNormal(torch.zeros(10), precision_matrix=precision)
            simulator = _spikes if name.endswith("_raw") else _spike_sums
            return prior, partial(simulator, design), "vector", None
    rates = LogNormal(torch.tensor([0.4, 0.125]).log(), torch.tensor([0.5, 0.2]))
    return Independent(rates, 1), _epidemic, "series", None


def _add_noise(theta: Tensor) -> Tensor:
    return theta + NOISE * torch.randn_like(theta)


def _exact_gaussian(theta: Tensor, x: Tensor) -> Tensor:
    return Normal(x / 2, NOISE / math.sqrt(2)).log_prob(theta).sum(1)


def _exact_in_box(theta: Tensor, x: Tensor) -> Tensor:
    normal, one = Normal(x.double(), NOISE), torch.ones(())
    return (normal.log_prob(theta) - (normal.cdf(one) - normal.cdf(-one)).log()).sum(1)


def _slcp(theta: Tensor) -> Tensor:
    scales, correlation = theta[:, 2:4].double().square(), theta[:, 4].double().tanh()
    shape = torch.eye(2) + correlation[:, None, None] * (1 - torch.eye(2))
    covariance = scales[:, :, None] * shape * scales[:, None] + 1e-6 * torch.eye(2)
    points = MultivariateNormal(theta[:, :2].double(), covariance).sample((4,))
    return points.transpose(0, 1).flatten(1).float()


def _two_widths(theta: Tensor) -> Tensor:
    width = torch.where(torch.rand(len(theta), 1) < 0.5, 1.0, 0.1)
    return theta + width * torch.randn_like(theta)


def _spikes(design: Tensor, theta: Tensor) -> Tensor:
    return torch.bernoulli((theta @ design.T).sigmoid())


def _spike_sums(design: Tensor, theta: Tensor) -> Tensor:
    return _spikes(design, theta) @ design


def _populations(theta: Tensor) -> Tensor:
    start = torch.tensor([30.0, 1.0]).expand(len(theta), 2)
    logs = predators_and_prey(theta, start, 2.1, 10).mT.flatten(1)
    logs = logs.clamp(math.log(1e-10), math.log(1e4))
    return (logs + 0.1 * torch.randn_like(logs)).exp().float()


def _epidemic(theta: Tensor) -> Tensor:
    beta, gamma = theta.double().numpy().T

    def slopes(_: float, state: np.ndarray) -> np.ndarray:
        susceptible, infected = np.exp(state.reshape(2, -1))  # Logs keep small shares precise.
        return np.concatenate([-beta * infected, beta * susceptible - gamma])

    start, days = np.log([1 - 1e-6, 1e-6]).repeat(len(theta)), 17 * np.arange(10)
    path = solve_ivp(slopes, (0, days[-1]), start, t_eval=days, rtol=1e-8, atol=1e-8).y
    shares = torch.from_numpy(path[len(theta) :]).exp().clamp(0, 1).float()
    return torch.binomial(torch.full_like(shares, 1000), shares)
