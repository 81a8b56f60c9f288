"""`LinearPath`: a linear regression of the latents on the data, beside the transformer."""

import math

import torch
from torch import Tensor, nn

from .._random import generator_for, seeded
from ..variables import Batch, Schema
from .architecture import Architecture, Part
from .masks import any_true

MOST_COLUMNS = 64  # Each data set with gaps costs a Cholesky factor of this size.
MOST_ROWS = 20_000
NORMAL = 0.995  # A column whose z-scores and normal scores correlate this well counts as normal.
LEAST_VARIANCE = 1e-4
CURVED = 0.15  # The share of a line's residual variance that a curve must explain to count.
RANDOM_FEATURES = 48


class LinearPath(Part):
    """The posterior that the latents would have if they and the data were jointly normal.

    The latent head describes what this leaves over, in units of its deviation. Unlike a
    transformer, a line goes on beyond the simulations, and places a narrow peak precisely. Each
    latent learns how much of it to use, starting from none if its regression is plainly curved.

    The columns are the entries of x on a grid, and the channels' means over independent trials.
    """

    normal: Tensor
    mean: Tensor
    within: Tensor
    covariance: Tensor
    cross: Tensor
    slopes: Tensor
    variance: Tensor

    def __init__(self, schema: Schema, architecture: Architecture) -> None:
        super().__init__(schema, architecture)
        size, count = len(schema.scale.center), len(schema.latents)
        sizes = {"normal": size, "mean": size, "within": size, "variance": count}
        matrices = {"covariance": (size, size), "cross": (size, count), "slopes": (size, count)}
        for name, shape in (sizes | matrices).items():
            self.register_buffer(name, torch.zeros(shape))
        self.gates = nn.Parameter(torch.ones(count, 2))
        self.to_token = nn.Parameter(0.3 * torch.randn(count, 2, self.width))

    @classmethod
    def suits(cls, schema: Schema, examples: Batch) -> bool:
        """Tell whether the data have few columns of fixed meaning, in which a latent is linear."""
        layout, size = schema.layout, len(schema.scale.center)
        by_entry = size == math.prod(layout.join(examples.context[:1, ..., None]).shape)
        trials = layout.independent and not layout.location_size
        if size > MOST_COLUMNS or not (trials or (layout.ordered and by_entry)):
            return False
        with seeded(0):
            path = cls(schema, Architecture())
        path.fit(examples)
        return bool(path.gates.any())

    @torch.no_grad()
    def fit(self, examples: Batch) -> None:
        """Estimate the moments from examples with their latents, by ridge regression."""
        features, context = self._by_column(examples)
        z, scores = (
            _centered(part, context) for part in (_untamed(features[..., 0]), features[..., 1])
        )
        fit = (z * scores).sum((0, 1)) / (z.norm(dim=(0, 1)) * scores.norm(dim=(0, 1)) + 1e-12)
        self.normal.copy_(fit > NORMAL)
        values = self._values(features, context)
        self.mean.copy_(values.sum((0, 1)) / context.sum((0, 1)).clamp_min(1))
        x, counts = (part.double() for part in self._columns(examples))
        squares = ((values - self.mean - x[:, None]).square() * context).sum((0, 1))
        within = squares / (counts - 1).clamp_min(0).sum(0).clamp_min(1)

        # Gaps are filled with the mean, which keeps the covariance positive definite.
        continuous = torch.tensor([not latent.num_classes for latent in self.schema.latents])
        y = (examples.latents.nan_to_num() * continuous).double()
        rows = (counts > 0).all(1)
        rows = rows if rows.sum() > max(len(x) / 4, 10 * x.shape[1]) else torch.ones_like(rows)
        x, y, most = x[rows], y[rows], counts[rows].mean(0).clamp_min(1)
        covariance, cross = x.T @ x / len(x), x.T @ y / len(x)
        covariance += _ridge(covariance, cross, y.square().mean(0), len(x)) * torch.eye(len(cross))
        slopes = torch.linalg.solve(covariance, cross)
        self.within.copy_(within)
        self.covariance.copy_(covariance - (within / most).diag())
        self.cross.copy_(cross)
        self.slopes.copy_(slopes)
        self.variance.copy_(y.square().mean(0).where(continuous, 1.0))
        self.gates.copy_((continuous & (_curvature(x, y, slopes) < CURVED))[:, None])

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each latent's shift and log scale (B, L, 2), and their part of its token."""
        x, counts = self._columns(batch)
        if self.schema.layout.ordered and not any_true(counts == 0):
            mean, explained = x @ self.slopes, (self.cross * self.slopes).sum(0).expand(len(x), -1)
        else:
            # A column with no value has so much noise that it says nothing.
            noise = (self.within / counts).where(counts > 0, 1e6)
            root = torch.linalg.cholesky_ex(self.covariance + noise.diag_embed()).L
            sides = torch.cat([x[..., None], self.cross.expand(len(x), -1, -1)], -1)
            white = torch.linalg.solve_triangular(root, sides, upper=False)
            mean, explained = (
                (white[..., :1] * white[..., 1:]).sum(1),
                white[..., 1:].square().sum(1),
            )
        log_scale = (self.variance - explained).clamp_min(LEAST_VARIANCE).log() / 2
        moments = torch.stack([mean, log_scale], -1).nan_to_num(0.0, 0.0, 0.0)
        return moments * self.gates, (moments.clamp(-3, 3)[..., None] * self.to_token).sum(2)

    def _columns(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each column's centred mean (B, M), and the number of values in it."""
        features, context = self._by_column(batch)
        counts = context.sum(1).to(features)
        total = self._values(features, context).sum(1) - counts * self.mean
        return total / counts.clamp_min(1), counts

    def _values(self, features: Tensor, context: Tensor) -> Tensor:
        """Normal scores are bounded, so a column that is normal already is read as it is."""
        return _untamed(features[..., 0]).where(self.normal > 0, features[..., 1]) * context

    def _by_column(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the features (B, n, M, 2) and the context (B, n, M) of n values in each column."""
        join, shape = self.schema.layout.join, (len(batch), -1, len(self.mean))
        return join(batch.features).reshape(*shape, 2), join(batch.context[..., None]).reshape(
            shape
        )


def _untamed(z: Tensor) -> Tensor:
    return 3 * (z / 3).sinh()


def _centered(values: Tensor, context: Tensor) -> Tensor:
    return (values - (values * context).sum((0, 1)) / context.sum((0, 1)).clamp_min(1)) * context


def _curvature(x: Tensor, y: Tensor, slopes: Tensor) -> Tensor:
    """Return the adjusted share (L,) of the residual variance that random features explain."""
    residuals, inputs = y - x @ slopes, torch.cat([x, x @ slopes], 1)
    size = min(RANDOM_FEATURES, len(x) // 4)
    noise = torch.randn(inputs.shape[1] + 1, size, generator=generator_for(0), dtype=x.dtype)
    features = (inputs @ noise[1:] / inputs.shape[1] ** 0.5 + noise[0]).tanh()
    basis = torch.linalg.qr(torch.cat([x, features], 1)).Q
    share = (basis.T @ residuals).square().sum(0) / residuals.square().sum(0).clamp_min(1e-30)
    return 1 - (1 - share) * len(x) / max(1, len(x) - size)


def _ridge(covariance: Tensor, cross: Tensor, variance: Tensor, count: int) -> Tensor:
    """Choose the ridge by generalised cross-validation."""
    values, vectors = torch.linalg.eigh(covariance)
    ridges = torch.logspace(-4, 1, 21, dtype=torch.float64)[:, None]
    kept = values / (values + ridges)
    explained = ((2 - kept) / (values + ridges)) @ (vectors.T @ cross).square()
    inflation = (1 - kept.sum(1, keepdim=True) / count).clamp_min(1e-3).square()
    return ridges[((variance - explained).clamp_min(1e-12) / inflation).log().sum(1).argmin()]
