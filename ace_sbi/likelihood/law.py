"""`Law`: an autoregressive distribution of warped values, given the parameters' regressors."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import glu, pad, silu, softplus

from .noise import Noise

DEPTH = 5  # Of the network on the parameters.
HIDDEN, COMPONENTS = 32, 6  # Of the network that gives mixtures.
FINEST = 9.0  # The largest log precision, of warped values in float32.
NARROWEST = 0.01  # In deviations. A narrower cell is widened to this, and its mass scaled down.
# The nats that a weight, a group of weights and a hidden unit cost for each e-fold of significance.
WEIGHT_COST, GROUP_COST, UNIT_COST, MIXER_COST = 1.0, 8.0, 3.0, 4.0
FEW_EXAMPLES = 1000  # With more, dropout would blur what the data can pin down, so it fades.


@dataclass(frozen=True)
class Structure:
    """The size of a `Law`, and which of its parts it has.

    Attributes:
        regressors: The number of regressors.
        columns: The number of values in a point, each with weights of its own. A vector is one
            point. All points share one law.
        covariates: The number of features of a point's place.
        chained: Whether values depend on earlier points, and not only on their own.
        width: That of the network whose outputs join the regressors, or 0 for none.
        lags: How many earlier residuals enter the mean, with coefficients that vary with theta.
        band: How many enter it with fixed coefficients.
        memory: How many the mixture reads, or None for no mixture.
        drift: Whether a chain is an autoregression, whose noise has a mean of its own.
    """

    regressors: int
    columns: int
    covariates: int = 0
    chained: bool = False
    width: int = 0
    lags: int = 0
    band: int = 0
    memory: int | None = None
    drift: bool = False

    @property
    def reach(self) -> int:
        """How far back a value depends on earlier ones."""
        return max(self.lags, self.band, self.memory or 0)


class Cells(NamedTuple):
    """Warped values, (E, G, B, 1): G independent chains of E entries, in B data sets.

    Attributes:
        low: The start of each value's cell, or the value itself if it is continuous.
        high: The end of the cell, or None if all values are continuous.
        log_width: The log of the cell's width, which float32 ends do not hold. It is finite.
        seen: 1 where there is a value, and 0 where it is hidden.
    """

    low: Tensor
    high: Tensor | None
    log_width: Tensor
    seen: Tensor

    def rows(self, rows: slice) -> "Cells":
        """Return the cells of some data sets."""
        parts: list[Any] = [part if part is None else part[:, :, rows] for part in self]
        return Cells(*parts)


class Terms(NamedTuple):
    """What the parameters say of each entry: (..., E, G or 1, B, S) for S sets of parameters."""

    basic: Tensor  # (4 or 5, ...): the mean, the log precision, the skew, the tails, and any drift
    lags: Tensor  # (lags, ...)
    context: Tensor  # (HIDDEN or 0, ...), for the mixture


class Law(nn.Module):
    """y[t] = mean[t] + scale[t] r[t], with residuals r[t] = sum of a[t, k] r[t - k] + noise[t].

    The mean, the scale, the coefficients a and the shape of the noise are linear in features of
    theta: its regressors, and a network's outputs. Covariates multiply the features, so the
    network runs once for each theta however many points there are. Where that is not enough, the
    noise is a mixture, which a second, small network reads off the earlier residuals.

    Every optional part starts as no change, so a law can grow from a smaller one.
    """

    unit: Tensor  # (columns,): the scale of the mean, so that all weights learn at one rate
    whitening: Tensor
    lag_basis: Tensor  # (columns, lags, lags): maps the weights to the coefficients of the lags

    def __init__(self, structure: Structure) -> None:
        super().__init__()
        self.structure = s = structure
        size = 1 + s.regressors + s.width
        self.register_buffer("unit", torch.ones(s.columns))
        self.register_buffer("whitening", torch.eye(s.regressors))
        self.linear = nn.Parameter(torch.zeros(4 + s.drift, s.columns, 1 + s.regressors))
        if s.width:
            self.trunk = Trunk(s.regressors, s.width)
            self.deep = nn.Parameter(torch.zeros(4 + s.drift, s.columns, s.width))
        if s.covariates:
            self.gate = Gate(s.covariates, size)
        if s.lags:
            self.lags = nn.Parameter(torch.zeros(s.lags, s.columns, size))
        if s.lags and s.drift:
            self.register_buffer("lag_basis", torch.eye(s.lags).repeat(s.columns, 1, 1))
        if s.band:
            self.band = nn.Parameter(torch.zeros(s.columns, s.columns))
        if s.memory is not None:
            self.context = nn.Parameter(torch.zeros(HIDDEN, 1, size))
            self.mixer = Mixer(s.columns, s.memory)
        self.float()

    @torch.no_grad()
    def start_chain(self, residuals: Tensor) -> Tensor:
        """Start from the autoregression of residuals (B, N, M). Return its noise's deviations (M,).

        Neighbouring residuals are much alike, which makes their coefficients slow to learn. So each
        weight acts on what its residual adds to the nearer ones.
        """
        count, columns = self.structure.lags, self.structure.columns
        runs = pad(residuals.flatten(1), [count, 0]).unfold(1, count + 1, 1).flip(-1).roll(-1, -1)
        deviations = residuals.new_ones(columns)
        for column in range(columns):
            own = runs[:, column::columns].flatten(0, 1)[:: 1 + runs[..., 0].numel() // 100_000]
            own = own[own.isfinite().all(1)].clamp(-30, 30)
            if len(own) > 10 * count:
                root = torch.linalg.cholesky(own.T @ own / len(own) + 1e-4 * torch.eye(count + 1))
                deviations[column] = root[-1, -1]
                self.lag_basis[column] = root[-1, -1] * root[:-1, :-1].inverse().T
                self.lags[:, column, 0] = root[-1, :-1] / root[-1, -1]
        # Each column's residuals will be in units of its own noise.
        sources = (torch.arange(columns)[:, None] - 1 - torch.arange(count)) % columns
        self.lag_basis *= (deviations[sources] / deviations[:, None])[..., None]
        return deviations

    def hidden_layers(self) -> list[nn.Module]:
        """Return the layers that Muon trains."""
        return [self.trunk.up, self.trunk.down] if self.structure.width else []

    def gates(self, covariates: Tensor) -> Tensor | None:
        """Map covariates (B or 1, N, Q) to the factors on the features of theta, if any."""
        return self.gate(covariates) if self.structure.covariates else None

    def terms(
        self, regressors: Tensor, gates: Tensor | None, points: int, jitter: Tensor | None = None
    ) -> Terms:
        """Map regressors (F, B, S) to the terms of data sets with a number of points."""
        s, flat = self.structure, regressors.flatten(1).T
        features = [torch.ones_like(flat[:, :1]), flat]
        if s.width:
            features.append(self.trunk(flat.clamp(-6, 6) @ self.whitening, jitter))
        basic = torch.cat([self.linear, self.deep], 2) if s.width else self.linear
        joined = torch.cat(features, 1).view(*regressors.shape[1:], -1)
        basic = torch.cat([basic[:1] * self.unit[:, None], basic[1:]])

        def arranged(weights: Tensor) -> Tensor:
            out = _project(weights, joined, gates)
            if not s.chained:
                return out.transpose(1, 2)
            return out.expand(-1, points, s.columns, -1, -1).flatten(1, 2)[:, :, None]

        terms = arranged(basic)
        lags = arranged(self._lags()) if s.lags else terms[:0]
        return Terms(terms, lags, terms[:0] if s.memory is None else arranged(self.context))

    def forward(self, terms: Terms, cells: Cells) -> Tensor:
        """Return the log probability (E, G, B, S) of each cell, given the seen ones before it."""
        noise, low, high, log_precision = self.innovations(terms, cells)
        return log_cell(noise, low, high, cells.log_width + log_precision)

    def innovations(
        self, terms: Terms, cells: Cells
    ) -> tuple[Noise, Tensor, Tensor | None, Tensor]:
        """Return the noise, the ends of the cells in its units, and the log of that scaling."""
        s = self.structure
        low, high, log_precision = standardize(terms.basic, cells.low, cells.high)
        if not s.reach:
            return self.noise(terms, None), low, high, log_precision
        residuals = representative(low, high) * cells.seen
        if s.memory is None and (cells.seen[1:] > cells.seen[:-1]).any():
            noise = self.noise(terms, None)
            shift, factor = _filter(self.coefficients(terms), residuals, cells.seen, noise)
            high = None if high is None else (high - shift) * factor
            return noise, (low - shift) * factor, high, log_precision + factor.log()

        shift = (terms.lags * _lagged(residuals, s.lags)).sum(0) if s.lags else torch.zeros(())
        if s.band:
            shift = shift + (self._band() @ residuals.flatten(1)).view_as(residuals)
        past = None
        if s.memory:
            past = _lagged(describe(residuals, cells.seen), s.memory, axis=1)
        noise = self.noise(terms, past)
        return noise, low - shift, None if high is None else high - shift, log_precision

    def noise(self, terms: Terms, past: Tensor | None, first: int = 0) -> Noise:
        """Return the noise of the entries from `first` on, given their past (memory, 3, ...)."""
        mixture = None if self.structure.memory is None else self.mixer(terms.context, past, first)
        drift = terms.basic[4] if self.structure.drift else None
        return Noise(terms.basic[2].clamp(-4, 4), terms.basic[3].clamp(-2, 2), mixture, drift)

    def coefficients(self, terms: Terms) -> Tensor:
        """Return the whole coefficient (reach, E, ...) of each earlier residual."""
        s = self.structure
        lags = pad(terms.lags, [0, 0] * 4 + [0, s.reach - s.lags])
        if not s.band:
            return lags
        earlier = torch.arange(s.columns)[:, None] - torch.arange(1, s.reach + 1)
        fixed = self._band().gather(1, earlier.clamp_min(0)) * (earlier >= 0)
        return lags + fixed.T[:, :, None, None, None]

    def penalty(self, count: int) -> Tensor:
        """Return the cost in nats of the weights that differ from 0, after `count` examples.

        A weight w lies about w sqrt(count) standard errors from 0. The logarithm pulls those that
        the data do not call for to 0, and leaves the others nearly unbiased.
        """
        s, plain = self.structure, 1 + self.structure.regressors
        single = [self.linear[:2, :, 1:], self.linear[2:]]
        groups: list[Tensor] = [self.deep] if s.width else []
        if s.lags:
            single.append(self.lags[..., :plain])
            groups.append(self.lags[..., plain:])
        if s.band:
            single.append(self.band)
        if s.drift:  # Most processes have one law throughout.
            single.append(self.gate.out)
        if s.memory is not None:
            groups.append(self.context.flatten()[None])
        squares = torch.cat([weights.flatten() for weights in single]).square()
        cost = WEIGHT_COST * (4 * count * squares).log1p().sum()
        for weights in groups:
            cost = cost + GROUP_COST * (count * weights.square().sum(-1)).log1p().sum()
        if s.memory:
            cost = (
                cost + MIXER_COST * (count / HIDDEN * self.mixer.read.square().sum(1)).log1p().sum()
            )
        if s.width:
            quiet = softplus(-2 * self.trunk.log_dropout).sum()
            cost = cost + UNIT_COST * min(1, FEW_EXAMPLES / count) * quiet
        return cost

    def _lags(self) -> Tensor:
        if not self.structure.drift:
            return self.lags
        return torch.einsum("cjk,kcf->jcf", self.lag_basis, self.lags)

    def _band(self) -> Tensor:
        return self.band.tril(-1).triu(-self.structure.band)


class Trunk(nn.Module):
    """A residual network of gated layers, from (n, inputs) to (n, width).

    Each unit learns its own level of Gaussian dropout (Molchanov et al., 2017). The penalty pays
    for noise, so the units that few simulations cannot pin down drown in it.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.read = nn.Linear(inputs, width)
        self.up: Any = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(DEPTH))
        self.down: Any = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(DEPTH))

        self.log_dropout = nn.Parameter(torch.full((DEPTH, width, 1), -2.5))

    def forward(self, inputs: Tensor, jitter: Tensor | None = None) -> Tensor:
        """Map inputs to features. In training, `jitter` (n, DEPTH, width) is standard normal."""
        factors = None if jitter is None else 1 + self.log_dropout.exp() * jitter.permute(1, 2, 0)
        hidden = self.read.bias[:, None].addmm(self.read.weight, inputs.T)
        for i, (up, down) in enumerate(zip(self.up, self.down, strict=True)):
            gated = glu(up.bias[:, None].addmm(up.weight, hidden), 0)
            hidden = hidden.addmm(
                down.weight, gated if factors is None else gated * factors[i], alpha=2
            )
        return hidden.T


class Gate(nn.Module):
    """Factors (..., outputs) from covariates (..., inputs): 1, a linear map and a small network."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU()
        )
        self.out = nn.Parameter(torch.zeros(inputs + HIDDEN, outputs))

    def forward(self, covariates: Tensor) -> Tensor:
        return 1 + torch.cat([covariates, self.hidden(3 * covariates)], -1) @ self.out


class Mixer(nn.Module):
    """The network from a context and the last `memory` residuals to a mixture."""

    def __init__(self, columns: int, memory: int) -> None:
        super().__init__()
        self.read = nn.Parameter(torch.randn(columns, HIDDEN, 3 * memory) * 0.5 / (1 + memory))
        self.bias = nn.Parameter(torch.randn(columns, HIDDEN, 1) * 0.5)
        self.hidden: Any = nn.ModuleList(nn.Linear(HIDDEN, HIDDEN) for _ in range(2))
        self.out = nn.Parameter(torch.zeros(3 * COMPONENTS, HIDDEN))
        means = torch.linspace(-0.8, 0.8, COMPONENTS)
        start = torch.cat([0 * means, means, 0.5 - 0.6 * means.abs()])
        self.start = nn.Parameter(start.repeat(columns, 1)[..., None])

    def forward(self, context: Tensor, past: Tensor | None, first: int) -> Tensor:
        """Map a context (HIDDEN, E or 1, ...) and a past (memory, 3, E, ...) to (3 K, E, ...)."""
        count = max(context.shape[1], 0 if past is None else past.shape[2])
        count = len(self.bias) if past is None and context.shape[1] == 1 else count
        columns = (first + torch.arange(count)) % len(self.bias)
        hidden = context.transpose(0, 1) + self.bias[columns, ..., None, None]
        if past is not None:
            inputs = past.flatten(0, 1).flatten(2).transpose(0, 1)
            hidden = hidden + (self.read[columns] @ inputs).view(count, -1, *past.shape[3:])
        shape, hidden = hidden.shape[2:], silu(hidden.flatten(2))
        for layer in self.hidden:
            weight = layer.weight.expand(count, -1, -1)
            hidden = hidden + silu(layer.bias[:, None].baddbmm(weight, hidden))
        out = self.start[columns].baddbmm(self.out.expand(count, -1, -1), hidden)
        return out.view(count, -1, *shape).transpose(0, 1)


def standardize(
    basic: Tensor, low: Tensor, high: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Return the ends of cells as residuals, and the log precision."""
    log_precision = basic[1].clamp(-5, FINEST)
    precision = log_precision.exp()
    high = None if high is None else (high - basic[0]) * precision
    return (low - basic[0]) * precision, high, log_precision


def representative(low: Tensor, high: Tensor | None) -> Tensor:
    """Return the residual that later entries read of a cell: the one nearest to 0."""
    return low if high is None else low.relu() + high.clamp_max(0)


def describe(residuals: Tensor, seen: Tensor) -> Tensor:
    """Return what the mixture reads (3, ...) of residuals that are 0 where hidden."""
    square = residuals.square()
    signed, size = residuals * (1 + square / 16).rsqrt(), (10 * square).log1p() - 1.5
    return torch.stack([signed, size * seen, (1 - seen).expand_as(size)])


def log_cell(noise: Noise, low: Tensor, high: Tensor | None, log_width: Tensor) -> Tensor:
    """Return the log mass of cells. That of a narrow one is its density times its width."""
    if high is None:
        return noise.log_prob(low) + log_width
    margin = (NARROWEST - (high - low)).relu() / 2
    shortfall = (log_width - math.log(NARROWEST)).clamp_max(0)
    return noise.log_mass(low - margin, high + margin) + shortfall


def _project(weights: Tensor, features: Tensor, gates: Tensor | None) -> Tensor:
    """Apply weights (P, C, F) to features (B, S, F) times gates (B, N, F): (P, N, C, B, S)."""
    shape, rows = weights.shape[:2], weights.flatten(0, 1)
    if gates is None:
        return (rows @ features.flatten(0, 1).T).view(shape[0], 1, shape[1], *features.shape[:2])
    if len(gates) == 1:  # The points lie alike in all data sets.
        folded = weights[:, None] * gates[0, :, None]
        out = folded.flatten(0, 2) @ features.flatten(0, 1).T
        return out.view(*folded.shape[:3], *features.shape[:2])
    if features.shape[1] < len(rows):
        gated = gates.transpose(0, 1)[:, :, None] * features
        return (rows @ gated.flatten(0, 2).T).view(*shape, *gated.shape[:3]).transpose(1, 2)
    folded = weights[:, None] * gates[:, None, :, None]
    out = folded.flatten(1, 3) @ features.mT
    return out.view(*folded.shape[:4], -1).movedim(0, 3)


def _lagged(values: Tensor, count: int, axis: int = 0) -> Tensor:
    """Stack copies that are delayed by 1, ..., count along an axis, and start with zeros."""
    length = values.shape[axis]
    padded = pad(values, [0, 0] * (values.ndim - 1 - axis) + [count, 0])
    index = count - torch.arange(1, count + 1)[:, None] + torch.arange(length)
    copies = padded.index_select(axis, index.flatten())
    return copies.unflatten(axis, index.shape).movedim(axis, 0)


def _filter(
    coefficients: Tensor, residuals: Tensor, seen: Tensor, noise: Noise
) -> tuple[Tensor, Tensor]:
    """Integrate hidden residuals out by a Kalman filter, which is exact for normal noise.

    Returns a shift and a factor, such that (residual - shift) * factor follows the noise.
    """
    offsets, variances = noise.moments()
    mean = residuals.new_zeros(len(coefficients), *residuals.shape[1:])
    covariance, shifts, factors = mean * mean[:, None], [], []
    steps = coefficients.unbind(1), residuals, seen, offsets, variances
    for a, residual, is_seen, offset, variance in zip(*steps, strict=True):
        across = (covariance * a).sum(1)
        expected, total = (a * mean).sum(0) + offset, (a * across).sum(0).relu() + variance
        factors.append((variance / total).sqrt())
        shifts.append(expected - offset / factors[-1])
        # The new residual joins the state, the oldest leaves, and a seen one updates the rest.
        across = torch.cat([total[None], across[:-1]])
        lower = torch.cat([across[1:, None], covariance[:-1, :-1]], 1)
        gain = across * (is_seen / total)
        mean = torch.cat([expected[None], mean[:-1]]) + gain * (residual - expected)
        covariance = (torch.cat([across[None], lower]) - gain * across[:, None]).clamp(-1e12, 1e12)
    return torch.stack(shifts), torch.stack(factors)
