"""Hierarchies from a posterior of single groups, against Stan, MCMC and exact answers."""

import ctypes
import os
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import arviz
import torch
from safetensors.torch import load_file, save_file
from scipy import stats
from torch import Tensor
from torch.distributions import HalfNormal, Normal

from ace_sbi import ACEPosterior
from ace_sbi.simulators import DriftDiffusion, eight_schools

from .methods import MODELS, ace
from .problems import BUDGET
from .published import case_named
from .report import Report, run, timed

DRAWS = 1000
MODEL = DriftDiffusion(conditions=True)
NAMES, SUBJECTS, STUDIES = MODEL.parameter_names, 20, 3
# In the order of the names: drift, boundary, bias, delay and drift_change.
MEANS, DEVIATIONS = torch.tensor(
    [[0.8, 1.4, 0.5, 0.32, 0.6], [0.5, 0.25, 0.05, 0.06, 0.3]]
).double()
LOW, HIGH = MODEL.prior.base_dist.low.double(), MODEL.prior.base_dist.high.double()
MEAN_PRIOR = Normal((LOW + HIGH) / 2, (HIGH - LOW) / 4)
DEVIATION_PRIOR = HalfNormal((HIGH - LOW) / 5, validate_args=False)


def normal_effects(mu: Tensor, tau: Tensor) -> dict[str, Normal]:
    """The population of the eight schools, and of the conjugate model."""
    return {"effect": Normal(mu, tau)}


def fit(
    report: Report, what: str, make: Callable[[], Any], count: int = DRAWS, most: Any = None
) -> dict[str, Tensor]:
    """Make a hierarchy and draw from it. Record the time, and the number of warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        start = time.process_time()
        draws, seconds = timed(lambda: make().sample((count,), seed=0))
    report.add(f"{what}: seconds", seconds, at_most=most)
    report.add(f"{what}: seconds of processor time", time.process_time() - start)
    report.add(f"{what}: warnings", len(caught))
    return draws


def compare(draws: Tensor, exact: Tensor) -> tuple[Tensor, Tensor]:
    """Return the worst error of a mean in exact deviations, and the worst ratio of deviations."""
    error = (draws.mean(0) - exact.mean(0)) / exact.std(0)
    return error.abs().max(), (draws.std(0) / exact.std(0)).log().abs().max().exp()


def schools(report: Report) -> None:
    """The eight schools, from simulations of one school with a known standard error."""
    prior, table = {"effect": Normal(0.0, 25.0)}, eight_schools()
    theta, errors = prior["effect"].sample((BUDGET, 1)), 8 + 12 * torch.rand(BUDGET, 1)
    posterior = ace(
        "schools", prior, theta, theta + errors * torch.randn(BUDGET, 1), locations=errors
    )
    hyperprior = {"mu": stats.norm(0, 5), "tau": stats.halfcauchy(0, 5)}
    arguments = table["effect"], hyperprior, normal_effects
    make = partial(posterior.hierarchical, *arguments, locations=table["standard_error"])
    draws = fit(report, "4,000 draws", make, 4000)
    columns = torch.column_stack([draws["effect"], draws["mu"], draws["tau"]])
    error, spread = case_named("eight_schools").score(columns)
    report.add("error", error, at_most=0.15)
    report.add("spread", spread, at_most=1.15)


@cache
def conjugate_posterior() -> ACEPosterior:
    """Train on groups of five draws from N(effect, 1)."""
    torch.manual_seed(0)
    prior = {"effect": Normal(0.0, 2.0)}
    theta = prior["effect"].sample((BUDGET, 1))
    return ace("conjugate", prior, theta, theta + torch.randn(BUDGET, 5), exchangeable=True)


def conjugate_case(groups: int, deviation: float) -> tuple[Callable[[], Any], Tensor]:
    """Return what makes the hierarchy, and exact draws (n, 2) of mu and tau from a fine grid."""
    posterior = conjugate_posterior()
    torch.manual_seed(1)
    x = 1 + deviation * torch.randn(groups, 1) + torch.randn(groups, 5)
    means = x.double().mean(1)
    axes = torch.linspace(0.6, 1.4, 800), torch.linspace(0.0005, 0.9995, 1000)
    mu, tau = (grid := torch.cartesian_prod(*axes).double()).T
    variance, squares = tau**2 + 1 / 5, means.var(correction=0) + (means.mean() - mu) ** 2
    log_prob = -(mu**2) / 8 - tau**2 / 2 - groups / 2 * (variance.log() + squares / variance)
    hyperprior = {"mu": stats.norm(0, 2), "tau": stats.halfnorm(0, 1)}
    exact = grid[torch.multinomial(log_prob.softmax(0), 50_000, replacement=True)]
    return partial(posterior.hierarchical, x, hyperprior, normal_effects), exact


def conjugate(report: Report) -> None:
    """1,000 groups, whose population is as wide as one group's posterior, or far narrower."""
    for deviation in (0.5, 0.01):
        make, exact = conjugate_case(1000, deviation)
        draws = fit(report, what := f"1,000 groups, tau = {deviation}", make, most=60)
        error, spread = compare(torch.column_stack([draws["mu"], draws["tau"]]), exact)
        report.add(f"{what}: error", error, at_most=1)
        report.add(f"{what}: spread", spread)


def scaling(report: Report) -> None:
    """Time and memory as the groups of the conjugate model grow in number."""
    for groups in (250, 1000, 4000):
        make, _ = conjugate_case(groups, 0.5)
        before = _reset_peak_memory()
        fit(report, f"{groups:,} groups", make)
        report.add(f"{groups:,} groups: peak memory, MB", _memory("VmHWM") - before)


def _reset_peak_memory() -> float:
    """Return the megabytes in use, and start the count of their peak anew. This needs Linux."""
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _memory("VmRSS")


def _memory(key: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0]) / 1024


def conditions(count: int) -> Tensor:
    """Return designs (count, 300) of 100 to 300 trials in two conditions, padded with NaN."""
    trials = torch.arange(300)
    return (trials % 2).float().where(trials < torch.randint(100, 301, (count, 1)), torch.nan)


def study(seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Simulate the subjects of a study. Return their parameters, data and conditions."""
    torch.manual_seed(seed)
    theta = (MEANS + DEVIATIONS * torch.randn(SUBJECTS, len(NAMES))).clamp(LOW + 1e-3, HIGH - 1e-3)
    design = conditions(SUBJECTS)
    return theta, MODEL(theta, design, seed=seed), design


def subjects_hierarchy(posterior: ACEPosterior, x: Tensor, design: Tensor) -> Any:
    """Give each of the five parameters a normal population."""
    return posterior.hierarchical(
        x,
        hyperprior={"mu": MEAN_PRIOR, "tau": DEVIATION_PRIOR},
        population=lambda mu, tau: {
            n: Normal(mu[..., i], tau[..., i]) for i, n in enumerate(NAMES)
        },
        locations=design,
    )


def mcmc(theta: Tensor, x: Tensor, design: Tensor, chains: int = 8, sweeps: int = 4000) -> Tensor:
    """Return draws (n, chains, 10) of the hyperparameters, by Metropolis within Gibbs.

    It shares no code with `hierarchical`. The subjects start at their true parameters, and their
    random walks take their shape from the first fifth of the sweeps, which is dropped.
    """
    seen = ~design.isnan()
    subjects = [(trials[rows], c[rows]) for trials, c, rows in zip(x, design, seen, strict=True)]

    def log_likelihood(theta: Tensor) -> Tensor:
        pairs = zip(subjects, theta.clamp(LOW, HIGH).unbind(1), strict=True)
        scores = torch.stack([MODEL.log_likelihood(x, rows, c) for (x, c), rows in pairs], 1)
        return scores.where(((theta > LOW) & (theta < HIGH)).all(2), -torch.inf)

    def log_population(theta: Tensor, mu: Tensor, tau: Tensor) -> Tensor:
        law = Normal(mu[:, None], tau[:, None], validate_args=False)
        return law.log_prob(theta) - (law.cdf(HIGH) - law.cdf(LOW)).log()

    def log_common(mu: Tensor, tau: Tensor) -> Tensor:
        log_prior = MEAN_PRIOR.log_prob(mu) + DEVIATION_PRIOR.log_prob(tau) + tau.log()
        return log_prior + log_population(theta, mu, tau).sum(1)

    def accepted(gain: Tensor) -> Tensor:
        return torch.rand_like(gain).log() < gain

    theta, mu, tau = theta.repeat(chains, 1, 1), *(v.repeat(chains, 1) for v in (MEANS, DEVIATIONS))
    root, scores, visited, draws = (DEVIATIONS / 10).diag(), log_likelihood(theta), [], []
    for sweep in range(sweeps):
        new = theta + (root @ torch.randn_like(theta)[..., None])[..., 0]
        new_scores = log_likelihood(new)
        gain = (log_population(new, mu, tau) - log_population(theta, mu, tau)).sum(2)
        keep = accepted(gain + new_scores - scores)
        theta, scores = new.where(keep[..., None], theta), new_scores.where(keep, scores)
        for _ in range(2):
            step = 1.7 * torch.randn(2, *mu.shape) / SUBJECTS**0.5
            pair = mu + step[0] * theta.std(1), tau * (step[1] / 2**0.5).exp()
            keep = accepted(log_common(*pair) - log_common(mu, tau))
            mu, tau = pair[0].where(keep, mu), pair[1].where(keep, tau)
        if sweep >= sweeps // 5:
            draws.append(torch.cat([mu, tau], 1))
            continue
        visited.append(theta)
        if sweep % 100 == 99:
            points = torch.cat(visited[sweep // 2 :]).unbind(1)
            root = torch.linalg.cholesky(torch.stack([p.T.cov() for p in points]))
    return torch.stack(draws)


def reference(seed: int) -> Tensor:
    """Return MCMC's draws for a study. With ACE_SBI_REUSE set, an earlier run's will do."""
    path = MODELS / f"study_{seed}.safetensors"
    if not (os.environ.get("ACE_SBI_REUSE") and path.exists()):
        save_file({"draws": mcmc(*study(seed))}, path)
    return load_file(path)["draws"]


def drift_diffusion(report: Report) -> None:
    """Studies of 20 subjects, from 10,000 simulations of single subjects."""
    theta, design = MODEL.prior.sample((BUDGET,)), conditions(BUDGET)
    options = {"locations": design, "exchangeable": True, "parameter_names": NAMES}
    posterior = ace("drift_diffusion", MODEL.prior, theta, MODEL(theta, design, seed=0), **options)
    for seed in range(1, STUDIES + 1):
        exact, (_, x, design) = reference(seed), study(seed)
        effective = arviz.ess(arviz.convert_to_dataset(exact.transpose(0, 1).numpy()))
        report.add(f"study {seed}: least effective size of MCMC", effective["x"].min())
        kinds = {f"study {seed}": posterior}
        if seed == 1:
            kinds["study 1, with_likelihood"] = posterior.with_likelihood(MODEL.log_likelihood)
        for what, each in kinds.items():
            draws = fit(report, what, partial(subjects_hierarchy, each, x, design), most=30)
            error, spread = compare(torch.cat([draws["mu"], draws["tau"]], 1), exact.flatten(0, 1))
            report.add(f"{what}: error", error, at_most=0.5)
            report.add(f"{what}: spread", spread, at_most=1.3)


if __name__ == "__main__":
    run("groups", {part.__name__: part for part in (schools, conjugate, scaling, drift_diffusion)})
