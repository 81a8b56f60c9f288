"""`Regressors`: the functions of the parameters that a likelihood is linear in."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from ..priors import normal_cdf
from ..variables import Latent

KNOTS, REACH = 1025, 8.0  # The table covers normal scores within ±REACH.
MOST_INDICATORS = 16
LEAST_BEND = 0.003  # In deviations. Less is lost among the rounding errors of float32.
SPLIT = 2.4  # After rounds, a parameter with a lower kurtosis has several modes.
TIED = 0.5  # The correlation from which parameters are whitened together.
FARTHEST = 30.0  # In standard deviations. Only heavy-tailed priors reach it.


class Regressors(nn.Module):
    """Each parameter's value, rank and logarithm, or the indicators of its classes.

    The rank is the prior's CDF if the prior is bounded, and else the normal score.
    They are standardised, and read from a table, since a prior's quantile function may be slow.

    Args:
        count: The number F of regressors.
        knots: The length of the table.
    """

    column: Tensor  # (F,): the parameter that each one reads
    slope: Tensor  # (F, 1): the place in the table is slope * z + offset
    offset: Tensor
    table: Tensor  # (F, knots)
    mixing: Tensor | None  # (F, F): after rounds, what makes them uncorrelated

    def __init__(self, count: int, knots: int, mixed: bool = False) -> None:
        super().__init__()
        self.register_buffer("mixing", torch.eye(count).float() if mixed else None)
        self.register_buffer("column", torch.zeros(count, dtype=torch.long))
        for name, size in (("slope", 1), ("offset", 1), ("table", knots)):
            self.register_buffer(name, torch.zeros(count, size, dtype=torch.float32))

    @classmethod
    def fit(cls, latents: Sequence[Latent], z: Tensor, mixed: bool = False) -> Self:
        """Choose and standardise the regressors for the parameters z (B, L) of simulations."""
        knots = max(KNOTS, *(latent.num_classes for latent in latents))
        split = (z.pow(4).mean(0) < SPLIT) & mixed
        tables = [
            _candidates(latent, knots, bool(s)) for latent, s in zip(latents, split, strict=True)
        ]
        every = cls(sum(map(len, tables)), knots)
        every.column = torch.tensor([i for i, table in enumerate(tables) for _ in table])
        smooth = torch.tensor([[not latent.num_classes] for latent in latents])[every.column]
        every.slope = torch.where(smooth, (knots - 1) / (2 * REACH), 1.0).float()
        every.offset = (smooth * (knots - 1) / 2).float()
        every.table = torch.cat(tables)

        values = every(z.double())
        mean, deviation = values.mean(1, keepdim=True), values.std(1, keepdim=True)
        table = (every.table - mean) / deviation
        every.table = table.clamp(-FARTHEST, FARTHEST).nan_to_num().float()
        # The rank of a uniform or a normal parameter, say, only repeats its value.
        repeats = (values.corrcoef().view(len(values), -1).abs() > 1 - 1e-6).tril(-1).any(1)
        kept = ~repeats & (deviation[:, 0] > 0)
        kept[0] = True
        every._keep(kept)
        if mixed:
            every._decorrelate(z.double())
        return every

    def forward(self, z: Tensor) -> Tensor:
        """Map encoded parameters (n, L) to regressors (F, n)."""
        place = torch.addcmul(self.offset, self.slope, z.T.to(self.table.dtype)[self.column])
        below = place.detach().nan_to_num().clamp(0, self.table.shape[1] - 2).floor_()
        index = below.long()
        ends = self.table.gather(1, index), self.table[:, 1:].gather(1, index)
        values = torch.lerp(*ends, place - below)
        return values if self.mixing is None else self.mixing @ values

    def _keep(self, kept: Tensor) -> None:
        for name, buffer in self.named_buffers():
            setattr(self, name, buffer[kept])

    def _decorrelate(self, z: Tensor) -> None:
        """Whiten the parameters, and leave of their other functions only how those bend.

        Near a posterior the parameters are correlated, and the data depend most on the directions
        in which they vary least.
        """
        values, rows = self(z).double(), torch.arange(len(self.column))
        bends, kept = torch.eye(len(values), dtype=torch.float64), torch.zeros_like(rows).bool()
        # Each parameter's most nearly normal function stands for it.
        likeness = (values * (z - z.mean(0)).T[self.column]).mean(1).abs()
        main = torch.zeros_like(kept)
        for column in self.column.unique():
            own = rows[self.column == column]
            own = own[likeness[own].argsort(descending=True)]
            main[own[0]] = True
            for i in own:
                earlier = bends[kept & (self.column == column)]
                bends[i] -= (earlier @ values @ values[i] / len(z)) @ earlier
                if (left := (bends[i] @ values).square().mean().sqrt()) > LEAST_BEND:
                    bends[i], kept[i] = bends[i] / left, True
        # A parameter that is tied to no other stays itself, since a sparse law may need it alone.
        main &= ((values @ values[main].T).abs() > TIED * len(z)).sum(1) > 1
        variances, axes = torch.linalg.eigh(values[main] @ values[main].T / len(z))
        bends[main] = axes * (variances + LEAST_BEND**2).rsqrt() @ axes.T @ bends[main]
        self._keep(kept)
        self.mixing = bends[kept][:, kept].float()


def _candidates(latent: Latent, knots: int, split: bool) -> Tensor:
    """Tabulate the functions (F, knots) of one parameter."""
    if classes := latent.num_classes:
        z = torch.arange(knots).clamp_max(classes - 1).double()
    else:
        z = torch.linspace(-REACH, REACH, knots, dtype=torch.float64)
    value = latent.decode(z).nan_to_num()
    # Normal scores stretch the ends of a bounded prior, where few simulations lie, without limit.
    bounded = not classes and math.isfinite(latent.prior.high - latent.prior.low)
    rows = [value - value.median(), normal_cdf(latent.to_score(z)) if bounded else z]
    if value.min() >= 0 and (not classes or value.min() > 0):
        rows.append(value.clamp_min(1e-300).log())
    if split and not classes:  # Too few simulations lie between modes for a network to find a bend.
        rows.append(z.square())
    if 2 < classes <= MOST_INDICATORS:
        rows.extend((z == index).double() for index in range(classes))
    return torch.stack(rows).clamp(-1e100, 1e100)
