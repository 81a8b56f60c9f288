"""Each method as its users would run it, behind the few calls that the metrics need."""

import time
from functools import partial
from typing import Any

import torch
from sbi.inference import NPE, NRE, Simformer
from sbi.neural_nets import embedding_nets, posterior_nn
from torch import Tensor, nn

from ace_sbi import ACE

from ..methods import quietly
from .tasks import Task

SIMFORMER_SECONDS = {"cpu": 600, "cuda": 240}
SIMFORMER_STEPS = 100  # For accuracy. With sbi's 500, drawing on Turin takes longer than training.
SIMFORMER_SHORT = 16  # Longer data are scored more roughly, or scoring takes hours.
NRE_POINTS = 2**16


class Flow:
    """sbi's NPE. Its densities are corrected for the mass that leaks out of the prior."""

    package, scores_fresh_pairs = "sbi", True
    cases, draws, completions = 100, 200, 100  # On the paper's sets.

    def __init__(self, task: Task, device: str, flow: str = "nsf", embed: bool = False) -> None:
        self.task, self.device, self.flow, self.embed = task, device, flow, embed

    def train(self, theta: Tensor, x: Tensor) -> None:
        """Train with default settings, from torch's global seed."""
        embedding = _embedding(self.task, x.shape[1]) if self.embed else nn.Identity()
        estimator = posterior_nn(self.flow, embedding_net=embedding)
        with quietly():
            self.inference = NPE(self._prior(), estimator, self.device, show_progress_bars=False)
            self.inference.append_simulations(theta, x).train()
        self.posterior = self.inference.build_posterior()

    def log_prob(self, theta: Tensor, x: Tensor) -> Tensor:
        """Return the joint log density (B,) of pairs."""
        leakage = {"num_rejection_samples": 500}
        parts = zip(theta.to(self.device).split(100), x.to(self.device).split(100), strict=True)
        score = partial(self.posterior.log_prob_batched, leakage_correction_params=leakage)
        return torch.cat([score(a[None], b)[0] for a, b in parts]).cpu()

    def sample(self, count: int, x: Tensor) -> Tensor:
        """Return draws (count, B, D)."""
        x = x.to(self.device)
        return self.posterior.sample_batched((count,), x, show_progress_bars=False).cpu()

    def complete(self, count: int, x: Tensor, seen: Tensor) -> Tensor | None:
        """Return draws (count, B, M) of the values that the mask (T,) hides, if the method can."""
        return None

    def _prior(self) -> Any:
        if self.device == "cpu":
            return self.task.prior
        low, high = self.task.prior.base_dist.low, self.task.prior.base_dist.high
        return type(self.task.prior)(low.to(self.device), high.to(self.device))


class Ace(Flow):
    """ACE. With `embed`, it is told of independent trials, as NPE's embedding network is."""

    package = "ace-sbi"

    def train(self, theta: Tensor, x: Tensor) -> None:
        self.inference = ACE(
            self.task.prior, exchangeable=self.embed, device=self.device, show_progress_bars=False
        )
        self.inference.append_simulations(theta, self._shaped(x)).train()
        self.posterior = self.inference.build_posterior()

    def log_prob(self, theta: Tensor, x: Tensor) -> Tensor:
        return super().log_prob(theta, self._shaped(x))

    def sample(self, count: int, x: Tensor) -> Tensor:
        return super().sample(count, self._shaped(x))

    def complete(self, count: int, x: Tensor, seen: Tensor) -> Tensor:
        draws = [self.posterior.predict(count, row) for row in x.where(seen, torch.nan)]
        return torch.stack(draws, 1).cpu()[..., ~seen]

    def _shaped(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, 2)) if self.embed else x


class Ratio(Flow):
    """sbi's NRE. Sobol points normalise and sample it, so that MCMC's errors are not charged."""

    scores_fresh_pairs = False

    def train(self, theta: Tensor, x: Tensor) -> None:
        with quietly():
            inference = NRE(self.task.prior, show_progress_bars=False)
            self.ratio = inference.append_simulations(theta, x).train().requires_grad_(False)
        low, high = self.task.prior.base_dist.low, self.task.prior.base_dist.high
        self.points = low.lerp(high, torch.quasirandom.SobolEngine(len(low), True).draw(NRE_POINTS))

    def log_prob(self, theta: Tensor, x: Tensor) -> Tensor:
        mean_ratio = self._log_weights(x).double().exp().mean(1)
        return self.ratio(theta, x).flatten() + self.task.prior.log_prob(theta) - mean_ratio.log()

    def sample(self, count: int, x: Tensor) -> Tensor:
        return self.points[self._log_weights(x).softmax(1).multinomial(count, True).T]

    def _log_weights(self, x: Tensor) -> Tensor:
        parts = self.points.split(4096)
        ratios = [self.ratio(part, row.expand(len(part), -1)) for row in x for part in parts]
        return torch.cat(ratios).view(len(x), -1)


class _BudgetedSimformer(Simformer):
    """Stops with its best weights when the time is up, unless sbi's own rule does so earlier."""

    deadline = 0.0

    def _converged(self, stop_after_epochs: int) -> bool:
        return super()._converged(stop_after_epochs * (time.monotonic() < self.deadline))


class Diffusion(Flow):
    """sbi's Simformer, with its defaults and a limit on time. It is slow, so it has few cases."""

    cases, draws, completions, scores_fresh_pairs = 20, 50, 20, False

    def train(self, theta: Tensor, x: Tensor, seconds: float | None = None) -> None:
        variables = torch.cat([theta, x], 1)
        self.size, indices = theta.shape[1], torch.arange(variables.shape[1])
        roles = indices[: self.size], indices[self.size :]
        with quietly():
            self.inference = _BudgetedSimformer(
                *roles, self._prior(), device=self.device, show_progress_bars=False
            )
            budget = SIMFORMER_SECONDS[self.device] if seconds is None else seconds
            self.inference.deadline = time.monotonic() + budget
            self.inference.append_simulations(variables[..., None]).train()
        self.posterior = self.inference.build_posterior()
        self.rough = x.shape[1] > SIMFORMER_SHORT and self.device == "cpu"
        if self.rough:
            self.draws, self.completions = 20, 10

    def log_prob(self, theta: Tensor, x: Tensor) -> Tensor:
        leakage, solver = {"num_rejection_samples": self.draws}, {}
        if self.rough:
            leakage["max_num_draws"], solver = self.draws, {"atol": 1e-3, "rtol": 1e-3}
        theta, x = theta[None].to(self.device), x.to(self.device)
        options = {"leakage_correction_params": leakage, "ode_kwargs": solver}
        return self.posterior.log_prob_batched(theta, x, **options)[0].cpu()

    def sample(self, count: int, x: Tensor) -> Tensor:
        return self._draw(self.posterior, count, x)

    def complete(self, count: int, x: Tensor, seen: Tensor) -> Tensor:
        mask = torch.cat([torch.zeros(self.size, dtype=torch.bool), seen])
        conditional = self.inference.build_conditional(mask.to(self.device))
        return self._draw(conditional, count, x[:, seen])[..., self.size :]

    def _draw(self, conditional: Any, count: int, x: Tensor) -> Tensor:
        options = {"steps": SIMFORMER_STEPS, "show_progress_bars": False}
        options["max_sampling_batch_size"] = 10 if self.rough else None
        return conditional.sample_batched((count,), x.to(self.device), **options).cpu()


METHODS = {
    "ACE": Ace,
    "ACE+trials": partial(Ace, embed=True),
    "MAF": partial(Flow, flow="maf"),
    "NSF": Flow,
    "NSF+embedding": partial(Flow, embed=True),
    "NRE": Ratio,
    "Simformer": Diffusion,
}


def _embedding(task: Task, size: int) -> nn.Module:
    """Return the one of sbi's embedding networks that suits the data."""
    if task.structure == "series":
        return embedding_nets.CNNEmbedding((size,), kernel_size=5 if size > 16 else 3)
    if task.structure == "trials":
        pooled = embedding_nets.PermutationInvariantEmbedding(embedding_nets.FCEmbedding(2), 20)
        return nn.Sequential(nn.Unflatten(1, (-1, 2)), pooled)
    return embedding_nets.FCEmbedding(size)
