"""`Optimizer`: Bayesian optimisation by ask and tell."""

import math
import threading
from collections.abc import Iterable, Mapping
from copy import deepcopy
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .. import _files
from .._arrays import as_array, as_count
from .._devices import Device, as_device
from .._random import generator_for, seed_or_draw
from .._tables import pair_rows
from ..engine import Engine, pack, unpack
from ..priors import Histogram
from .acquisition import read_acquisition
from .constraints import read_constraints
from .evaluations import Evaluations
from .evidence import spread
from .frame import MOST_DIMENSIONS
from .prior import PlacePrior
from .process import Process
from .space import Space
from .strategy import next_point, regression
from .surrogate import Surrogate, pretrained

SURELY_NOISY = 0.9
LEADERS, DRAWS_AT_ONCE, MOST_AT_ONCE, MOST_DRAWS = 20, 4096, 1000, 10**7
SAVED = "x", "y", "pending", "constraints"
_LOCK = threading.Lock()  # One for all optimisers, so that they can still be pickled.


class Optimizer:
    """Finds the minimum of an expensive function, with a pretrained network as its surrogate.

    Args:
        bounds: A pair (low, high) for each of up to 50 dimensions, as a list or a dict by name.
            Equal ends fix a value.
        acquisition: "ei" ranks Thompson draws by expected improvement. "ts" is Thompson sampling,
            and "mes" is max-value entropy search.
        prior: Where the optimum may lie: a dict from column to a distribution or `Histogram`.
        integer: The columns that take whole numbers.
        log: The columns to search on a log scale.
        noisy: Whether a second evaluation would give another value. By default the values tell.
        engine: A network from `python -m ace_sbi.optimization.pretraining`, instead of ours.
        device: Where the network runs. It is so small that a GPU seldom gains.
        seed: Fixes the search.

    Example:
        >>> optimizer = Optimizer({"rate": (1e-5, 1), "depth": (1, 12)}, log=["rate"], seed=0)
        >>> for _ in range(30):
        ...     x = optimizer.ask()
        ...     optimizer.tell(x, (np.log10(x[0]) + 3) ** 2 + (x[1] - 7) ** 2)
        >>> optimizer.best()[0].round(3).tolist()
        [0.001, 7.0]
    """

    KIND = "optimizer"

    def __init__(
        self,
        bounds: Any,
        acquisition: str = "ei",
        prior: Mapping[Any, Any] | None = None,
        *,
        integer: Iterable[int | str] = (),
        log: Iterable[int | str] = (),
        noisy: bool | None = None,
        engine: Engine | None = None,
        device: Device = "cpu",
        seed: int | None = None,
    ) -> None:
        self.acquisition, self.space = read_acquisition(acquisition), Space(bounds, integer, log)
        self._prior, self._engine = PlacePrior.read(self.space, prior), engine
        self.to(device)
        self.noisy = None if noisy is None else bool(noisy)
        self.history, self._seed, self._asked = Evaluations.empty(self.space), seed_or_draw(seed), 0
        self.fingerprint: str | None = None  # Of the function, where `minimize` keeps a checkpoint.

    @property
    def x(self) -> np.ndarray:
        """The points told so far, (n, D)."""
        return self.history.x.numpy().copy()

    @property
    def y(self) -> np.ndarray:
        """Their values, (n,)."""
        return self.history.y.numpy().copy()

    @property
    def constraints(self) -> np.ndarray:
        """The values of their K constraints, (n, K)."""
        return self.history.constraints.numpy().copy()

    @property
    def pending(self) -> np.ndarray:
        """The points that were asked for and not yet told, (m, D)."""
        return self.history.pending.numpy().copy()

    def ask(self, n: int | None = None, *, seed: int | None = None) -> np.ndarray:
        """Return the next point to evaluate (D,), or n different ones (n, D).

        Until they are told or cancelled, later points keep clear of them.

        Args:
            n: The number of points, at most 1,000.
            seed: Governs these points in place of the optimiser's own.
        """
        count = 1 if n is None else as_count(n, "n", MOST_AT_ONCE)
        with _LOCK:
            history, seed = self.history, self._seed if seed is None else seed
            if count + len(history.pending) > self.space.size:
                raise ValueError(
                    f"The box holds {self.space.size:g} points and {len(history.pending)} are "
                    f"pending, so {count} more cannot be had. Tell or cancel some first."
                )
            for number in range(self._asked, self._asked + count):
                point = next_point(
                    history, self._network, self.acquisition, self._prior, seed, number
                )
                history = history.asked(point)
            self.history, self._asked = history, self._asked + count
        return history.pending[-1 if n is None else slice(-count, None)].numpy().copy()

    def tell(self, x: Any, y: Any, constraints: Any = None) -> None:
        """Record evaluations, whether or not they were asked for.

        Args:
            x: One point (D,) or many (n, D), inside the bounds. A point settles the pending one
                nearest to it, so it may have been rounded.
            y: A value for each point. NaN, inf or None marks a failed evaluation.
            constraints: K values for each point, (K,) or (n, K), all at most 0 where it is allowed.
                Those with names, as in a dict, are kept in alphabetical order.
        """
        points, values = self.space.read(x), as_array(pair_rows(y, "y", x, "x"), "y")
        if values.numel() != len(points) or values.squeeze().ndim > 1:
            raise ValueError(
                f"x holds {len(points)} point(s), but y has shape {tuple(values.shape)}. Give one "
                "number for each point."
            )
        g = read_constraints(pair_rows(constraints, "constraints", x, "x"), len(points))
        with _LOCK:
            self.history = self.history.told(points, values.flatten(), g)

    def cancel(self, x: Any) -> None:
        """Give up on pending points, (D,) or (n, D), which will not be evaluated."""
        with _LOCK:
            self.history = self.history.cancelled(self.space.read(x))

    @torch.no_grad()
    def is_noisy(self) -> bool:
        """Tell whether the values are noisy: as declared, by repeated points, or by their look.

        Their look counts only in up to 10 dimensions.
        """
        history = self.history
        if not spread(history.values):
            return False
        noisy = history.repeats_differ() if self.noisy is None else self.noisy
        if noisy is None and len(self.space.free) <= MOST_DIMENSIONS:
            return self._surrogate(history.values).chance_of_noise() > SURELY_NOISY
        return bool(noisy)

    @torch.no_grad()
    def best(self) -> tuple[np.ndarray, float]:
        """Return the best feasible point told (D,), and its value.

        Under noise, it is the point with the lowest predicted value, and that prediction.
        """
        history = self.history
        if not history.values.isfinite().any():
            raise ValueError("No finite value has been told yet, so there is no best point.")
        if not history.feasible.any():
            raise ValueError("No point told so far is feasible, so there is no best point.")
        points, values = history.x[history.feasible], history.values[history.feasible]
        leaders = values.argsort(stable=True)[:LEADERS]
        points, values = points[leaders], values[leaders]
        if self.is_noisy():
            values = self.predict(points, [0.5])[0]
        return points[values.argmin()].numpy(), float(values.min())

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each evaluation, in order.

        The columns are the names of the bounds, "value", and with constraints "constraint 0",
        "constraint 1" and so on, and "feasible". Of these, one that is also the name of a bound
        gets a trailing underscore.
        """
        history, space = self.history, self.space
        table = pd.DataFrame(history.x.numpy().copy(), columns=space.names)
        table = table.astype({space.names[i]: int for i in space.integer.nonzero()[:, 0]})
        columns = {f"constraint {k}": g for k, g in enumerate(history.constraints.T)}
        columns = (
            {"value": history.y} | columns | ({"feasible": history.feasible} if columns else {})
        )
        for name, column in columns.items():
            table[name + "_" * (name in space.names)] = column.numpy()
        return table

    @torch.inference_mode(False)
    @torch.no_grad()
    def predict(self, x: Any, levels: Iterable[float] = (0.05, 0.5, 0.95)) -> Tensor:
        """Return quantiles (levels, n) of the function, without its noise.

        Args:
            x: One point (D,) or many (n, D).
            levels: The quantiles' probabilities, between 0 and 1.
        """
        model = self._regression(self.history.values)
        places = self.space.encode(self.space.read(x, whole=False))
        levels = [float(level) for level in levels]
        if not all(0 < level < 1 for level in levels):
            raise ValueError(f"levels must lie between 0 and 1, but are {levels}.")
        return torch.cat([model.quantiles(part, levels) for part in places.split(DRAWS_AT_ONCE)], 1)

    @torch.no_grad()
    def sample_optimum(
        self, n: int, *, value: float | None = None, seed: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draw the optimum's place and value jointly, in up to 10 dimensions.

        Args:
            n: The number of draws.
            value: The optimal value, if it is to be taken as known.
            seed: Fixes the draws.

        Returns:
            The places (n, D) and the values (n,).
        """
        if self.history.constraints.numel():
            self.best()  # Until a point is feasible, merits say nothing of the optimal value.
        surrogate, generator = self._surrogate(self.history.evidence.merits), generator_for(seed)
        heights = -math.inf, math.inf if self.is_noisy() else 0.0
        if value is not None:
            height = float(surrogate.frame.height(as_array(value, "value").view(1, 1)))
            if not -math.inf < height <= heights[1] or math.isnan(value):
                raise ValueError(
                    f"The optimal value cannot be {value}: the least so far is {self.best()[1]}."
                )
            heights = height, height
        n = as_count(n, "n", MOST_DRAWS)
        # Weighted draws repeat, so with a prior the pool is large even if few are wanted.
        size = DRAWS_AT_ONCE if self._prior else min(n, DRAWS_AT_ONCE)
        parts = [
            surrogate.optima(size, self._prior, generator, heights, coarse=False)
            for _ in range(0, n, size)
        ]
        places = torch.cat([part.places for part in parts])[:n]
        drawn = torch.cat([part.heights for part in parts])[:n]
        return self.space.decode(places), surrogate.frame.value(drawn)[0]

    def plot(self, value: float | None = None, *, seed: int | None = 0) -> Any:
        """Show a one-dimensional function's band, its optimal value, and the place given a value.

        Args:
            value: The optimal value to suppose. By default it is its lower quartile.
            seed: Fixes the draws.

        Returns:
            Matplotlib's figure.
        """
        from ..plots import plot_optimum

        if len(self.space) > 1:
            raise ValueError(
                "`plot` takes one dimension. For more, give `to_inference_data()` to ArviZ."
            )
        grid = self.space.decode(torch.linspace(-1, 1, 400, dtype=torch.float64)[:, None])[:, 0]
        places, values = self.sample_optimum(4000, seed=seed)
        value = float(np.quantile(values, 0.25)) if value is None else value
        given = value, self.sample_optimum(4000, value=value, seed=seed)[0][:, 0]
        seen, optima = (self.x[:, 0], self.history.values), (places[:, 0], values)
        name, log = self.space.names[0], bool(self.space.log)
        return plot_optimum(name, grid, self.predict(grid), seen, optima, given, log=log)

    def to_inference_data(self, num_samples: int = 1000, *, seed: int | None = None) -> Any:
        """Return `num_samples` draws of the optimum's place and "value" in ArviZ's container."""
        from ..export import to_arviz

        names, whole = self.space.names, self.space.integer
        return to_arviz(
            [*names, "optimal value" if "value" in names else "value"],
            np.column_stack(self.sample_optimum(num_samples, seed=seed)),
            discrete=[name for name, integer in zip(names, whole, strict=True) if integer],
            attrs={"evaluations": len(self.y)},
        )

    def to(self, device: Device) -> "Optimizer":
        """Run the network on a device, such as "cuda", from now on, and return the optimiser."""
        own, device = self._engine, as_device(device)
        self._network = pretrained(device) if own is None else deepcopy(own.network).to(device)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file from which `ace_sbi.load` goes on with the same search."""
        network, weights = (None, {}) if self._engine is None else pack(self._network)
        state = {"seed": self._seed, "asked": self._asked, "fingerprint": self.fingerprint}
        history = self.history
        points = {name: getattr(history, name) for name in SAVED}
        description = self._describe() | state | {"network": network}
        _files.write(path, self.KIND, description, points | weights)

    def is_like(self, other: "Optimizer") -> bool:
        """Tell whether another optimiser has the same box, options and prior."""
        return self._describe() == other._describe()

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Optimizer":
        """Rebuild an optimiser from the contents of its file."""
        network = description["network"]
        engine = None if network is None else Engine(unpack(network, tensors))
        self = cls(**description["arguments"], engine=engine, seed=description["seed"])
        self._prior = PlacePrior({i: Histogram(*bins) for i, *bins in description["prior"]})
        self.history = Evaluations(self.space, *(tensors[name] for name in SAVED))
        self._asked, self.fingerprint = description["asked"], description["fingerprint"]
        return self

    def _describe(self) -> dict[str, Any]:
        options = {"acquisition": self.acquisition, "noisy": self.noisy}
        histograms = self._prior.histograms.items()
        return {
            "arguments": self.space.describe() | options,
            "prior": [[i, bins.edges.tolist(), bins.weights.tolist()] for i, bins in histograms],
        }

    def _regression(self, values: Tensor) -> Surrogate | Process:
        if not spread(values):
            raise ValueError(
                "Nothing is known of the function's scale yet. Tell at least two different values."
            )
        # Another thread may have told more points since the values were read.
        return regression(self._network, self.history.evidence.x[: len(values)], values)

    def _surrogate(self, values: Tensor) -> Surrogate:
        if not isinstance(model := self._regression(values), Surrogate):
            raise ValueError(
                f"The network draws the optimum of at most {MOST_DIMENSIONS} dimensions, and this "
                f"search has {len(self.space.free)}. Use `best` and `predict`."
            )
        return model
