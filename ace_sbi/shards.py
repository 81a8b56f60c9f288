"""Run a simulator in parallel through joblib, in seeded shards that survive a kill."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from . import _files
from ._arrays import as_array, as_count, float_type, pad_rows
from ._fingerprint import fingerprint, generators_of
from ._random import draw_seed, generator_for, seed_or_draw, seeded
from ._warnings import warn
from ._workers import in_parallel

KIND = "shard of simulations"


class Simulated(NamedTuple):
    """What `run_simulations` returns.

    Attributes:
        x: The data (N, ...), with a row of NaN for each failed run.
        failures: The error of each failed run, by its row.
    """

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
    allow_changed: bool = False,
    progress: bool = True,
) -> Simulated:
    """Simulate each row of `theta`. The result does not depend on the number of workers.

    Args:
        simulator: Takes a tensor (n, D) and returns n rows, which are padded with NaN if their
            lengths differ. It gets `seed=` if it has such an argument. The global generators
            are seeded for each shard too, as are any that the simulator itself holds.
        theta: The parameters (N, D). Labelled columns are put in the order of the simulator's
            `parameter_names`, if it has any.
        folder: Where to keep each finished shard. The same call then runs only the missing ones.
        shard_size: The rows in one call of the simulator.
        workers: joblib's `n_jobs`. By default `joblib.parallel_config` decides, and else it is 1.
        seed: Fixes the simulations. By default it is the folder's, or `torch.manual_seed` governs.
        allow_changed: Keep the folder's shards although the simulator has changed since.
        progress: Whether to show a progress bar.

    Returns:
        The pair `(x, failures)`: the data (N, ...), and the error of each row that is NaN.

    Example:
        >>> simulator = SIR()
        >>> theta = simulator.prior.sample((1000,))
        >>> x, failures = run_simulations(simulator, theta, "shards", workers=2, seed=0)
    """
    rows = as_array(theta, "theta", getattr(simulator, "parameter_names", None)).to(
        float_type(theta)
    )
    if rows.ndim != 2 or not len(rows):
        raise ValueError(
            f"theta has shape {tuple(rows.shape)}. Expected (N, D), with N at least 1."
        )
    shards = rows.split(as_count(shard_size, "shard_size"))
    code = None if folder is None else fingerprint(simulator)
    done, seed = _read(folder, shards, seed, None if allow_changed else code)
    missing = [(i, shard.clone()) for i, shard in enumerate(shards) if i not in done]
    results = in_parallel(partial(_run, simulator, seed), missing, workers)
    for i, (x, failures) in tqdm(
        results, "Simulating", len(shards), initial=len(done), unit="shard", disable=not progress
    ):
        done[i] = Simulated(x, failures)
        # If nothing ran, the cause may be a bug or the machine, so the next call tries again.
        if folder is not None and len(failures) < len(x):
            facts = {"number": i, "seed": seed, "failures": [*failures.items()], "simulator": code}
            data = {"complex_x": torch.view_as_real(x)} if x.is_complex() else {"x": x}
            path = Path(folder, f"shard-{i:06}.safetensors")
            _files.write(path, KIND, facts, {"theta": shards[i], **data})
    return _joined([done[i] for i in range(len(shards))], shard_size)


def _read(
    folder: str | PathLike[str] | None,
    shards: tuple[Tensor, ...],
    seed: int | None,
    code: str | None,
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
            if code not in (None, facts.get("simulator", code)):
                raise ValueError(
                    f"The simulator, or a value or helper that it reads, has changed since {path} "
                    "was written. Use another folder, or pass `allow_changed=True` to keep the old "
                    "simulations and go on all the same."
                )
            x = tensors["x"] if "x" in tensors else torch.view_as_complex(tensors["complex_x"])
            done[i] = Simulated(x, dict(facts["failures"]))
    return done, seed_or_draw(seed)


def _run(
    simulator: Callable[..., Any], seed: int, number: int, theta: Tensor
) -> tuple[int, Simulated]:
    """Run a shard. If it raises, run its rows one by one, so that only the guilty ones fail."""
    # Each worker has a copy of the simulator's own generators, and would repeat the others' noise.
    generators, takes_seed = generators_of(simulator), False
    with suppress(ValueError):  # A compiled function has no signature.
        takes_seed = "seed" in inspect.signature(simulator).parameters
    # Seeding makes threads take turns, so it is spared those whose simulator has its own seed.
    spared = takes_seed and not generators and current_thread() is not main_thread()

    def attempt(rows: Tensor, *stream: int) -> Simulated:
        own = draw_seed(generator_for(seed, number, *stream)) % 2**32
        try:
            with nullcontext() if spared else seeded(own, generators):
                x = simulator(rows.clone(), **({"seed": own} if takes_seed else {}))
            values = _as_simulated(x)
            if values.shape[:1] != rows.shape[:1]:
                raise ValueError(f"{len(rows)} rows of theta gave the shape {tuple(values.shape)}.")
            return Simulated(values, {})
        except Exception as error:
            return Simulated(torch.full((len(rows),), torch.nan), {0: repr(error)})

    if not (whole := attempt(theta)).failures:
        return number, whole
    return number, _stacked([attempt(row, i) for i, row in enumerate(theta.split(1))], 1)


def _as_simulated(x: Any) -> Tensor:
    """Return a copy of a simulator's output in its own type, unless that would lose digits."""
    values, dtype = as_array(x, "x", ragged=True, allow_complex=True), float_type(x)
    narrow = values.to(dtype.to_complex() if values.is_complex() else dtype, copy=True)
    return narrow if ((narrow == values) | values.isnan()).all() else values.clone()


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
    shapes = {tuple(block.shape[1:]) for block in blocks}
    if len(shapes) == 1:
        return Simulated(torch.cat(blocks), failures)
    if len({(len(shape), shape[1:]) for shape in shapes}) > 1:
        raise ValueError(
            f"The simulations have the shapes {sorted(shapes)}. Only their first axis may differ."
        )
    return Simulated(pad_rows([row for block in blocks for row in block]), failures)


def _joined(parts: list[Simulated], size: int) -> Simulated:
    x, failures = result = _stacked(parts, size)
    if failures:
        row, error = min(failures.items())
        if len(failures) == len(x):
            raise RuntimeError(f"Every simulation failed, the first with {error}.")
        warn(f"{len(failures)} of {len(x)} runs failed and are NaN. Row {row} raised {error}.")
    return result
