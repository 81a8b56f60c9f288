"""The slow hard inputs, the power of `check` and of warnings, and shared cores."""

import os
import resource
import statistics
import subprocess
import sys
import time
import warnings
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ace_sbi import ACEPosterior
from ace_sbi.inference.unfamiliar import check_observations

from .methods import ace, train_ace
from .problems import BUDGET, SIMULATORS, box, pairs
from .report import Report, run


def peak_gigabytes() -> float:
    """Return this process's largest memory so far (on Linux, which counts in kilobytes)."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def many_draws(report: Report) -> None:
    """Draw a million values, and draw for 10,000 observations."""
    theta = box(2).sample((2000,))
    posterior = ace("box", box(2), theta, theta + 0.1 * torch.randn_like(theta))
    before = peak_gigabytes()
    draws = (
        posterior.sample(1_000_000, [0.3, -0.5]),
        posterior.sample_batched(1000, box(2).sample((10_000,))),
    )
    excess = peak_gigabytes() - before - sum(part.nbytes for part in draws) / 1e9
    report.add("growth of peak memory beyond the draws, in gigabytes", max(0, excess), at_most=1)


def long_series(report: Report) -> None:
    """Infer a level and a noise from 5,000 points."""

    def simulate(theta: Tensor) -> Tensor:
        return theta[:, :1] + (1.5 + theta[:, 1:]) * torch.randn(len(theta), 5000)

    theta, truth = box(2).sample((2000,)), torch.tensor([[0.3, -0.5]])
    posterior, seconds = train_ace("long", box(2), theta, simulate(theta))
    report.add("training seconds", seconds, at_most=600)
    report.add("peak gigabytes", peak_gigabytes(), at_most=4)
    x = simulate(truth.expand(10, -1))
    draws, exact = posterior.sample_batched(2000, x), torch.tensor([5000.0, 10_000.0]) ** -0.5
    report.add("worst spread over the exact one", (draws.std(0) / exact).max(), at_most=2)
    errors = (draws.mean(0) - torch.stack([x.mean(1), x.std(1) - 1.5], 1)) / exact
    report.add("mean error of a mean, in exact deviations", errors.abs().mean())


def many_parameters(report: Report) -> None:
    """Infer 30 parameters, each observed with a noise of 0.1."""
    theta, x = box(30).sample((20_000,)), torch.tensor([0.3, -0.5]).repeat(15)
    posterior, seconds = train_ace("thirty", box(30), theta, theta + 0.1 * torch.randn_like(theta))
    draws = posterior.sample(4000, x)
    report.add("training seconds", seconds)
    report.add("worst error of a mean", (draws.mean(0) - x).abs().max(), at_most=0.05)
    report.add("largest spread (exact: 0.1)", draws.std(0).max())


def check(report: Report) -> None:
    """Count how often `check` flags ordinary and spoiled OUP series at the 5% level."""
    simulator, noise = SIMULATORS["oup"], 0.5 * 0.2**0.5
    posterior = ace("oup", simulator.prior, *pairs(simulator, BUDGET, seed=1))
    theta, x = pairs(simulator, 2000, seed=2)
    moved, loud = x[:500].clone(), x[:500].clone()
    moved[torch.arange(500), torch.randint(1, 25, (500,))] += 10 * noise * torch.randn(500).sign()
    rate, level = theta[:500, 0], theta[:500, 1].exp()
    for t in range(24):
        loud[:, t + 1] = (
            loud[:, t] + 0.2 * rate * (level - loud[:, t]) + 3 * noise * torch.randn(500)
        )

    def flagged(series: Tensor) -> float:
        return sum(posterior.check(row).p_value <= 0.05 for row in series) / len(series)

    report.add("share flagged, ordinary", flagged(x), at_least=0.03, at_most=0.07)
    report.add("share flagged, one point moved by ten deviations", flagged(moved), at_least=0.9)
    report.add("share flagged, three times the noise", flagged(loud), at_least=0.9)


def alarms(report: Report) -> None:
    """Count the warnings of `sample` on ordinary and spoiled observations, and time its checks."""
    for name, simulator in ("oup", SIMULATORS["oup"]), ("sir", SIMULATORS["sir"]):
        posterior = ace(name, simulator.prior, *pairs(simulator, BUDGET, seed=1))
        x = pairs(simulator, 2000, seed=2)[1]
        gaps = torch.rand(x.shape) < 0.3
        unrelated = torch.stack([column[torch.randperm(len(x))] for column in x.T], 1)
        for case, rows in ("whole", x), ("with gaps", x.masked_fill(gaps, torch.nan)):
            report.add(
                f"{name}: alarms in 2,000 ordinary, {case}", _alarms(posterior, rows), at_most=10
            )
            share = _share_of_checks(posterior, rows[:200])
            report.add(
                f"{name}: time that all checks add to 1,000 draws, {case}", share, at_most=0.2
            )
        spoiled = {"times 1,000": 1000 * x, "over 1,000": x / 1000, "negated": -x}
        for case, rows in (spoiled | {"entries of different runs": unrelated}).items():
            rows = rows[rows.any(1)][:200]  # A row of zeros has no units and no sign.
            report.add(f"{name}: share with an alarm, {case}", _alarms(posterior, rows) / len(rows))


def _alarms(posterior: ACEPosterior, x: Tensor) -> int:
    """Count the observations on which `sample` gives any warning, or refuses."""
    count = 0
    with warnings.catch_warnings(action="error", category=UserWarning):
        for row in x:
            try:
                posterior.sample(1, row)
            except (UserWarning, ValueError):
                count += 1
    return count


def _share_of_checks(posterior: ACEPosterior, x: Tensor) -> float:
    """Return the median processor time of the checks, over that of the rest of `sample`."""
    inside, rest = [], []

    def timed_checks(*arguments: Any) -> None:
        start = time.process_time()
        check_observations(*arguments)
        inside.append(time.process_time() - start)

    with mock.patch("ace_sbi.inference.estimator.check_observations", timed_checks):
        for row in x:
            start = time.process_time()
            posterior.sample(1000, row)
            rest.append(time.process_time() - start - inside[-1])
    return statistics.median(inside) / statistics.median(rest)


TRAINING = """
import time
from ace_sbi import ACE
from benchmarks.problems import BUDGET, SIMULATORS, pairs

inference = ACE(SIMULATORS["oup"].prior, seed=0, show_progress_bars=False)
inference.append_simulations(*pairs(SIMULATORS["oup"], BUDGET, seed=1))
start = time.perf_counter()
inference.train()
print(time.perf_counter() - start)
"""


def two_at_once(report: Report) -> None:
    """Time a default training on OUP alone, and two in separate processes. Use two quiet cores."""
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}

    def slowest(count: int) -> float:
        command = sys.executable, "-c", TRAINING
        runs = [
            subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for _ in range(count)
        ]
        return max(float(process.communicate()[0]) for process in runs)

    report.add("seconds of one training alone", alone := slowest(1))
    report.add("two at once, over one alone", slowest(2) / alone, at_most=2.5)


if __name__ == "__main__":
    parts = many_draws, long_series, many_parameters, check, alarms, two_at_once
    run("reliability", {part.__name__: part for part in parts})
