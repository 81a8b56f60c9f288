"""Bayesian optimisation by ask and tell."""

import math
import threading
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from .. import _files
from .._arrays import as_array, as_count
from .._random import generator_for, seed_or_draw
from ..engine import Engine, pack, unpack
from ..priors import Histogram
from .acquisition import ACQUISITIONS
from .evaluations import Evaluations
from .prior import PlacePrior
from .space import Space
from .surrogate import Surrogate, pretrained

SURELY_NOISY = 0.9
LEADERS, DRAWS_AT_ONCE, MOST_AT_ONCE, MOST_DRAWS = 20, 4096, 1000, 10**7
_LOCK = threading.Lock()  # One for all optimisers, so that they can still be pickled.


class Optimizer:
    """Finds the minimum of an expensive function, with a pretrained network as its surrogate.

    Args:
        bounds: A pair (low, high) for each of up to 10 dimensions, as a list or a dict by name.
        acquisition: "ei" ranks Thompson draws by expected improvement. "ts" is Thompson sampling,
            and "mes" is max-value entropy search.
        prior: Where the optimum may lie: a dict from column to a distribution or `Histogram`.
        integer: The columns that take whole numbers.
        log: The columns to search on a log scale.
        noisy: Whether a second evaluation would give another value. By default the values tell.
        engine: A network from `python -m ace_sbi.optimization.pretraining`, instead of ours.
        device: Where the network runs. It is so small that a GPU seldom gains.
        seed: Fixes the search.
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
        device: str | torch.device = "cpu",
        seed: int | None = None,
    ) -> None:
        self.acquisition = str(acquisition).lower()
        if self.acquisition not in ACQUISITIONS:
            raise ValueError(f"acquisition is {acquisition!r}. Use one of {list(ACQUISITIONS)}.")
        self.space = Space(bounds, integer, log)
        self._prior, self._engine = PlacePrior(self.space, prior), engine
        self.to(device)
        self.noisy = None if noisy is None else bool(noisy)
        self.history, self._seed, self._asked = Evaluations.empty(self.space), seed_or_draw(seed), 0

    @property
    def x(self) -> np.ndarray:
        """The points told so far, (n, D)."""
        return self.history.x.numpy().copy()

    @property
    def y(self) -> np.ndarray:
        """Their values, (n,)."""
        return self.history.y.numpy().copy()

    @property
    def pending(self) -> np.ndarray:
        """The points that were asked for and not yet told, (m, D)."""
        return self.history.pending.numpy().copy()

    def ask(self, n: int | None = None, *, seed: int | None = None) -> np.ndarray:
        """Return the next point to evaluate (D,), or n different ones (n, D).

        Until they are told or cancelled, later points keep clear of them. Without a `seed`, the
        optimiser's own governs.
        """
        count = 1 if n is None else as_count(n, "n", MOST_AT_ONCE)
        with _LOCK:
            history = self.history
            if count + len(history.pending) > self.space.size:
                raise ValueError(
                    f"The box holds {self.space.size:g} points and {len(history.pending)} are "
                    f"pending, so {count} more cannot be had. Tell or cancel some first."
                )
            for number in range(self._asked, self._asked + count):
                point = self._propose(history, self._seed if seed is None else seed, number)
                history = history.asked(self.space.decode(point))
            self.history, self._asked = history, self._asked + count
        return history.pending[-1 if n is None else slice(-count, None)].numpy().copy()

    def tell(self, x: Any, y: Any) -> None:
        """Record the values of one point or many. NaN, inf or None marks a failed evaluation."""
        points, values = self.space.read(x), as_array(y, "y")
        if values.numel() != len(points) or values.squeeze().ndim > 1:
            raise ValueError(
                f"x holds {len(points)} point(s), but y has shape {tuple(values.shape)}. Give one "
                "number for each point."
            )
        with _LOCK:
            self.history = self.history.told(points, values.flatten())

    def cancel(self, x: Any) -> None:
        """Give up on pending points, which will not be evaluated."""
        with _LOCK:
            self.history = self.history.cancelled(self.space.read(x))

    @torch.no_grad()
    def is_noisy(self) -> bool:
        """Tell whether the values are noisy: as declared, by repeated points, or by their look."""
        history = self.history
        return bool(history.spread) and self._is_noisy(history, self._surrogate(history))

    @torch.no_grad()
    def best(self) -> tuple[np.ndarray, float]:
        """Return the best point told and its value. Under noise, both are the network's guess."""
        history = self.history
        valid = int(history.values.isfinite().sum())
        if not valid:
            raise ValueError("No finite value has been told yet, so there is no best point.")
        leaders = history.values.argsort(stable=True)[: min(LEADERS, valid)]
        points, values = history.x[leaders], history.values[leaders]
        if history.spread and self._is_noisy(history, surrogate := self._surrogate(history)):
            values = surrogate.quantiles(self.space.encode(points), [0.5])[0]
        return points[values.argmin()].numpy(), float(values.min())

    @torch.no_grad()
    def predict(self, x: Any, levels: Iterable[float] = (0.05, 0.5, 0.95)) -> Tensor:
        """Return quantiles (levels, n) of the function, without its noise, at points (n, D)."""
        surrogate = self._surrogate(self.history)
        places = self.space.encode(self.space.read(x, whole=False))
        levels = [float(level) for level in levels]
        if not all(0 < level < 1 for level in levels):
            raise ValueError(f"levels must lie between 0 and 1, but are {levels}.")
        parts = [surrogate.quantiles(part, levels) for part in places.split(DRAWS_AT_ONCE)]
        return torch.cat(parts, 1)

    @torch.no_grad()
    def sample_optimum(
        self, n: int, *, value: float | None = None, seed: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return n joint draws of the optimum's place (n, D) and value (n,), which may be given."""
        surrogate, generator = self._surrogate(history := self.history), generator_for(seed)
        heights = -math.inf, math.inf if self._is_noisy(history, surrogate) else 0.0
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

        By default that value is the lower quartile of the optimal value.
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
        """Return the belief about the optimum's place and "value" as ArviZ's container."""
        from ..export import to_arviz

        names, whole = self.space.names, self.space.integer
        return to_arviz(
            [*names, "optimal value" if "value" in names else "value"],
            np.column_stack(self.sample_optimum(num_samples, seed=seed)),
            discrete=[name for name, integer in zip(names, whole, strict=True) if integer],
            attrs={"evaluations": len(self.y)},
        )

    def to(self, device: str | torch.device) -> "Optimizer":
        """Run the network on a device from now on."""
        own = self._engine
        self._network = pretrained(device) if own is None else deepcopy(own.network).to(device)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file from which `ace_sbi.load` goes on with the same search."""
        network, weights = (None, {}) if self._engine is None else pack(self._network)
        state = {"seed": self._seed, "asked": self._asked, "network": network}
        history = self.history
        points = {"x": history.x, "y": history.y, "pending": history.pending}
        _files.write(path, self.KIND, self._describe() | state, points | weights)

    def is_like(self, other: "Optimizer") -> bool:
        """Tell whether another optimiser has the same box, options and prior."""
        return self._describe() == other._describe()

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Optimizer":
        """Rebuild an optimiser from the contents of its file."""
        network = description["network"]
        engine = None if network is None else Engine(unpack(network, tensors))
        self = cls(**description["arguments"], engine=engine, seed=description["seed"])
        self._prior.histograms = {i: Histogram(*bins) for i, *bins in description["prior"]}
        self.history = Evaluations(self.space, tensors["x"], tensors["y"], tensors["pending"])
        self._asked = description["asked"]
        return self

    def _describe(self) -> dict[str, Any]:
        options = {"acquisition": self.acquisition, "noisy": self.noisy}
        histograms = self._prior.histograms.items()
        return {
            "arguments": self.space.describe() | options,
            "prior": [[i, bins.edges.tolist(), bins.weights.tolist()] for i, bins in histograms],
        }

    @torch.inference_mode()
    def _propose(self, history: Evaluations, seed: int, number: int) -> Tensor:
        generator = generator_for(seed, number)
        allow = partial(history.untried, generator=generator)
        if len(history.y) <= max(2, len(self.space) // 2 + 1) or not history.spread:
            return allow(self._cover(seed, number)[None])[0]
        surrogate = self._surrogate(history)
        if len(history.pending):
            # Go on as if they had turned out as expected, but not as the best.
            guesses = surrogate.quantiles(self.space.encode(history.pending), [0.5])[0]
            guesses = guesses.maximum(surrogate.frame.value(guesses.new_tensor(0.05))[0])
            surrogate = self._surrogate(history.supposing(guesses))
        return ACQUISITIONS[self.acquisition](surrogate, self._prior, allow, generator)

    def _cover(self, seed: int, number: int) -> Tensor:
        """Return a point of a sequence that fills the box, or at first the prior."""
        sequence = qmc.Sobol(len(self.space), seed=seed)
        if number:
            sequence.fast_forward(number)
        point = torch.from_numpy(2 * sequence.random(1)[0] - 1)
        return self._prior.spread(point) if number <= len(self.space) or number % 2 else point

    def _is_noisy(self, history: Evaluations, surrogate: Surrogate) -> bool:
        noisy = history.repeats_differ() if self.noisy is None else self.noisy
        return surrogate.chance_of_noise() > SURELY_NOISY if noisy is None else noisy

    def _surrogate(self, history: Evaluations) -> Surrogate:
        if not history.spread:
            raise ValueError(
                "Nothing is known of the function's scale yet. Tell at least two different values."
            )
        return Surrogate(self._network, self.space.encode(history.x), history.values)
