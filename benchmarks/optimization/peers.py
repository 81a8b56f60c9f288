"""The optimisers that ACE is compared with, each set up as its own tutorials do.

The classes search the unit cube, with `tell(x, y)` and `ask()`.
"""

import warnings

import numpy as np
import optuna
import torch
from botorch.acquisition import LogExpectedImprovement, qMaxValueEntropy
from botorch.acquisition.prior_guided import PriorGuidedAcquisitionFunction
from botorch.fit import fit_gpytorch_mll
from botorch.generation import MaxPosteriorSampling
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from optuna.samplers import CmaEsSampler, GPSampler, TPESampler
from scipy import optimize, stats

from .objectives import PRIOR_WIDTH, Objective

warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
optuna.logging.set_verbosity(optuna.logging.ERROR)

CANDIDATES = 1000
PRIOR_CONFIDENCE = 5  # πBO's β, which its authors set to a tenth of the budget.
SAMPLERS = {
    "TPE": lambda seed: TPESampler(seed=seed, multivariate=True, group=True),
    # Its process leaves out conditional parameters, which would otherwise be drawn at random.
    "GPSampler": lambda seed: GPSampler(seed=seed, independent_sampler=TPESampler(seed=seed)),
    "CMA-ES": CmaEsSampler,
}


class RandomSearch:
    """Uniform draws."""

    def __init__(self, dimension: int, seed: int) -> None:
        self.dimension, self.random = dimension, np.random.default_rng([seed, 2])

    def tell(self, x: np.ndarray, y: float) -> None:
        """Ignore an evaluation."""

    def ask(self) -> np.ndarray:
        """Return the next point."""
        return self.random.random(self.dimension)


class OptunaGP:
    """Optuna's `GPSampler`, which starts modelling as soon as the initial points are in."""

    def __init__(self, dimension: int, seed: int) -> None:
        sampler = optuna.samplers.GPSampler(
            seed=seed, n_startup_trials=1, deterministic_objective=True
        )
        self.study, self.trial = optuna.create_study(sampler=sampler), None
        unit = optuna.distributions.FloatDistribution(0, 1)
        self.space = {f"x{i}": unit for i in range(dimension)}

    def tell(self, x: np.ndarray, y: float) -> None:
        """Record an evaluation."""
        if self.trial is None:
            params = dict(zip(self.space, x, strict=True))
            trial = optuna.trial.create_trial(params=params, distributions=self.space, value=y)
            self.study.add_trial(trial)
        else:
            self.study.tell(self.trial, y)

    def ask(self) -> np.ndarray:
        """Return the next point."""
        self.trial = self.study.ask(self.space)
        return np.array([self.trial.params[name] for name in self.space])


class WarpedGP(OptunaGP):
    """The same, on values that a Yeo-Johnson transform makes about normal before each step."""

    def __init__(self, dimension: int, seed: int) -> None:
        super().__init__(dimension, seed)
        self.x, self.y = [], []

    def tell(self, x: np.ndarray, y: float) -> None:
        """Record an evaluation."""
        self.x.append(x)
        self.y.append(y)

    def ask(self) -> np.ndarray:
        """Return the next point."""
        self.study, self.trial = optuna.create_study(sampler=self.study.sampler), None
        for x, y in zip(self.x, stats.yeojohnson(stats.zscore(self.y))[0], strict=True):
            super().tell(x, y)
        return super().ask()


def cobyqa(objective: Objective, start: np.ndarray, steps: int, seed: int) -> np.ndarray:
    """Return the best value after 0 to `steps` further evaluations by SciPy's COBYQA.

    It begins at the best initial point, and at a random one whenever it has converged.
    """
    values, random = [objective(x) for x in start], np.random.default_rng([seed, 3])
    x, box = start[np.argmin(values)], [(0, 1)] * objective.dimension

    def recorded(x: np.ndarray) -> float:
        values.append(objective(x))
        return values[-1]

    while (left := len(start) + steps - len(values)) > 0:
        options = {"maxfev": left, "initial_tr_radius": 0.2, "final_tr_radius": 1e-4}
        optimize.minimize(recorded, x, method="COBYQA", bounds=box, options=options)
        x = random.random(objective.dimension)
    return np.minimum.accumulate(values)[len(start) - 1 :]


class BoTorch:
    """BoTorch's default process with "ei", "mes" or "ts". With a prior's `center`, it is πBO."""

    def __init__(
        self, dimension: int, seed: int, acquisition: str = "ei", center: np.ndarray | None = None
    ) -> None:
        torch.manual_seed(seed)
        self.acquisition, self.center, self.asked = acquisition, center, 0
        self.box = torch.tensor([[0.0], [1.0]]).double().expand(2, dimension)
        self.x, self.y = [], []

    def tell(self, x: np.ndarray, y: float) -> None:
        """Record an evaluation."""
        self.x.append(x)
        self.y.append([-y])

    def ask(self) -> np.ndarray:
        """Return the next point."""
        x, y = torch.tensor(np.array(self.x)), torch.tensor(np.array(self.y))
        model = SingleTaskGP(x, y)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        self.asked += 1
        if self.acquisition == "ei":
            score = LogExpectedImprovement(model, y.max())
        else:
            candidates = torch.rand(CANDIDATES, x.shape[1], dtype=x.dtype)
            if self.acquisition == "ts":
                # Half lie near the best point, since a uniform set alone is too coarse.
                near = x[y.argmax()] + 0.05 * torch.randn_like(candidates[::2])
                candidates[::2] = near.clamp(0, 1)
                with torch.no_grad():
                    return MaxPosteriorSampling(model)(candidates)[0].numpy()
            score = qMaxValueEntropy(model, candidates)
        if self.center is not None:
            exponent = PRIOR_CONFIDENCE / self.asked
            score = PriorGuidedAcquisitionFunction(score, self._log_prior, True, exponent)
        return optimize_acqf(score, self.box, q=1, num_restarts=10, raw_samples=512)[0][0].numpy()

    def _log_prior(self, x: torch.Tensor) -> torch.Tensor:
        return -0.5 * ((x - torch.tensor(self.center)) / PRIOR_WIDTH).square().sum(-1)
