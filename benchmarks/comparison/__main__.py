"""Make every run that the stored table lacks, so that a stopped benchmark goes on where it was."""

import argparse
import warnings
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from ..methods import keep
from ..problems import SIMULATORS
from ..report import RESULTS, Report, timed
from . import store, tables
from .methods import METHODS
from .metrics import exact_scores, scores
from .store import Run
from .tasks import NAMES, PAPER, task_named

PICTURED_TASK, PICTURED_DRAWS, PICTURED_METHODS = "sir", 1000, ("ACE", "NSF", "Simformer")


def planned_runs() -> Iterator[Run]:
    """Yield the whole benchmark."""
    for seed in range(3):
        for name in NAMES if seed == 0 else PAPER:
            task, methods = task_named(name), ["ACE", "NSF", "NSF+embedding", "MAF"]
            methods += ["ACE+trials"] * (task.structure == "trials")
            methods += ["NRE", "Simformer"] * (name in PAPER and seed == 0)
            for count in [10_000] if name in PAPER else [10_000, 1000]:
                yield from (Run(name, count, method, seed) for method in methods)
            if task.exact and seed == 0:
                yield Run(name, 0, "exact", seed)


def make(run: Run, device: str) -> None:
    """Train and score, unless the installed release has done so."""
    task = task_named(run.task)
    method = None if run.method == "exact" else METHODS[run.method](task, device)
    release = store.version_of(method.package if method else "torch")
    if store.holds(run, release):
        return
    if method is None:
        figures = list(exact_scores(task))
        if run.task == PICTURED_TASK:
            exact = SIMULATORS[run.task].exact_posterior(task.published["x"][0])
            _keep_draws("exact", exact.sample(PICTURED_DRAWS, seed=0))
    else:
        theta, x = task.training(run.simulations)
        torch.manual_seed(run.seed)
        _, seconds = timed(lambda: method.train(theta, x))
        figures = list(scores(task, method))
        if run.method == "Simformer":  # Its budget. `benchmarks.speed` times the others.
            epochs = method.inference.summary["epochs_trained"][-1]
            figures += [("training seconds", 1, seconds), ("epochs", 1, epochs)]
        if run.task in PAPER and (run.method, run.seed) == ("ACE", 0):
            keep(f"paper_{run.task}", method.posterior)
        if run.task == PICTURED_TASK and run.method in PICTURED_METHODS and run.seed == 0:
            _keep_draws(run.method, method.sample(PICTURED_DRAWS, task.published["x"][:1])[:, 0])
    rows = store.replace(run, release, device if method else "cpu", figures)
    print(*run, *(f"| {row.metric} {row.value:g}" for row in rows.itertuples()), flush=True)


def _keep_draws(name: str, draws: Tensor) -> None:
    table = pd.DataFrame(draws.numpy(), columns=["beta", "gamma"])
    table.to_csv(RESULTS / f"draws_{name.lower()}.csv", index=False, float_format="%.5g")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparison", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, "exact"])
    parser.add_argument("--device", default="cpu")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore")  # sbi warns of each slow draw.
    for run in planned_runs():
        if run.task in chosen.tasks and run.method in (chosen.methods or [run.method]):
            make(run, chosen.device)
    if not chosen.methods and chosen.tasks == NAMES:
        tables.targets(Report("targets"))
