"""Run a simulator in parallel through joblib, in seeded shards that survive a kill."""

import inspect
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
from joblib import Parallel, delayed
from torch import Tensor
from tqdm.auto import tqdm

from . import _files
from ._arrays import as_array, as_count, float_type
from ._random import draw_seed, generator_for, seed_or_draw, seeded
from ._warnings import warn

KIND = "shard of simulations"


class Simulated(NamedTuple):
    """The data, with a row of NaN for each failed run, and each failed row's error."""

    x: Tensor
    failures: dict[int, str]


def run_simulations(
    simulator: Callable[..., Any],
    theta: Any,
    folder: str | PathLike[str] | None = None,
    *,
    shard_size: int = 100,
    workers: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Simulated:
    """Simulate each row of `theta`. The result does not depend on the number of workers.

    Args:
        simulator: Takes a tensor (n, D) and returns n rows. It gets `seed=` if it has such an
            argument, and else torch's, NumPy's and Python's global generators are seeded.
        theta: The parameters (N, D). Labelled columns are put in the order of the simulator's
            `parameter_names`, if it has any.
        folder: Where to keep each finished shard. The same call then runs only the missing ones.
        shard_size: The rows in one call of the simulator.
        workers: joblib's `n_jobs`. By default `joblib.parallel_config` decides, and else it is 1.
    """
    rows = as_array(theta, "theta", getattr(simulator, "parameter_names", None)).to(
        float_type(theta)
    )
    if rows.ndim != 2 or not len(rows):
        raise ValueError(
            f"theta has shape {tuple(rows.shape)}. Expected (N, D), with N at least 1."
        )
    shards = rows.split(as_count(shard_size, "shard_size"))
    done, seed = _read(folder, shards, seed)
    missing = (
        delayed(_run)(simulator, shard.clone(), seed, i)
        for i, shard in enumerate(shards)
        if i not in done
    )
    results = Parallel(workers, return_as="generator_unordered")(missing)
    for i, (x, failures) in tqdm(
        results, "Simulating", len(shards), initial=len(done), unit="shard", disable=not progress
    ):
        done[i] = Simulated(x, failures)
        # If nothing ran, the cause may be a bug or the machine, so the next call tries again.
        if folder is not None and len(failures) < len(x):
            facts = {"number": i, "seed": seed, "failures": list(failures.items())}
            _files.write(
                Path(folder, f"shard-{i:06}.safetensors"), KIND, facts, {"theta": shards[i], "x": x}
            )
    return _joined([done[i] for i in range(len(shards))], shard_size)


def _read(
    folder: str | PathLike[str] | None, shards: tuple[Tensor, ...], seed: int | None
) -> tuple[dict[int, Simulated], int]:
    """Return the shards that an earlier call finished, and the seed to go on with."""
    done = {}
    if folder is not None:
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        for path in Path(folder).expanduser().glob("shard-*.safetensors"):
            _, facts, tensors = _files.read(path)
            i, seed = facts["number"], facts["seed"] if seed is None else seed
            if (
                seed != facts["seed"]
                or i >= len(shards)
                or not torch.equal(tensors["theta"], shards[i])
            ):
                raise ValueError(
                    f"{path} is from another theta, shard_size or seed. Use another folder."
                )
            done[i] = Simulated(tensors["x"], dict(facts["failures"]))
    return done, seed_or_draw(seed)


def _run(
    simulator: Callable[..., Any], theta: Tensor, seed: int, number: int
) -> tuple[int, Simulated]:
    """Run a shard. If it raises, run its rows one by one, so that only the guilty ones fail."""

    def attempt(rows: Tensor, *stream: int) -> Simulated:
        try:
            x = _call(
                simulator, rows.clone(), draw_seed(generator_for(seed, number, *stream)) % 2**32
            )
            values = as_array(x, "x").to(float_type(x))
            if values.shape[:1] != rows.shape[:1]:
                raise ValueError(f"{len(rows)} rows of theta gave the shape {tuple(values.shape)}.")
            return Simulated(values, {})
        except Exception as error:
            return Simulated(torch.full((len(rows),), torch.nan), {0: repr(error)})

    if not (whole := attempt(theta)).failures:
        return number, whole
    return number, _stacked([attempt(row, i) for i, row in enumerate(theta.split(1))], 1)


def _call(simulator: Callable[..., Any], theta: Tensor, seed: int) -> Any:
    if "seed" in inspect.signature(simulator).parameters:
        return simulator(theta, seed=seed)
    with seeded(seed):
        return simulator(theta)


def _stacked(parts: list[Simulated], size: int) -> Simulated:
    """Put parts of one size together. Those that failed whole take the others' shape."""
    failures = {
        size * i + row: text for i, part in enumerate(parts) for row, text in part.failures.items()
    }
    model = next((part.x for part in parts if len(part.failures) < len(part.x)), parts[0].x)
    blocks = [
        x if len(failed) < len(x) else model.new_full((len(x), *model.shape[1:]), torch.nan)
        for x, failed in parts
    ]
    if len(shapes := {tuple(block.shape[1:]) for block in blocks}) > 1:
        raise ValueError(f"The simulations have the shapes {sorted(shapes)}. Pad them with NaN.")
    return Simulated(torch.cat(blocks), failures)


def _joined(parts: list[Simulated], size: int) -> Simulated:
    x, failures = result = _stacked(parts, size)
    if failures:
        row, error = min(failures.items())
        if len(failures) == len(x):
            raise RuntimeError(f"Every simulation failed, the first with {error}.")
        warn(f"{len(failures)} of {len(x)} runs failed and are NaN. Row {row} raised {error}.")
    return result
