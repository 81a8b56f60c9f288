"""`Density`: a `Law` with the maps from the user's data and parameters to its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.special import ndtri

from .._random import generator_for
from ..variables import Data, Points, Rows, Schema
from .edges import Edges
from .law import Cells, Law, Structure, Terms
from .regressors import Regressors
from .sampling import draw, particles_needed
from .warp import Warp

FAR = 1e3  # Stands for infinity among warped values.
POINT = -20.0  # The log width of the cell that stands for a continuous value.
VALUES_AT_ONCE = 2**16  # So that the work stays in the processor's cache.
SPACINGS = 4  # The number of covariates that say what came before a point.


@dataclass(frozen=True, eq=False)
class Examples(Rows):
    """B data sets of N points with M warped values each, in float32.

    Attributes:
        low, high: The ends (B, N, M) of the values' cells, and 0 where they are hidden.
        log_width: The log of each cell's width.
        seen: 1 where there is a value, else 0.
        counted: 1 where a value is seen, and its column is not constant.
        log_jacobian: What turns a cell's log mass into a value's, in the user's units.
        places: The points' locations (B, N, K), if they differ among data sets.
        regressors: (B, F), if the parameters are known.
        jitter: The noise of dropout, in training.
        first: The number (B, 1) of the first point, if the data sets were cut from longer ones.
    """

    low: Tensor
    high: Tensor
    log_width: Tensor
    seen: Tensor
    counted: Tensor
    log_jacobian: Tensor
    places: Tensor | None = None
    regressors: Tensor | None = None
    jitter: Tensor | None = None
    first: Tensor | None = None


class Density(nn.Module):
    """The distribution of data given the parameters, in the user's units.

    Args:
        schema: The variables.
        regressors: The functions of the parameters that the law reads.
        warp: The map of the values, with one column for each of the law's.
        structure: The law's.
        edges: The number of hard edges.
    """

    positive: Tensor  # (M,): the continuous columns that were never negative, nor are in draws

    def __init__(
        self,
        schema: Schema,
        regressors: Regressors,
        warp: Warp,
        structure: Structure,
        edges: int = 0,
    ) -> None:
        super().__init__()
        self.schema, self.regressors, self.warp, self.law = schema, regressors, warp, Law(structure)
        self.register_buffer("positive", torch.zeros(structure.columns, dtype=torch.bool))
        self.width, self.edges = structure.width, Edges(edges, structure.regressors)

    @property
    def structure(self) -> Structure:
        """The law's structure."""
        return self.law.structure

    def hidden_layers(self) -> list[nn.Module]:
        """Return the layers that Muon trains."""
        return self.law.hidden_layers()

    def resized(self, structure: Structure) -> "Density":
        """Return a copy with other parts. Those that both have keep their weights."""
        other = Density(self.schema, self.regressors, self.warp, structure)
        kept = {n: w for n, w in self.state_dict().items() if n in other.state_dict()}
        if "law.lags" in kept:
            kept["law.lags"] = kept["law.lags"][: structure.lags]
        if "law.lag_basis" in kept:
            kept["law.lag_basis"] = kept["law.lag_basis"][:, : structure.lags, : structure.lags]
        other.load_state_dict(kept, strict=False)
        return other

    def encode(self, data: Data) -> Examples:
        """Warp data, and put their points in the law's order."""
        x, places = data.x, None
        if self.structure.drift and self.schema.layout.ordered:
            # No law is learnt for a constant, such as a fixed start, but what follows reads it.
            usual = self.schema.nearest(torch.zeros_like(x[:1]))
            x = usual.where(self.schema.intervals(usual).isinf().all(-1) & x.isnan(), x)
        ends = self.schema.intervals(x)
        if isinstance(layout := self.schema.layout, Points):
            places = layout.encode_locations(x, data.locations)
        if (order := self._order(data)) is not None and places is not None:
            x, places = x.take_along_dim(order, 1), places.take_along_dim(order, 1)
            ends = ends.take_along_dim(order[..., None], 1)
        x = self._columns(x)
        start, end = ends.reshape(*x.shape, 2).unbind(-1)
        seen, constant = x.isfinite(), start.isinf() & end.isinf()
        low, high = (self._warped(side.where(~constant, x)) for side in (start, end))
        point = high <= low
        log_jacobian = (self.warp.log_jacobian(x) - POINT).where(point, 0.0)
        log_width = (high - low).log().where(~point, POINT)
        counted = seen & ~constant
        fields = [t.where(seen, 0.0) for t in (low, high, log_width, seen, counted)]
        fields.append(log_jacobian.where(counted, 0.0))
        regressors = None
        if data.latents is not None:
            regressors = self.regressors(self.schema.encode_latents(data.latents)).T
        return Examples(*(t.float() for t in fields), places, regressors)  # type: ignore[call-arg]

    def forward(self, examples: Examples) -> Tensor:
        """Return the log mass (B, N, M) of each cell, given the examples' own parameters."""
        cells = self._cells(examples)
        scores = self.law(self._own_terms(examples), cells)
        return self._unchained(scores)[..., 0] * examples.counted

    def log_probs(self, data: Data) -> Tensor:
        """Return the log probability (B, ..., C) of each value, given the seen ones before it."""
        examples = self.encode(data)
        parts = [self(part).double() + part.log_jacobian for part in self.parts(examples)]
        scores = self._restored(torch.cat(parts), data)
        if not self.edges:
            return scores
        regressors = examples.tensors["regressors"].T[..., None]
        return scores + self.edges(self._columns(data.x), regressors).view_as(scores)

    def evaluator(self, data: Data, pointwise: bool = False) -> Callable[[Tensor], Tensor]:
        """Return a function from z (B, S, L) to log p(x | z), (B, S) or by point (B, S, N)."""
        examples = self.encode(replace(data, latents=None))
        cells, gates = self._cells(examples), self._gates(examples)
        counted, points = self._chained(examples.counted), examples.low.shape[1]
        whole = bool(counted.all())
        # Taking the width of a point's cell out here keeps the digits of the sum.
        widths = self._chained(examples.log_width.where(examples.log_width == POINT, 0.0))
        constant = examples.log_jacobian.double() + self._unchained(widths * counted)[..., 0]
        at_once = max(16, min(2048, VALUES_AT_ONCE // self._cost(examples)))

        def block(z: Tensor, rows: slice) -> Tensor:
            regressors = self.regressors(z.flatten(0, 1)).view(-1, *z.shape[:2])
            own = gates if gates is None or len(gates) == 1 else gates[rows]
            some = cells.rows(rows)
            scores = self.law(self.law.terms(regressors, own, points), some) - widths[:, :, rows]
            scores = scores if whole else scores * counted[:, :, rows]
            walls = self.edges(self._columns(data.x[rows]), regressors) if self.edges else None
            if not pointwise:
                total = scores.sum((0, 1)) + constant[rows].sum((1, 2))[:, None]
                return total if walls is None else total + walls.sum((1, 2))
            scores = self._restored(self._unchained(scores) + constant[rows, ..., None], data[rows])
            return (scores if walls is None else scores + walls.view_as(scores)).sum(2).mT

        def evaluate(z: Tensor) -> Tensor:
            step = max(1, at_once // max(1, z.shape[1]))
            pieces = -(-z.shape[1] // at_once) or 1
            blocks = (
                torch.cat([block(part, rows) for part in z[rows].chunk(pieces, 1)], 1)
                for rows in (slice(start, start + step) for start in range(0, len(z), step))
            )
            return torch.cat(list(blocks))

        return evaluate

    def residuals(self, data: Data) -> Tensor:
        """Return the normal score (B, ..., C) of each value, given the seen ones before it."""
        scores = []
        for part in self.parts(self.encode(data)):
            noise, low, high, _ = self.law.innovations(self._own_terms(part), self._cells(part))
            far = torch.full_like(low, 1e8)
            below = noise.log_mass(-far, low if high is None else high).double().exp()
            above = noise.log_mass(low, far).double().exp()
            score = ndtri(below.minimum(above).clamp(1e-300, 0.5)) * (above - below).sign()
            scores.append(self._unchained(score)[..., 0] * part.counted)
        return self._restored(torch.cat(scores), data).masked_fill(data.x.isnan(), torch.nan)

    def sample(self, data: Data, generator: torch.Generator) -> Tensor:
        """Return x with its NaN filled by one joint draw for each data set."""
        examples, scale = self.encode(data), self.schema.scale
        discrete = bool(scale.step.any() or (scale.atoms[:, 1:].isfinite()).any())

        def cell_of(entry: int, y: Tensor) -> tuple[Tensor, Tensor]:
            warp, kind = (
                self.warp.column(entry % len(self.positive)),
                scale.column(entry % len(scale.step)),
            )
            x = kind.nearest(warp.inverse(y.double()[..., None]))
            ends = kind.intervals(x)[..., 0, :]
            ends = ends.where(ends.isfinite().any(-1, keepdim=True), x)
            low, high = self._warped(ends, warp).float().unbind(-1)
            return low, high

        draws = []
        rivals = particles_needed(self.law, self._chained(examples.seen))
        for part in self.parts(examples, max(256, 2**22 // (rivals * examples.low[0].numel()))):
            cells = self._cells(part)._replace(high=self._chained(part.high) if discrete else None)
            y = draw(self.law, self._own_terms(part), cells, cell_of, generator)
            draws.append(self._unchained(y)[..., 0])
        x = self.warp.inverse(torch.cat(draws).double())
        x = self.edges.reflect(x, examples.tensors["regressors"].T)
        x = self.schema.nearest(self._restored(x.abs().where(self.positive, x), data))
        return data.x.where(~data.x.isnan(), x)

    def find_edges(self, data: Data) -> None:
        """Add the hard edges that simulations show, and that the trained law oversteps."""
        examples = self.encode(data)
        (columns,) = (examples.low == examples.high).flatten(0, 1).all(0).nonzero().T
        draws = self.sample(data.hide(), generator_for(0)).masked_fill(data.x.isnan(), torch.nan)
        x, regressors = self._columns(data.x), examples.tensors["regressors"].T
        self.edges = Edges.fit(x, self._columns(draws), regressors, columns.tolist())

    def _columns(self, x: Tensor) -> Tensor:
        """Turn data into (B, N, M)."""
        return x.reshape(len(x), -1, self.structure.columns)

    def _warped(self, x: Tensor, warp: Warp | None = None) -> Tensor:
        return (warp or self.warp)(x).clamp(-FAR, FAR)

    def _order(self, data: Data) -> Tensor | None:
        """Return the order (B, N, 1) of points that depend on each other: by their location."""
        if data.locations is None or not self.structure.chained:
            return None
        return data.locations[..., :1].argsort(dim=1, stable=True)

    def _restored(self, values: Tensor, data: Data) -> Tensor:
        """Put values (B, N, M, ...) in the shape and the order of x."""
        values = values.reshape(*data.x.shape, *values.shape[3:])
        if (order := self._order(data)) is None:
            return values
        return values[torch.arange(len(values))[:, None], order[..., 0].argsort(1)]

    def _chained(self, values: Tensor) -> Tensor:
        """Turn (B, N, M) into the law's (E, G, B, 1)."""
        values = values.flatten(1)[:, None] if self.structure.chained else values
        return values.permute(2, 1, 0).contiguous()[..., None]

    def _unchained(self, values: Tensor) -> Tensor:
        """Turn (E, G, B, S) into (B, N, M, S)."""
        values = values.permute(2, 1, 0, 3)
        return values.reshape(len(values), -1, self.structure.columns, values.shape[-1])

    def _cells(self, examples: Examples) -> Cells:
        low, high, *rest = (examples.low, examples.high, examples.log_width, examples.seen)
        ends = None if torch.equal(low, high) else self._chained(high)
        return Cells(self._chained(low), ends, *map(self._chained, rest))

    def _gates(self, examples: Examples) -> Tensor | None:
        if not self.structure.covariates:
            return None
        places = grid_places(examples.low.shape[1]) if examples.places is None else examples.places
        if len(places) > 1 and examples.first is None and bool((places == places[0]).all()):
            places = places[:1]
        return self.law.gates(covariates(places, self.structure.chained, examples.first))

    def _own_terms(self, examples: Examples) -> Terms:
        if examples.regressors is None:
            raise ValueError("The likelihood needs the parameters of each data set.")
        regressors = examples.regressors.T[..., None]
        return self.law.terms(
            regressors, self._gates(examples), examples.low.shape[1], examples.jitter
        )

    def _cost(self, examples: Examples) -> int:
        """Return roughly how many numbers one data set keeps in use at a time."""
        return examples.low[0].numel() * (1 if self.structure.memory is None else 4)

    def parts(self, examples: Examples, size: int | None = None) -> Iterator[Examples]:
        """Split examples into runs of `size` rows, by default as many as the cache holds."""
        size = size or max(16, VALUES_AT_ONCE // self._cost(examples))
        return (examples[start : start + size] for start in range(0, len(examples), size))


def grid_places(length: int) -> Tensor:
    """Return the places (1, N, 2) of a series' points: in [-1, 1], and on a log scale."""
    steps = torch.arange(length, dtype=torch.float32)
    both = torch.stack([steps, steps.log1p()], -1)
    return (2 * both / both[-1].clamp_min(1e-6) - 1)[None]


def covariates(places: Tensor, chained: bool, first: Tensor | None = None) -> Tensor:
    """Add to places (B, N, K), if the points form a chain, how much came before and how near."""
    if not chained:
        return places
    line = places[..., :1].sum(-1)
    distance = line.diff(dim=1, prepend=line[:, :1]).abs()
    count = torch.arange(line.shape[1], dtype=torch.float32).expand_as(line)
    count = count if first is None else count + first
    nearness = (distance + 1e-3).log() / 2 + 1.5
    extra = [count == 0, 0.7**count, distance.sqrt(), nearness * (count > 0)]
    return torch.cat([places, torch.stack(extra, -1)], -1)
