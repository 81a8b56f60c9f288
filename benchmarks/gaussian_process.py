"""The Gaussian-process task, against exact regression and exact Bayesian inference."""

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from ace_sbi import Engine, fit
from ace_sbi.tasks import KERNELS, covariance, gaussian_process_task

from .report import Report, run, timed

CASES, CONTEXT, GRID = 1000, 20, 10


def regress(latents: dict[str, Tensor], x: Tensor, locations: Tensor) -> tuple[Tensor, Tensor]:
    """Return the exact log-probability of the context (B,), and of each later point given it."""
    matrix = covariance(latents, locations)
    factor = torch.linalg.cholesky(matrix[:, :CONTEXT, :CONTEXT])
    cross = matrix[:, :CONTEXT, CONTEXT:]
    weights = torch.cholesky_solve(cross, factor)
    variance = matrix.diagonal(dim1=1, dim2=2)[:, CONTEXT:] - (weights * cross).sum(1)
    predictive = Normal((weights * x[:, :CONTEXT, None]).sum(1), variance.sqrt())
    evidence = MultivariateNormal(torch.zeros_like(x[:, :CONTEXT]), scale_tril=factor)
    return evidence.log_prob(x[:, :CONTEXT]), predictive.log_prob(x[:, CONTEXT:])


def measure(report: Report) -> None:
    """Train on the task, and score predictions and the kernel at 20 context points."""
    task = gaussian_process_task()
    fitted, seconds = timed(lambda: fit(task, seed=0, progress=False))
    engine = Engine(fitted.network)
    report.add("training seconds", seconds)

    latents = {latent.name: latent.prior.draw(CASES) for latent in task.latents}
    x, locations = task.generate(latents)
    context = x.masked_fill(torch.arange(x.shape[1]) >= CONTEXT, torch.nan)
    belief = engine.condition(context, locations)
    ours, knowing = belief.log_predictive(x).nanmean(), regress(latents, x, locations)[1].mean()

    # The Bayesian answer sums over a grid of hyperparameters with equal prior masses.
    z = torch.special.ndtri((torch.arange(GRID).double() + 0.5) / GRID)
    axes = [latent.prior.from_normal(z) for latent in task.latents[1:]]
    cells = torch.cartesian_prod(torch.arange(len(KERNELS)).double(), *axes)
    grid, bayes, kernels, told = dict(zip(latents, cells.T, strict=True)), [], [], []
    for case, (row, places) in enumerate(zip(x, locations, strict=True)):
        evidence, scores = regress(grid, row.expand(len(cells), -1), places.expand(len(cells), -1))
        bayes.append((evidence.log_softmax(0)[:, None] + scores).logsumexp(0).mean())
        kernels.append(evidence.view(len(KERNELS), -1).logsumexp(1).argmax())
        given = {name: values[case] for name, values in latents.items()}
        informed = engine.condition(context[case, None], places[None], given=given)
        told.append(informed.log_predictive(row[None]).nanmean())

    report.add("log-probability a point, exact with known hyperparameters", knowing)
    report.add("log-probability a point, exact Bayesian", torch.stack(bayes).mean())
    report.add("log-probability a point, ACE", ours)
    report.add("log-probability a point, ACE given the hyperparameters", torch.stack(told).mean())
    report.add("gap to the exact process with known hyperparameters", knowing - ours, at_most=0.15)
    guesses = {
        "ACE": belief.sample(1000)[..., 0].mode(0).values,
        "exact Bayesian": torch.stack(kernels),
    }
    for method, guess in guesses.items():
        report.add(f"kernel accuracy, {method}", (guess == latents["kernel"]).double().mean())


if __name__ == "__main__":
    run("gaussian_process", {"process": measure})
