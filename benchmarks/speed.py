"""Training and sampling times of ACE and its peers, side by side in one run."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ace_sbi.network import Network
from ace_sbi.training.learner import Learner

from .comparison.methods import METHODS, Ace, Diffusion
from .comparison.tasks import PAPER, task_named
from .problems import BUDGET
from .report import Report, median_times, run, timed

DEFAULT_STEPS, TIMED_STEPS = 500, 10


def on_cpu(name: str, report: Report) -> None:
    """Train with default settings on the same simulations, and then draw."""
    task = task_named(name)
    methods, seconds = {key: METHODS[key](task, "cpu") for key in ("NSF", "MAF", "ACE")}, {}
    simulations, fresh = task.training(BUDGET), task.fresh()
    for key, method in methods.items():
        torch.manual_seed(0)
        with best_so_far() as stages:
            seconds[key] = timed(partial(method.train, *simulations))[1]
        report.add(f"training seconds, {key}", seconds[key])
    share = seconds["ACE"] / seconds["NSF"]
    report.add("training over NSF's", share, at_most=None if name == "turin" else 0.5)

    posteriors = {key: method.posterior for key, method in methods.items()}
    sampling(posteriors, fresh[1], report, simformer=_simformer_seconds(task, fresh[1][0]))
    goal = methods["NSF"].log_prob(*fresh).mean()
    passing = _seconds_to_pass(goal, methods["ACE"], stages, fresh)
    report.add("seconds to pass NSF's final log-probability", passing)
    report.add("the same over NSF's training", passing / seconds["NSF"], at_most=0.25)


def on_gpu(report: Report) -> None:
    """Train and draw on a GPU. The first training also pays for starting CUDA's libraries."""
    if not torch.cuda.is_available():
        print("Skipped, since there is no CUDA device.")
        return
    report.device = "cuda"
    for name in PAPER:
        task = task_named(name)
        method, x = Ace(task, "cuda"), task.fresh()[1].cuda()
        seconds = timed(partial(method.train, *task.training(BUDGET)))[1]
        report.add(f"{name}: training seconds", seconds, at_most=15)
        draw = {"ACE": partial(method.posterior.sample_batched, 1000)}
        seconds = median_times(draw, x.split(100))["ACE"]
        report.add(f"{name}: 100 x 1,000 draws, milliseconds", 1000 * seconds, at_most=10)


def sampling(posteriors: dict[str, Any], x: Tensor, report: Report, simformer: float) -> None:
    """Time 1,000 draws, on observations that are new at each call."""
    for call, inputs, others, targets in (
        ("sample", x[:200], {"Simformer": simformer}, {"MAF": 3, "NSF": 8, "Simformer": 1000}),
        ("sample_batched", x[:400].split(100), {}, {"NSF": 20}),
    ):
        calls = {
            key: partial(getattr(posterior, call), (1000,), show_progress_bars=False)
            for key, posterior in posteriors.items()
        }
        times = median_times(calls, inputs) | others
        for key, seconds in times.items():
            report.add(f"{call} milliseconds, {key}", 1000 * seconds)
        for key, target in targets.items():
            report.add(f"{call}, times faster than {key}", times[key] / times["ACE"], target)


@contextmanager
def best_so_far() -> Iterator[list[tuple[float, dict[str, Tensor]]]]:
    """Collect each network that ACE's training holds as its best, with the seconds until then."""
    stages, keep, start = [], Learner.keep_as_best, time.perf_counter()

    def note(learner: Learner) -> None:
        keep(learner)
        if isinstance(learner.best, Network):  # And not the likelihood.
            stages.append((time.perf_counter() - start, copy.deepcopy(learner.best.state_dict())))

    with patch.object(Learner, "keep_as_best", note):
        yield stages


def _seconds_to_pass(goal: Tensor, ace: Ace, stages: list, fresh: tuple[Tensor, Tensor]) -> float:
    ace.posterior = ace.inference.build_posterior(corrected=False)  # The likelihood comes last.
    for seconds, weights in stages:
        ace.posterior.posterior_estimator.net.load_state_dict(weights)
        if ace.log_prob(*fresh).mean() > goal:
            return seconds
    return torch.inf


def _simformer_seconds(task: Any, x: Tensor) -> float:
    """Scale up a few of its equal steps. Nothing is rejected, so its weights do not matter."""
    method = Diffusion(task, "cpu")
    method.train(*task.training(100), seconds=0)
    options = {"steps": TIMED_STEPS, "reject_outside_prior": False, "show_progress_bars": False}
    seconds = timed(partial(method.posterior.sample, (1000,), x, **options))[1]
    return seconds * DEFAULT_STEPS / TIMED_STEPS


if __name__ == "__main__":
    run("speed", {name: partial(on_cpu, name) for name in PAPER} | {"gpu": on_gpu})
