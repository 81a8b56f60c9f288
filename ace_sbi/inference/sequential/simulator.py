"""`Simulator`: the user's function, with the types that it gets and the checks on what it gives."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..._arrays import as_array, column_names, float_type
from ..._random import seeded
from ...priors import Prior
from ...shards import Runner, Shard

MOST_RAISED = 200  # If so many runs raise before any succeeds, the simulator is broken.
FEWEST_SHARDS = 16  # In a round, so that workers can share it and a kill costs little.
LARGEST_SHARD, LARGEST_ROW_BY_ROW = 250, 10


class Simulator:
    """Runs rounds of a simulator. The arguments are those of `infer`."""

    def __init__(
        self,
        function: Callable[..., Any],
        source: Any,
        prior: Prior,
        locations: Any,
        **options: Any,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"simulator must be a function of theta, not a {type(function).__name__}. The call "
                "is `infer(simulator, prior, x)`."
            )
        arguments = () if locations is None else (locations,)
        self.runner, self.locations = Runner(function, arguments=arguments, **options), locations
        self.dtype = torch.float64 if _needs_double(source) else prior.mean.dtype
        own = list(getattr(function, "parameter_names", None) or ())
        order = map(prior.names.index, own) if sorted(own) == sorted(prior.names) else None
        self.columns = list(order or range(prior.dimension))
        self.low, self.high = prior.low, prior.high

    def rounded(self, theta: Tensor) -> Tensor:
        """Return float64 parameters in the simulator's type, and still within the prior."""
        narrow = theta.to(self.dtype)
        narrow = narrow.where(narrow >= self.low, narrow.nextafter(self.high.to(narrow)))
        return narrow.where(narrow <= self.high, narrow.nextafter(self.low.to(narrow)))

    def run(
        self,
        theta: Tensor,
        folder: str | PathLike[str] | None,
        seed: int,
        bar: tqdm,
        check: Callable[[Shard], None],
    ) -> Shard:
        """Simulate a round. `check` gets the first shard with data, so that errors come early."""
        raised, checked = 0, False

        def watch(shard: Shard) -> None:
            nonlocal raised, checked
            if not checked and not shard.x.isnan().all():
                checked = True
                check(shard)
            raised += len(shard.failures)
            if not checked and raised >= min(MOST_RAISED, len(theta)):
                raise RuntimeError(
                    f"The simulator failed in each of {raised} runs, the last with "
                    f"{[*shard.failures.values()][-1]}. {self._how_called(theta)}"
                )

        largest = LARGEST_SHARD if self.runner.vectorized else LARGEST_ROW_BY_ROW
        size = max(1, min(largest, len(theta) // FEWEST_SHARDS))
        return self.runner.run(theta[:, self.columns], folder, size, seed, bar, watch)

    def places(self, count: int) -> Any:
        """Return the locations of `count` simulations, with their labels if they have any."""
        if self.locations is None:
            return None
        values, names = as_array(self.locations, "locations"), column_names(self.locations)
        values = values[0] if values.ndim > 1 and len(values) == 1 else values
        return labelled(values.expand(count, *values.shape), names)

    def _how_called(self, theta: Tensor) -> str:
        then = ", and then `locations`" * (self.locations is not None)
        if not self.runner.vectorized:
            return f"It gets a tensor ({theta.shape[1]},){then}."
        return (
            f"It gets a tensor (n, {theta.shape[1]}){then}, and must return n rows. For one row at "
            "a time, pass `vectorized=False`."
        )


def labelled(values: Tensor, names: tuple[str, ...] | None) -> Any:
    """Return values with names along their last axis, if there are any."""
    return dict(zip(names, values.unbind(-1), strict=True)) if names else values


def _needs_double(prior: Any) -> bool:
    """Tell whether any part of a user's prior draws in float64, as all of SciPy's do."""
    if isinstance(prior, Mapping | list | tuple):
        return any(map(_needs_double, prior.values() if isinstance(prior, Mapping) else prior))
    if not isinstance(prior, torch.distributions.Distribution):
        return True
    with seeded(0):
        return float_type(prior.sample((1,))) == torch.float64
