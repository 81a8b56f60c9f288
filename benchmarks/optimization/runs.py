"""One search or study, and the files that keep the peers' results by version."""

import csv
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from time import process_time as clock

import numpy as np
import optuna
from optuna.samplers import BaseSampler

from .objectives import OBJECTIVES, Objective
from .peers import SAMPLERS, BoTorch, OptunaGP, RandomSearch, WarpedGP, cobyqa
from .tuning import MIXED, PROBLEMS, Problem

SEEDS, STEPS = range(10), 50
MARKS = range(0, STEPS + 1, 5)
STORE = Path(__file__).parents[1] / "results" / "optimization_peers.csv"
STUDIES = STORE.with_name("optimization_studies.csv")
PEERS = {
    "BoTorch LogEI": ("botorch", BoTorch),
    "Optuna GP": ("optuna", OptunaGP),
    "warped GP": ("optuna", WarpedGP),
    "COBYQA": ("scipy", cobyqa),
    "random": ("numpy", RandomSearch),
    "GP-TS": ("botorch", partial(BoTorch, acquisition="ts")),
    "GP-MES": ("botorch", partial(BoTorch, acquisition="mes")),
}


def search(method, objective: Objective, seed: int, prior: str = "none") -> np.ndarray:
    """Return the best value at each of `MARKS`. A strong prior is judged after 10 steps."""
    if method is cobyqa:
        return cobyqa(objective, objective.start(seed), STEPS, seed)[:: MARKS.step]
    options = {} if prior == "none" else {"center": objective.prior_center(prior, seed)}
    optimizer, start = method(objective.dimension, seed, **options), objective.start(seed)
    values = []
    for step in range(-len(start), 10 if prior == "strong" else STEPS):
        x = start[step] if step < 0 else optimizer.ask()
        values.append(objective(x))
        optimizer.tell(x, values[-1])
    return np.minimum.accumulate(values)[len(start) - 1 :: MARKS.step]


def peer_searches(peer: str, name: str, prior: str = "none") -> np.ndarray:
    """Return `search` for every seed."""
    package, method = PEERS[peer]
    key = {"method": peer, "version": version(package), "function": name, "prior": prior}
    return _stored(STORE, key, MARKS, SEEDS, partial(search, method, OBJECTIVES[name], prior=prior))


def study(sampler: Callable[..., BaseSampler], problem: Problem, seed: int) -> tuple[float, float]:
    """Return the best feasible value or inf, and the mean processor seconds of the last 10 steps.

    Those seconds include the objective's.
    """
    times: list[float] = []
    run = optuna.create_study(sampler=sampler(seed=seed))
    run.optimize(problem.objective, problem.trials, callbacks=[lambda *_: times.append(clock())])
    feasible = [t.value for t in run.trials if all(g <= 0 for g in t.constraints.values())]
    return min(feasible, default=np.inf), (times[-1] - times[-11]) / 10


def peer_studies(peer: str, name: str, seeds: Iterable[int] | None = None) -> np.ndarray:
    """Return `study` for every seed, or for five where the peer is slow."""
    slow = peer == "GPSampler" and name not in MIXED
    key = {"method": peer, "version": version("optuna"), "problem": name}
    run = partial(study, SAMPLERS[peer], PROBLEMS[name])
    return _stored(STUDIES, key, ["best", "seconds"], seeds or SEEDS[: 5 if slow else None], run)


def _stored(
    path: Path, key: dict[str, str], columns: Iterable, seeds: Iterable[int], run: Callable
) -> np.ndarray:
    """Return a row for each seed, and run only those that the file does not hold yet."""
    keys = {seed: (*key.values(), str(seed)) for seed in seeds}
    with path.open("a+", newline="", encoding="utf-8", buffering=1) as file:
        file.seek(0)
        rows = {tuple(row[: len(key) + 1]): row[len(key) + 1 :] for row in csv.reader(file)}
        writer = csv.writer(file, lineterminator="\n")
        if not rows:
            writer.writerow([*key, "seed", *columns])
        for seed, labels in keys.items():
            if labels not in rows:
                with warnings.catch_warnings(action="ignore"):
                    rows[labels] = [f"{y:.8g}" for y in run(seed)]
                writer.writerow([*labels, *rows[labels]])
    return np.array([rows[labels] for labels in keys.values()], dtype=float)
