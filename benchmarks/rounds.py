"""`infer` on published models and on the SBI benchmark, beside sbi's sequential NPE.

A part is a case, a budget and a seed or observation, such as `drug/2000/0`. `totals` sums them up.
"""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sbi.utils import BoxUniform
from sbi.utils.metrics import c2st
from torch import Tensor

from ace_sbi import ACE, ACEPosterior, infer

from . import published
from .comparison.tasks import task_named
from .report import FIGURES, RESULTS, Report, run, timed
from .sbibm import best_published
from .sequential_npe import sequential_npe

SET_ASIDE, LONG = ("drug", "mixture"), ("garch", "arma", "mixture")
TARGETS = {10_000: (0.3, 1.25), 2000: (0.6, 1.5)}
WITH_PEER = "outbreak", "lynx_hare", "drug"
TASKS, BUDGETS = ("lotka_volterra", "sir", "slcp", "two_moons", "bernoulli_glm"), (1000, 10_000)
DRAWS = 5000


def inferred(
    report: Report, simulator: Any, *arguments: Any, most: float | None = None, **options: Any
) -> ACEPosterior:
    """Call `infer`, and record its warnings and its processor time apart from the simulator."""
    spent = []

    def clocked(theta: Tensor) -> Tensor:
        start, x = time.process_time(), simulator(theta)
        spent.append(time.process_time() - start)
        return x

    with warnings.catch_warnings(record=True, action="always") as caught:
        start = time.process_time()
        posterior = infer(clocked, *arguments, show_progress_bars=False, **options)
    report.add("seconds", time.process_time() - start - sum(spent), at_most=most)
    report.add("warnings", len(caught))
    print(posterior.report)
    return posterior


def add_scores(report: Report, case: published.Case, draws: Tensor, limits: Any) -> None:
    """Record the error and the spread."""
    for what, score, most in zip(("error", "spread"), case.score(draws), limits, strict=True):
        report.add(what, score, at_most=most)


def published_case(name: str, budget: int, seed: int, report: Report) -> None:
    """Against MCMC's draws."""
    case, most = published.case_named(name), 240 if name in LONG else 120
    arguments = case.simulator, case.prior, case.observation, budget
    posterior = inferred(report, *arguments, most=most, seed=seed, exchangeable=case.exchangeable)
    add_scores(report, case, draws := posterior.sample((DRAWS,), seed=0), TARGETS[budget])
    if (name, budget, seed) == ("lynx_hare", 10_000, 0):
        plot_beside_stan(case, draws).savefig(FIGURES / "lynx_hare.png", dpi=130)


def plot_beside_stan(case: published.Case, draws: Tensor) -> Figure:
    """Draw each parameter's histogram over that of the reference."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    columns = figure.subplots(2, 4).flat, case.prior, draws.T.numpy(), case.reference.T.numpy()
    for ax, name, ours, exact in zip(*columns, strict=True):
        bins = np.linspace(*np.quantile(exact, [0.0003, 0.999]), 30)
        ax.hist(exact, bins, density=True, color="0.8", label="Stan, from the exact likelihood")
        label = "ace-sbi, from 10,000 simulations"
        ax.hist(ours, bins, density=True, histtype="step", linewidth=1.5, label=label)
        ax.set(xlabel=name, yticks=[])
        ax.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def by_hand(name: str, report: Report) -> None:
    """Five equal rounds, each with the last posterior as its proposal."""
    case = published.case_named(name)
    inference = ACE(case.prior, seed=0, show_progress_bars=False)
    theta, proposal = case.simulate(2000, 0)[0], None
    for _ in range(5):
        inference.append_simulations(theta, case.simulator(theta), proposal).train()
        proposal = inference.build_posterior().set_default_x(case.observation)
        theta = proposal.sample((2000,))
    add_scores(report, case, proposal.sample((DRAWS,), seed=0), TARGETS[10_000])


def peer(name: str, report: Report) -> None:
    """sbi's sequential NPE. Its version is stored with the rows."""
    case = published.case_named(name)
    draws, seconds = timed(lambda: sequential_npe(case, 10_000, 4000))
    add_scores(report, case, draws, (None, None))
    report.add("seconds", seconds)


def benchmark_task(name: str, budget: int, number: int, report: Report) -> None:
    """Against the reference draws, with the classifier of the published figure."""
    task = task_named(f"sbibm/{name}")
    x, reference = (task.published[key][number] for key in ("observation", "reference_samples"))
    draws = inferred(report, task.simulator, task.prior, x, budget, seed=0).sample((DRAWS,), seed=0)
    classifier = best_published("any").classifier[name, budget]
    report.add("C2ST", c2st(reference[:DRAWS], draws, classifier=classifier))
    if name in ("slcp", "two_moons"):
        ours, exact = (_modes(name, theta).bincount(minlength=4) for theta in (draws, reference))
        shares = ours / len(draws) / (exact / len(reference))
        report.add("least share of a mode over its exact one", shares[exact > 0].min(), 0.25)


def _modes(name: str, theta: Tensor) -> Tensor:
    if name == "two_moons":
        return (theta.sum(1) > 0).long()
    return (theta[:, 2] > 0) + 2 * (theta[:, 3] > 0)


def coverage(report: Report) -> None:
    """A damped oscillation at 12 times, with noise of 0.02, for 20 observations."""
    prior = BoxUniform(torch.tensor([0.5, 0.0, 1.0]), torch.tensor([5.0, 1.0, 4.0]))
    times = torch.linspace(0.25, 3, 12)

    def simulator(theta: Tensor) -> Tensor:
        size, decay, frequency = theta.T[..., None]
        curve = size * (-decay * times).exp() * (frequency * times).cos()
        return curve + 0.02 * torch.randn_like(curve)

    truth, covered, warned = prior.sample((20,)), [], 0
    for seed, (theta, x) in enumerate(zip(truth, simulator(truth), strict=True)):
        posterior = infer(simulator, prior, x, 1000, seed=seed, show_progress_bars=False)
        low, high = posterior.sample((1000,)).quantile(torch.tensor([0.05, 0.95]), 0)
        covered.append((low <= theta) & (theta <= high))
        warned += bool(posterior.report.problems)
    report.add("coverage of 90% intervals", torch.stack(covered).float().mean(), at_least=0.8)
    report.add("runs with a warning", warned)


def totals(report: Report) -> None:
    """Compare the stored rows with the peer's, and with the best published figures."""
    stored = pd.read_csv(RESULTS / "rounds.csv").set_index(["part", "figure"]).value

    def get(part: str, figure: str) -> float:
        return stored.get((part, figure), math.nan)

    error, spread = TARGETS[2000]
    parts = (f"{name}/2000/0" for name in published.NAMES)
    met = sum(get(part, "error") <= error and get(part, "spread") <= spread for part in parts)
    report.add("cases within their targets at 2,000", met, at_least=5)
    for name in WITH_PEER:
        ours = stored.filter(like=f"{name}/10000/").xs("error", level="figure").mean()
        report.add(f"{name}: error over SNPE's", ours / get(f"SNPE/{name}", "error"), at_most=0.5)
    for budget in BUDGETS:
        ours = sum(get(f"{t}/{budget}/{i}", "C2ST") - 0.5 for t in TASKS for i in range(2)) / 2
        best = sum(best_published("any").c2st[task, budget] - 0.5 for task in TASKS)
        report.add(f"{budget}: C2ST above 0.5, summed", ours, at_most=best / 2)


if __name__ == "__main__":
    cases = [(published_case, name, budget, 0) for budget in TARGETS for name in published.NAMES]
    cases += [(published_case, name, 10_000, seed) for name in SET_ASIDE for seed in (1, 2)]
    cases += [(benchmark_task, t, budget, i) for budget in BUDGETS for t in TASKS for i in (0, 1)]
    parts: dict[str, Callable[[Report], None]]
    parts = {"/".join(map(str, case[1:])): partial(*case) for case in cases}
    parts |= {"coverage": coverage, "by_hand": partial(by_hand, "lynx_hare")}
    parts |= {f"SNPE/{name}": partial(peer, name) for name in WITH_PEER}
    run("rounds", parts | {"totals": totals})
