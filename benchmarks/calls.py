"""The time and peak memory of every public call, and what ten times the input does to them."""

import ctypes
import gc
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from ace_sbi import ACE, ImageModel, Optimizer, load

from .problems import box
from .report import Report, run, timed

USUAL = {
    "inference": {
        "observations": 100,
        "draws": 1000,
        "simulations": 10_000,
        "length": 25,
        "parameters": 3,
    },
    "optimization": {"observations": 60, "draws": 1000, "parameters": 1},
    "images": {"observations": 10, "simulations": 2000, "length": 28 * 28},
}
MOST_GROWTH = 12
LONGEST_REPEATED = 3  # Seconds.
LEAST_MEGABYTES = 20  # Smaller peaks are the allocator's noise, and count as this in a ratio.

Sizes = dict[str, int]
Calls = Iterator[tuple[str, str, Callable[[], Any]]]  # A name, the sizes that it meets, the call.


def waves(theta: Tensor, length: int) -> Tensor:
    """Simulate a sum of cosines, whose amplitudes are the parameters, with drifting noise."""
    angles = math.pi * torch.arange(theta.shape[1])[:, None] * torch.linspace(0, 1, length)
    drift = torch.randn(len(theta), length).cumsum(1) / length**0.5
    return theta @ angles.cos() + 0.3 * drift + 0.2 * torch.randn_like(drift)


def inference_calls(sizes: Sizes, kept: dict[Any, Any]) -> Calls:
    """Yield the calls of `ACE` and its posterior."""
    shape = sizes["simulations"], sizes["length"], sizes["parameters"]
    prior, count, model = box(shape[2]), sizes["draws"], "simulations length parameters"
    theta, points = prior.sample((shape[0],)), prior.sample((count,))
    simulated = waves(theta, shape[1])

    def train() -> None:
        inference = ACE(prior, seed=0, show_progress_bars=False)
        inference.append_simulations(theta, simulated).train()
        kept[shape] = inference.build_posterior()

    yield "train", model, train
    posterior, centre = kept[shape], torch.zeros(50, shape[2])
    many = waves(prior.sample((sizes["observations"],)), shape[1])
    fresh = cycle(waves(centre, shape[1]))  # The posterior remembers its last observation.
    gaps = next(fresh).where(torch.arange(shape[1]) % 4 < 2, torch.nan)
    new, drawn = {0: stats.norm(0, 0.2)}, f"{model} draws"
    batched, pairs = f"{drawn} observations", points[:, None]
    yield "sample", drawn, lambda: posterior.sample(count, next(fresh))
    yield "sample_batched", batched, lambda: posterior.sample_batched(count, many)
    yield "log_prob", drawn, lambda: posterior.log_prob(points, next(fresh))
    yield "log_prob_batched", batched, lambda: posterior.log_prob_batched(pairs, many)
    yield "map", model, lambda: posterior.map(next(fresh))
    yield "with_prior, sample", drawn, lambda: posterior.with_prior(new).sample(count, next(fresh))
    yield "given, sample", drawn, lambda: posterior.given({0: 0}).sample(count, next(fresh))
    yield "predict", drawn, lambda: posterior.predict(count, gaps)
    yield "simulate", drawn, lambda: posterior.simulate(points)
    yield "log_likelihood", drawn, lambda: posterior.log_likelihood(next(fresh), points)
    yield "first check", model, lambda: posterior.given({}).check(next(fresh))
    posterior.check(next(fresh))  # The first check builds what later ones reuse.
    yield "later check", model, lambda: posterior.check(next(fresh))
    yield "diagnose", model, posterior.diagnose
    yield "to_inference_data", drawn, lambda: posterior.to_inference_data(next(fresh), count)
    with tempfile.TemporaryDirectory() as folder:
        yield "save", model, partial(posterior.save, Path(folder, "file"))
        yield "load", model, partial(load, Path(folder, "file"))


def optimization_calls(sizes: Sizes, _: dict[Any, Any]) -> Calls:
    """Yield the calls of `Optimizer`."""
    x = np.random.default_rng(0).uniform(-1, 1, (sizes["observations"], sizes["parameters"]))
    y, model = np.sin(3 * x).sum(1), "observations parameters"

    def told(acquisition: str = "ei") -> Optimizer:
        optimizer = Optimizer([(-1, 1)] * x.shape[1], acquisition, seed=0)
        optimizer.tell(x, y)
        return optimizer

    yield "tell", model, told
    for name in ("ei", "ts", "mes"):
        yield f"tell, ask by {name}", model, lambda name=name: told(name).ask()
    optimizer, places = told(), np.resize(x, (sizes["draws"], x.shape[1]))
    yield "best", model, optimizer.best
    yield "predict", f"{model} draws", lambda: optimizer.predict(places)
    yield "sample_optimum", f"{model} draws", lambda: optimizer.sample_optimum(sizes["draws"])


def image_calls(sizes: Sizes, kept: dict[Any, Any]) -> Calls:
    """Yield the calls of `ImageModel`. Its training takes a set number of steps here."""
    shape, count = (sizes["simulations"], *[math.isqrt(sizes["length"])] * 2), sizes["observations"]
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=shape, dtype=np.uint8)
    labels = generator.integers(10, size=len(images))

    def train() -> None:
        kept[shape] = ImageModel.fit(images, labels, steps=50, seed=0, progress=False)

    yield "fit, 50 steps", "simulations length", train
    model, seen = kept[shape], generator.random((count, *shape[1:])) < 0.3
    for name in ("complete", "classify", "sample"):
        yield name, "length observations", partial(getattr(model, name), images[:count], seen)
    yield "generate", "length observations", partial(model.generate, labels[:count])


def scaling(calls: Callable[[Sizes, dict], Calls], usual: Sizes, report: Report) -> None:
    """Measure at the usual sizes, at small ones, and with each size alone ten times as large."""
    cases = {"usual": usual, "small": {name: max(2, size // 10) for name, size in usual.items()}}
    cases |= {name: usual | {name: 10 * size} for name, size in usual.items()}
    kept, first = {}, {}
    for case, sizes in cases.items():
        for (name, meets, call), (*_, usual_call) in zip(
            calls(sizes, kept), calls(usual, kept), strict=True
        ):
            if case in usual and case not in meets.split():
                continue
            seconds, megabytes = measure(call)
            report.add(f"{name}; {case}; milliseconds", 1000 * seconds)
            report.add(f"{name}; {case}; megabytes", megabytes)
            costs = np.array([seconds, max(megabytes, LEAST_MEGABYTES)])
            growth = costs / first.setdefault(name, costs)
            if case not in usual:
                continue
            if growth[0] > MOST_GROWTH / 2 and first[name][0] < LONGEST_REPEATED:
                growth[0] = time_ratio(call, usual_call)
            limit = None if case == "parameters" else MOST_GROWTH
            report.add(f"{name}; {case}; growth", growth.max(), at_most=limit)


def measure(call: Callable[[], Any]) -> tuple[float, float]:
    """Return a call's median seconds, and by how many megabytes it raises the memory (Linux)."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, (_, seconds) = _peak_megabytes(), timed(call)
    megabytes, repeats = _peak_megabytes() - before, min(15, int(1 / seconds))
    return statistics.median([timed(call)[1] for _ in range(repeats)] or [seconds]), megabytes


def time_ratio(large: Callable[[], Any], usual: Callable[[], Any]) -> float:
    """Time each large call amid ten usual ones. Over minutes, a machine's pace drifts too much."""
    ratios, spent = [], 0.0
    while len(ratios) < 7 and spent < LONGEST_REPEATED:
        seconds = [timed(call)[1] for call in [usual] * 5 + [large] + [usual] * 5]
        spent += (middle := seconds.pop(5))
        ratios.append(middle / statistics.mean(seconds))
    return statistics.median(ratios)


def imports(report: Report) -> None:
    """Time each import in a new process."""
    for statement in (
        "import torch",
        "import ace_sbi",
        "import sbi.inference",
        "from ace_sbi import ACE",
    ):
        start = partial(subprocess.run, [sys.executable, "-c", statement], check=True)
        report.add(
            f"{statement}; usual; milliseconds", 1000 * min(timed(start)[1] for _ in range(2))
        )


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


if __name__ == "__main__":
    listed = {
        "inference": inference_calls,
        "optimization": optimization_calls,
        "images": image_calls,
    }
    parts = {name: partial(scaling, calls, USUAL[name]) for name, calls in listed.items()}
    run("calls", parts | {"imports": imports})
