"""`GroupLikelihood`: each group's posterior over the training prior, which is its likelihood."""

import copy

import torch
from torch import Tensor

from ..._random import moved
from ...engine import Belief, LikelihoodFactor
from ...engine.belief import DRAWS_AT_ONCE
from ...network import Classes, Mixture
from ...variables import Data
from ..estimator import ACEEstimator


class GroupLikelihood:
    """The likelihoods of G groups, each up to a constant. Points z are (S, G, L).

    Args:
        estimator: The posterior. A new prior on it plays no part here.
        data: The groups' data.
        simulated: Whether those are simulations, which need no checks.

    Attributes:
        cost: Roughly how many numbers are read in scoring one point for every group.
    """

    def __init__(self, estimator: ACEEstimator, data: Data, simulated: bool = False) -> None:
        self.estimator = estimator = estimator.under(prior_ratio=None)
        self.schema, self.size, record = estimator.net.schema, len(data), estimator.record
        if not simulated:
            estimator.condition(
                _first(data, record.most_points if record.format.exchangeable else None)
            )
        self._batches = [
            _Batch(rows, estimator.condition(part, simulated or len(rows) > 1 or not long))
            for rows, part, long in _split(estimator, data)
        ]
        self._order = torch.cat([batch.rows for batch in self._batches]).argsort()
        values = sum(batch.belief.data.x.numel() for batch in self._batches)
        self.cost = values + 10 * self.size * len(self.schema.latents)
        reach = torch.tensor([latent.reach for latent in self.schema.latents], dtype=torch.float64)
        low, high = self.schema.encode_latents(reach.T)
        movable = estimator.product.movable
        self._reach = low.where(movable, -torch.inf), high.where(movable, torch.inf)

    def __call__(self, z: Tensor) -> Tensor:
        """Return the log-likelihoods (S, G)."""
        scores = [self._score(batch, z[:, batch.rows].transpose(0, 1)) for batch in self._batches]
        return torch.cat(scores)[self._order].T

    def propose(self, z: Tensor, kept: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Redraw from the network the coordinates of z that are not `kept`, a mask of z's shape.

        Returns:
            The new points, and the log Hastings ratio (S, G).
        """
        new, ratio = z.clone(), z.new_empty(z.shape[:2])
        generator, step = (
            moved(generator, self.estimator.net.device),
            max(1, DRAWS_AT_ONCE // len(z)),
        )
        for batch in self._batches:
            for start in range(0, len(batch.rows), step):
                part = slice(start, start + step)
                rows = batch.rows[part]
                old, mask = z[:, rows].transpose(0, 1), kept[:, rows].transpose(0, 1)
                drawn, forward = _conditionals(batch.belief, part, old, mask, generator)
                _, backward = _conditionals(batch.belief, part, old, mask, None)
                new[:, rows], ratio[:, rows] = drawn.transpose(0, 1), (backward - forward).T
        return new, ratio

    def _score(self, batch: "_Batch", z: Tensor) -> Tensor:
        draws, prior = batch.belief.score(z), self.estimator.record.prior
        total = sum((factor.log_weight(draws) for factor in batch.factors), draws.log_posterior)
        total = total - self.schema.log_prior(prior, z, lambda: draws.theta)
        # Past the simulations, the network's tail over the prior's may grow without bound. The
        # prior's tail is therefore not divided out there.
        beyond = (z.square() - z.clamp(*self._reach).square()).sum(-1) / 2
        total = total - batch.network_share[:, None] * beyond
        return total.where(total < torch.inf, -torch.inf)


class _Batch:
    """Some groups that are scored together."""

    def __init__(self, rows: Tensor, belief: Belief) -> None:
        self.rows, self.belief = rows, belief
        # A factor remembers its encoding of the last data, so each batch has its own copy.
        self.factors = [copy.copy(factor) for factor in belief.product.factors]
        likelihoods = (f for f in self.factors if isinstance(f, LikelihoodFactor))
        strength = sum((f.strength(belief.data) for f in likelihoods), torch.zeros(len(rows)))
        self.network_share = (1 - strength).clamp_min(0)


def _split(estimator: ACEEstimator, data: Data) -> list[tuple[Tensor, Data, bool]]:
    """Batch groups whose lengths lie within a factor of √2, so that little is padding.

    One with more trials than any simulation had is pooled from parts, and comes alone.
    """
    record, count = estimator.record, len(data)
    if not record.format.any_length:
        return [(torch.arange(count), data, False)]
    lengths = (data.present * torch.arange(1, data.x.shape[1] + 1)).amax(1).clamp_min(1)
    keys = (2 * (lengths.max() / lengths).log2()).long()
    if record.format.exchangeable:
        keys = keys.where(data.present.sum(1) <= record.most_points, -1 - torch.arange(count))
    batches = [((keys == key).nonzero()[:, 0], bool(key < 0)) for key in keys.unique()]
    return [(rows, _first(data[rows], int(lengths[rows].max())), long) for rows, long in batches]


def _first(data: Data, points: int | None) -> Data:
    return data.map(lambda part: part[:, :points])


def _conditionals(
    belief: Belief, rows: slice, z: Tensor, kept: Tensor, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Score the coordinates of z (b, S, L) that are not kept. With a generator, draw them first."""
    z, total = z.clone(), z.new_zeros(z.shape[:2])

    def choose(i: int, conditional: Mixture | Classes) -> Tensor:
        if generator is not None:
            z[..., i] = z[..., i].where(
                kept[..., i], conditional.draw(total.shape, generator).cpu()
            )
        chosen = z[..., i].to(belief.network.device, torch.float32)
        total.add_(conditional.log_prob(chosen).cpu().masked_fill(kept[..., i], 0.0))
        return chosen

    belief.ancestral(choose, rows)
    return z, total
