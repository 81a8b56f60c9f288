"""Run a simulator in parallel through joblib, in seeded shards that survive a kill."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from os import PathLike
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from . import _files
from ._arrays import as_array, as_count, column_names, float_type, pad_rows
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
    vectorized: bool = True,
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
        vectorized: If false, the simulator takes one row (D,), and returns one data set.
        shard_size: The rows in one job, and so in one call of a vectorized simulator.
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
    rows = as_array(theta, "theta", getattr(simulator, "parameter_names", None))
    if rows.ndim != 2 or not len(rows):
        raise ValueError(
            f"theta has shape {tuple(rows.shape)}. Expected (N, D), with N at least 1."
        )
    runner = Runner(simulator, vectorized, workers=workers, allow_changed=allow_changed)
    with tqdm(desc="Simulating", total=len(rows), unit="run", disable=not progress) as bar:
        result = runner.run(
            rows.to(float_type(theta)), folder, as_count(shard_size, "shard_size"), seed, bar
        )
    result.report_failures()
    return Simulated(result.x, result.failures)


class Shard(NamedTuple):
    """`Simulated`, with the labels that the simulator gave to the last axis of x, if any."""

    x: Tensor
    failures: dict[int, str]
    labels: tuple[str, ...] | None = None

    def report_failures(self) -> None:
        """Raise if every run raised, and warn if some did."""
        if not self.failures:
            return
        row, error = min(self.failures.items())
        if len(self.failures) == len(self.x):
            raise RuntimeError(f"Every simulation failed, the first with {error}.")
        count = f"{len(self.failures)} of {len(self.x)}"
        warn(f"{count} runs failed and are NaN. Row {row} raised {error}.")


@dataclass(frozen=True)
class Runner:
    """A simulator, and how to call it. `arguments` follow theta. See `run_simulations`."""

    simulator: Callable[..., Any]
    vectorized: bool = True
    arguments: tuple[Any, ...] = ()
    workers: int | None = None
    allow_changed: bool = False

    def run(
        self,
        theta: Tensor,
        folder: str | PathLike[str] | None,
        shard_size: int,
        seed: int | None,
        bar: tqdm,
        watch: Callable[[Shard], None] = lambda _: None,
    ) -> Shard:
        """Run the shards of theta (N, D) that the folder lacks, and return all as one.

        `watch` gets each shard as it comes, and may raise to stop the rest.
        """
        shards = theta.split(shard_size)
        code = None if folder is None else fingerprint(self.simulator)
        done, seed = _read(folder, shards, seed, None if self.allow_changed else code)
        for shard in done.values():
            bar.update(len(shard.x))
            watch(shard)
        missing = [(i, shard.clone()) for i, shard in enumerate(shards) if i not in done]
        for i, shard in in_parallel(partial(self._run_shard, seed), missing, self.workers):
            done[i], x = shard, shard.x
            watch(shard)
            # If nothing ran, the cause may be a bug or the machine, so the next call tries again.
            if folder is not None and len(shard.failures) < len(x):
                facts = {"number": i, "seed": seed, "simulator": code, "labels": shard.labels}
                facts["failures"] = [*shard.failures.items()]
                data = {"complex_x": torch.view_as_real(x)} if x.is_complex() else {"x": x}
                path = Path(folder, f"shard-{i:06}.safetensors")
                _files.write(path, KIND, facts, {"theta": shards[i], **data})
            bar.update(len(x))
        return _joined([done[i] for i in range(len(shards))])

    def _run_shard(self, seed: int, number: int, theta: Tensor) -> tuple[int, Shard]:
        """Run a shard. If it raises, run its rows one by one, so that only the guilty ones fail."""
        # Each worker has a copy of the simulator's own generators, and would repeat others' noise.
        generators, takes_seed = generators_of(self.simulator), False
        with suppress(ValueError):  # A compiled function has no signature.
            takes_seed = "seed" in inspect.signature(self.simulator).parameters
        # Seeding makes threads take turns, so it is spared those whose simulator has its own seed.
        spared = takes_seed and not generators and current_thread() is not main_thread()

        def attempt(rows: Tensor, *stream: int) -> Shard:
            own = draw_seed(generator_for(seed, number, *stream)) % 2**32
            given = rows.clone() if self.vectorized else rows[0].clone()
            try:
                with nullcontext() if spared else seeded(own, generators):
                    x = self.simulator(
                        given, *self.arguments, **{"seed": own} if takes_seed else {}
                    )
                values = _as_simulated(x) if self.vectorized else _as_simulated(x)[None]
                if values.shape[:1] != rows.shape[:1]:
                    raise ValueError(
                        f"{len(rows)} rows of theta gave the shape {tuple(values.shape)}. If the "
                        "simulator takes one row at a time, pass `vectorized=False`."
                    )
                return Shard(values, {}, column_names(x if self.vectorized else [x]))
            except Exception as error:
                return Shard(torch.full((len(rows),), torch.nan), {0: repr(error)})

        if self.vectorized and not (whole := attempt(theta)).failures:
            return number, whole
        return number, _joined([attempt(row, i) for i, row in enumerate(theta.split(1))])


def _read(
    folder: str | PathLike[str] | None,
    shards: tuple[Tensor, ...],
    seed: int | None,
    code: str | None,
) -> tuple[dict[int, Shard], int]:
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
            labels = facts.get("labels")
            done[i] = Shard(x, dict(facts["failures"]), labels and tuple(labels))
    return done, seed_or_draw(seed)


def _as_simulated(x: Any) -> Tensor:
    """Return a copy of a simulator's output in its own type, unless that would lose digits."""
    values, dtype = as_array(x, "x", ragged=True, allow_complex=True), float_type(x)
    narrow = values.to(dtype.to_complex() if values.is_complex() else dtype, copy=True)
    return narrow if ((narrow == values) | values.isnan()).all() else values.clone()


def _joined(parts: list[Shard]) -> Shard:
    """Put shards together. Those that failed whole take the others' shape."""
    starts = accumulate((len(part.x) for part in parts), initial=0)
    pairs = zip(starts, parts, strict=False)
    failures = {start + row: text for start, part in pairs for row, text in part.failures.items()}
    ran = [part for part in parts if len(part.failures) < len(part.x)]
    # A simulator may mark a failed run by a plain NaN, whatever shape its data have.
    model = next((part for part in ran if not part.x.isnan().all()), (ran or parts)[0])
    blocks = [
        model.x.new_full((len(x), *model.x.shape[1:]), torch.nan) if x.isnan().all() else x
        for x, _, _ in parts
    ]
    shapes = {tuple(block.shape[1:]) for block in blocks}
    if len(shapes) == 1:
        return Shard(torch.cat(blocks), failures, model.labels)
    if len({(len(shape), shape[1:]) for shape in shapes}) > 1:
        raise ValueError(
            f"The simulations have the shapes {sorted(shapes)}. Only their first axis may differ."
        )
    return Shard(pad_rows([row for block in blocks for row in block]), failures, model.labels)
