"""Known likelihoods, the evidence and LOO, against MCMC and quadrature."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import arviz as az
import torch
from torch import Tensor
from torch.distributions import LogNormal

from ace_sbi import ACEPosterior
from ace_sbi.export import to_arviz
from ace_sbi.simulators import GaussianToy, GridSimulator

from . import published
from .comparison.tasks import task_named
from .methods import ace
from .problems import BUDGET, SIMULATORS, pairs
from .report import Report, run, timed

CASES, SEEDS = 50, 5
TOY = GaussianToy()


class Counted:
    """A likelihood that counts the rows of parameters that it is given."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.function, self.rows = function, 0

    def __call__(self, x: Tensor, theta: Tensor) -> Tensor:
        self.rows += len(theta)
        return self.function(x, theta)


def trained(name: str) -> tuple[GridSimulator, ACEPosterior]:
    """Return a simulator, and its posterior from 10,000 simulations."""
    if name == "toy":
        return TOY, ace(name, TOY.prior, *pairs(TOY, BUDGET, 1), exchangeable=True)
    task = task_named(name)
    return SIMULATORS[name], ace(name, task.prior, *task.training(BUDGET))


def quadrature(simulator: GridSimulator, x: Tensor) -> Tensor:
    """Return log p(x), as likelihood × prior / posterior at one point of the grid."""
    grid = simulator.exact_posterior(x)
    theta = grid.points[grid.weights.argmax()]
    log_prior = simulator.prior.log_prob(theta.float())
    return (simulator.log_likelihood(x, theta) + log_prior - grid.log_prob(theta))[0]


def lynx_hare(report: Report) -> None:
    """One round of 10,000 simulations and the exact likelihood, against Stan's draws."""
    case = published.case_named("lynx_hare")
    posterior = ace("lynx_hare", case.prior, *case.simulate(BUDGET, 0))

    def log_likelihood(x: Tensor, theta: Tensor) -> Tensor:
        logs = published.predators_and_prey(theta[:, :4], theta[:, 4:6], 1.0, 21)
        terms = LogNormal(logs, theta[:, None, 6:], validate_args=False).log_prob(x)
        return terms.sum(2).nan_to_num(-torch.inf, neginf=-torch.inf)  # The solver can overflow.

    exact, runs = posterior.with_likelihood(counted := Counted(log_likelihood)), []
    for seed in range(SEEDS):
        counted.rows, start = 0, time.process_time()
        draws, seconds = timed(partial(exact.sample, (4000,), case.observation, seed=seed))
        runs.append((*case.score(draws), seconds, time.process_time() - start, counted.rows))
    limits = {"error": 0.1, "spread": 1.1, "seconds": 20, "CPU seconds": None, "evaluations": None}
    for (what, most), values in zip(limits.items(), zip(*runs, strict=True), strict=True):
        report.add(f"4,000 draws: {what}, worst of {SEEDS} seeds", max(values), at_most=most)
    estimates = [exact.log_evidence(case.observation, return_error=True, seed=s) for s in range(10)]
    values, errors = torch.tensor(estimates).T
    report.add("log evidence", values.mean())
    report.add("log evidence: deviation over 10 seeds", values.std())
    report.add("log evidence: mean stated error", errors.mean())
    learned = posterior.log_evidence(case.observation, seed=0)
    report.add("log evidence: learned minus exact", learned - values.mean())


def evidence(name: str, report: Report) -> None:
    """The log evidence of fresh simulations, against quadrature."""
    simulator, posterior = trained(name)
    x, counted = pairs(simulator, CASES, 2)[1], Counted(simulator.log_likelihood)
    truth = torch.stack([quadrature(simulator, one) for one in x])
    for kind, each, most in (
        ("exact", posterior.with_likelihood(counted), 0.05),
        ("learned", posterior, 0.5),
    ):
        start = time.process_time()
        (value, error), seconds = timed(partial(each.log_evidence, x, return_error=True, seed=0))
        report.add(f"{kind}: seconds for each", seconds / CASES)
        report.add(f"{kind}: CPU seconds for each", (time.process_time() - start) / CASES)
        misses = (value - truth).abs()
        report.add(f"{kind}: median error", misses.median())
        report.add(f"{kind}: cases within {most}", (misses <= most).sum())
        report.add(f"{kind}: worst error of {CASES}", misses.max(), at_most=most)
        if each is not posterior:
            report.add("exact: evaluations for each", counted.rows / CASES)
            scores = misses / error
            report.add("exact: root mean square of error / stated", scores.square().mean().sqrt())


def loo(report: Report) -> None:
    """ArviZ's LOO of the toy's ten trials, against quadrature with each trial left out."""
    (_, posterior), x = trained("toy"), pairs(TOY, CASES, 2)[1]
    without = x[:, None].masked_fill(torch.eye(x.shape[1], dtype=torch.bool), torch.nan)
    whole = torch.stack([quadrature(TOY, one) for one in x])
    rest = torch.stack([quadrature(TOY, one) for one in without.flatten(0, 1)]).view(x.shape)
    truth = (whole[:, None] - rest).sum(1)
    exact = posterior.with_likelihood(TOY.log_likelihood)

    def from_grid(one: Tensor, seed: int) -> Any:
        draws = TOY.exact_posterior(one).sample(1000, seed)
        terms = TOY.log_likelihood(one, draws, pointwise=True)
        return to_arviz(TOY.parameter_names, draws, log_likelihood=terms)

    for kind, to_data, most in (
        ("exact", exact.to_inference_data, 0.5),
        ("learned", posterior.to_inference_data, 0.5),
        ("independent draws from the grid", from_grid, None),
    ):
        with warnings.catch_warnings(action="ignore"):  # Of an outlier's Pareto k.
            results = [az.loo(to_data(one, seed=0)) for one in x]
        elpd = [each.elpd_loo if az.__version__.startswith("0.") else each.elpd for each in results]
        misses = (torch.tensor(elpd) - truth).abs()
        flagged = torch.tensor([bool(each.warning) for each in results])
        report.add(f"{kind}: median error", misses.median())
        report.add(f"{kind}: cases within 0.5", (misses <= 0.5).sum())
        report.add(f"{kind}: worst error of {CASES}", misses.max(), at_most=most)
        report.add(f"{kind}: cases that ArviZ warns of", flagged.sum())
        report.add(f"{kind}: worst error of the others", misses[~flagged].max())


def export(report: Report) -> None:
    """The time of an export, with and without the groups that cost evaluations."""
    for name in "oup", "toy":
        simulator, posterior = trained(name)
        x = pairs(simulator, 21, 2)[1]
        for kind, flag in ("with", True), ("without", False):
            options = {"log_likelihood": flag, "prior_predictive": flag}
            times = [timed(partial(posterior.to_inference_data, one, **options))[1] for one in x]
            what = f"{name}: milliseconds {kind} LOO's terms and prior predictions"
            report.add(what, 1000 * torch.tensor(times).median())


if __name__ == "__main__":
    parts = {name: partial(evidence, name) for name in ("oup", "sir", "toy")}
    run("evidence", parts | {part.__name__: part for part in (lynx_hare, loo, export)})
