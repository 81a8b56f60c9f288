"""Runs a user's function on joblib's workers, under any backend."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import cloudpickle
import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from ._random import GLOBAL_GENERATORS
from ._threads import one_thread


def in_parallel(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], workers: int | None
) -> Iterator[Any]:
    """Yield `function(*job)` for each job, in any order, as soon as the backend hands it over."""
    if get_active_backend()[0].supports_return_generator:
        call = delayed(_Portable(function))
        yield from Parallel(workers, return_as="generator_unordered")(call(*job) for job in jobs)
        return
    # The multiprocessing backend returns only whole lists. It forks, where torch's threads hang.
    call, size = delayed(_Portable(partial(_alone, function))), 4 * effective_n_jobs(workers)
    with Parallel(workers) as parallel:
        for start in range(0, len(jobs), size):
            yield from parallel(call(*job) for job in jobs[start : start + size])


def _alone(function: Callable[..., Any], *job: Any) -> Any:
    with one_thread():
        return function(*job)


class _Portable:
    """A function that, once in a worker, uses that worker's global generators.

    SciPy's frozen distributions hold NumPy's, and an ordinary pickle would give them a copy.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *job: Any) -> Any:
        return self.function(*job)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._pickled,)

    @cached_property
    def _pickled(self) -> np.ndarray:
        file = io.BytesIO()
        _Pickler(file).dump(self.function)
        return np.frombuffer(file.getvalue(), np.uint8)  # joblib shares a large array's memory.


class _Pickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> int | None:
        return _NUMBERS.get(id(value))


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, number: int) -> Any:
        return GLOBAL_GENERATORS[number]


_NUMBERS = {id(generator): i for i, generator in enumerate(GLOBAL_GENERATORS)}


def _unpickle(content: np.ndarray) -> _Portable:
    return _Portable(_Unpickler(io.BytesIO(content.data)).load())
