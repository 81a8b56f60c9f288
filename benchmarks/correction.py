"""The corrected posterior beside the one-pass answer: accuracy, coverage, speed and hard cases."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform
from scipy import stats
from torch import Tensor
from torch.distributions import Bernoulli, Gamma, Independent, Normal

from ace_sbi import ACE, ACEPosterior

from . import published
from .comparison.tasks import PAPER, Task, task_named
from .methods import ace, quietly, train_ace
from .problems import BUDGET
from .report import Report, median_times, run

MOST_GAP, MOST_GAP_WITH_HALF = {"oup": 0.025, "sir": 0.05}, {"sir": 0.12}
TURIN_BEFORE = 3.286  # Release 0.3.0, on the same simulations and cases.
MOST_ERROR_AND_SPREAD = {"outbreak": (0.3, 1.2), "lynx_hare": (0.6, 1.35)}


def both(posterior: ACEPosterior) -> dict[str, ACEPosterior]:
    """Return a posterior with and without its correction."""
    one_pass = ACE().build_posterior(posterior.posterior_estimator, corrected=False)
    return {"one pass": one_pass, "corrected": posterior}


def trained(report: Report, *arguments: Any, **options: Any) -> ACEPosterior:
    """Train with default settings, and record the time and the likelihood's strength."""
    posterior, seconds = train_ace(report.part, *arguments, **options)
    correction = posterior.posterior_estimator.correction
    report.add("training seconds", seconds)
    report.add("strength", correction.strengths[0] if correction else 0)
    return posterior


def coverage(report: Report, posterior: ACEPosterior, theta: Tensor, x: Tensor) -> None:
    """Record the worst error, over the parameters, of 50% and 90% intervals."""
    diagnosis = posterior.diagnose(theta, x, num_samples=200, seed=0)
    for level in (0.5, 0.9):
        error = 100 * (diagnosis.coverage(level) - level).abs().max()
        report.add(f"error in the coverage of {level:.0%} intervals, points", error, at_most=3)


def gaps(
    report: Report, task: Task, posterior: ACEPosterior, x: Tensor, what: str, most: Any
) -> None:
    """Record the gap to the exact log-probability of fresh parameters."""
    theta = task.fresh()[0]
    exact = task.exact(theta, x).mean()
    for name, each in both(posterior).items():
        gap = exact - each.log_prob_batched(theta, x).mean()
        report.add(f"{what}, {name}", gap, at_most=most if each is posterior else None)


def paper_task(name: str, report: Report) -> None:
    """OUP, SIR or Turin, on the paper's 10,000 simulations."""
    task = task_named(name)
    posterior, (theta, x) = trained(report, task.prior, *task.training(BUDGET)), task.fresh()
    if task.exact is None:
        for kind, each in both(posterior).items():
            least = TURIN_BEFORE if each is posterior else None
            report.add(f"log-probability, {kind}", each.log_prob_batched(theta, x).mean(), least)
    else:
        half = x.masked_fill(torch.rand(x.shape) < 0.5, torch.nan)
        gaps(report, task, posterior, x, "gap", MOST_GAP[name])
        gaps(report, task, posterior, half, "gap with half missing", MOST_GAP_WITH_HALF.get(name))
    coverage(report, posterior, *task.simulate(4000, 3))


def speed(report: Report) -> None:
    """Time draws beside NSF's. It rejects none, so its short training does not slow it."""
    for name in PAPER:
        task = task_named(name)
        simulations, x = task.training(BUDGET), task.fresh()[1]
        with quietly():
            npe = NPE(task.prior, "nsf", show_progress_bars=False)
            npe.append_simulations(*simulations).train(max_num_epochs=1)
        posteriors = both(ace(name, task.prior, *simulations)) | {"NSF": npe.build_posterior()}
        options = {"show_progress_bars": False, "reject_outside_prior": False}
        for call, inputs, most in (
            ("sample", x[:100], 0.5),
            ("sample_batched", x[:400].split(100), 0.2),
        ):
            calls = {
                k: partial(getattr(p, call), (1000,), **options) for k, p in posteriors.items()
            }
            with quietly():
                times = median_times(calls, inputs)
            for key, seconds in times.items():
                report.add(f"{name}: {call} milliseconds, {key}", 1000 * seconds)
            report.add(
                f"{name}: {call} over NSF's", times["corrected"] / times["NSF"], at_most=most
            )


def gaussian(report: Report) -> None:
    """Ten parameters from 1,000 simulations."""
    task = task_named("sbibm/gaussian_linear")
    posterior = trained(report, task.prior, *task.training(1000))
    gaps(report, task, posterior, task.fresh()[1], "gap", 0.15)


def ricker(report: Report) -> None:
    """Summary statistics of the chaotic Ricker map (Wood, 2010), whose law has no simple form."""
    prior = BoxUniform(torch.tensor([3.0, 0.05, 4.0]), torch.tensor([5.0, 0.6, 15.0]))

    def simulate(count: int) -> tuple[Tensor, Tensor]:
        theta = prior.sample((count,))
        (growth, noise, scale), logs = theta.double().T, [torch.zeros(count, dtype=torch.float64)]
        for _ in range(100):
            logs.append(growth + logs[-1] - logs[-1].exp() + noise * torch.randn(count))
        y = torch.poisson(scale[:, None] * torch.stack(logs[51:], 1).exp())
        centred, root = y - y.mean(1, True), y**0.3
        lagged = [(centred[:, lag:] * centred[:, : 50 - lag]).mean(1) for lag in range(6)]
        design = torch.stack([root[:, :-1], root[:, :-1].square()], -1)
        slopes = (design.pinverse() @ root[:, 1:, None])[..., 0]
        return theta, torch.stack([y.mean(1), (y == 0).sum(1), *lagged, *slopes.T], 1).float()

    coverage(report, trained(report, prior, *simulate(BUDGET)), *simulate(4000))


def published_case(name: str, report: Report) -> None:
    """One round of 10,000 simulations from the prior, against MCMC's draws."""
    case = published.case_named(name)
    posterior = trained(
        report, case.prior, *case.simulate(BUDGET, 0), exchangeable=case.exchangeable
    )
    for kind, each in both(posterior).items():
        scores = case.score(each.sample((4000,), case.observation, seed=0))
        most = MOST_ERROR_AND_SPREAD.get(name, (None, None)) if each is posterior else (None, None)
        for what, score, limit in zip(("error", "spread"), scores, most, strict=True):
            report.add(f"{what}, {kind}", score, at_most=limit)


def counts(report: Report) -> None:
    """Three Poisson counts, whose rate is log-uniform over seven decades."""
    prior = stats.loguniform(0.01, 1e5)
    rate = torch.from_numpy(prior.rvs((2000, 1), random_state=0))
    posterior = trained(report, prior, rate, torch.poisson(rate.expand(-1, 3)))
    exact = {(0, 0, 0): (0.109, 0.160), (2, 4, 3): (3, 1), (20050, 19900, 20110): (20020, 82)}
    for x, (mean, deviation) in exact.items():
        draws = posterior.sample((100_000,), x)
        report.add(f"{x}: error", (draws.mean() - mean).abs() / deviation, at_most=0.3)
        report.add(f"{x}: spread", draws.std() / deviation, 1 / 1.3, 1.3)


def many_modes(report: Report) -> None:
    """x = sin(16 π θ) + 0.1 ε, observed at 0, has 17 modes."""
    prior = BoxUniform(torch.zeros(1), torch.ones(1))
    theta = prior.sample((BUDGET,))
    x = (16 * math.pi * theta).sin() + 0.1 * torch.randn_like(theta)
    draws = trained(report, prior, theta, x).sample((10_000,), [0.0])[:, 0]
    astray = (16 * math.pi * draws).sin().abs() > 0.4
    shares = (16 * draws[~astray]).round().long().bincount(minlength=17) / len(draws)
    exact = torch.tensor([0.5, *[1] * 15, 0.5]) / 16
    report.add("share of draws over four deviations off", astray.float().mean(), at_most=0.03)
    report.add("least share of a mode over its exact one", (shares / exact).min(), 0.25)


def wave(report: Report) -> None:
    """A sine wave of unknown frequency and phase, in 1,000 noisy points."""
    prior = BoxUniform(torch.tensor([5.0, 0.0]), torch.tensor([50.0, math.tau]))
    theta, times = prior.sample((3000,)), torch.linspace(0, 1, 1000)
    x = (math.tau * theta[:, :1] * times + theta[:, 1:]).sin() + torch.randn(3000, 1000)
    diagnosis = trained(report, prior, theta, x).diagnose(num_samples=100, seed=0)
    excess = diagnosis.spread[:, 0].median() / (math.sqrt(24 / 1000) / math.tau)
    report.add("deviation of the frequency over the Cramér-Rao bound", excess)
    report.add(
        "is within three times, or said to be too wide",
        excess < 3 or "wider" in diagnosis.findings[0],
        1,
    )


def uninformative_design(report: Report) -> None:
    """Binary trials that are all at a covariate of 0 say nothing of its slope."""
    prior = Independent(Normal(torch.zeros(2), 1.0), 1)
    theta, levels = prior.sample((2000,)), torch.randint(-2, 3, (2000, 30)) / 2
    x = Bernoulli(logits=theta[:, :1] + 2 * theta[:, 1:] * levels).sample()
    posterior = trained(report, prior, theta, x, locations=levels)
    draws = posterior.sample((4000,), torch.arange(30) % 3 > 0, locations=torch.zeros(30))
    report.add("deviation of the slope", draws[:, 1].std(), 1 / 1.3, 1.3)


def hard_edge(report: Report) -> None:
    """No trial of delay + scale × Gamma(3) can lie below the delay."""
    prior = BoxUniform(torch.tensor([0.1, 0.1]), torch.tensor([0.9, 0.6]))

    def simulate(theta: Tensor) -> Tensor:
        return theta[:, :1] + theta[:, 1:] * Gamma(3.0, 1.0).sample((len(theta), 100))

    theta, observed = prior.sample((2000,)), simulate(torch.tensor([[0.5, 0.3]]))[0]
    observed[observed.argmin()] = 0.4
    draws = trained(report, prior, theta, simulate(theta), exchangeable=True).sample(4000, observed)
    report.add("share of impossible delays", (draws[:, 0] > 0.4).float().mean(), at_most=0.05)


def noise_columns(report: Report) -> None:
    """Three informative columns among thirty of Cauchy noise."""
    prior = Independent(Normal(torch.zeros(3), 1.0), 1)
    theta = prior.sample((2500,))
    x = torch.cat([theta + 0.3 * torch.randn(2500, 3), torch.empty(2500, 30).cauchy_()], 1)
    exact = Normal(x[2000:, :3] / 1.09, (0.09 / 1.09) ** 0.5).log_prob(theta[2000:]).sum(1)
    scores = trained(report, prior, theta[:2000], x[:2000]).log_prob_batched(theta[2000:], x[2000:])
    report.add("gap", (exact - scores).mean(), at_most=0.1)


if __name__ == "__main__":
    parts: dict[str, Callable[[Report], None]] = {name: partial(paper_task, name) for name in PAPER}
    parts |= {name: partial(published_case, name) for name in published.NAMES}
    hard = counts, many_modes, wave, uninformative_design, hard_edge, noise_columns
    run("correction", parts | {part.__name__: part for part in (speed, gaussian, ricker, *hard)})
