"""One search, and the file that keeps the peers' searches by version."""

import csv
import warnings
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from .objectives import OBJECTIVES, Objective
from .peers import BoTorch, OptunaGP, RandomSearch

SEEDS, STEPS = range(10), 50
MARKS = range(0, STEPS + 1, 5)
STORE = Path(__file__).parents[1] / "results" / "optimization_peers.csv"
PEERS = {
    "BoTorch LogEI": ("botorch", BoTorch),
    "Optuna GP": ("optuna", OptunaGP),
    "random": ("numpy", RandomSearch),
    "GP-TS": ("botorch", partial(BoTorch, acquisition="ts")),
    "GP-MES": ("botorch", partial(BoTorch, acquisition="mes")),
}


def search(method, objective: Objective, seed: int, prior: str = "none") -> np.ndarray:
    """Return the best value at each of `MARKS`. A strong prior is judged after 10 steps."""
    options = {} if prior == "none" else {"center": objective.prior_center(prior, seed)}
    optimizer, start = method(objective.dimension, seed, **options), objective.start(seed)
    values = []
    for step in range(-len(start), 10 if prior == "strong" else STEPS):
        x = start[step] if step < 0 else optimizer.ask()
        values.append(objective(x))
        optimizer.tell(x, values[-1])
    return np.minimum.accumulate(values)[len(start) - 1 :: MARKS.step]


def peer_searches(peer: str, name: str, prior: str = "none") -> np.ndarray:
    """Return `search` for every seed, and run only what the installed version has not yet."""
    package, method = PEERS[peer]
    keys = [(peer, version(package), name, prior, str(seed)) for seed in SEEDS]
    with STORE.open("a+", newline="", encoding="utf-8", buffering=1) as file:
        file.seek(0)
        stored = {tuple(row[:5]): row[5:] for row in csv.reader(file)}
        writer = csv.writer(file, lineterminator="\n")
        if not stored:
            writer.writerow(["method", "version", "function", "prior", "seed", *MARKS])
        for seed, key in zip(SEEDS, keys, strict=True):
            if key not in stored:
                with warnings.catch_warnings(action="ignore"):
                    stored[key] = [
                        f"{y:.8g}" for y in search(method, OBJECTIVES[name], seed, prior)
                    ]
                writer.writerow([*key, *stored[key]])
    return np.array([stored[key] for key in keys], dtype=float)
