"""`Latent`: a parameter, a label or another hidden variable, with its training prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..priors import Discrete, Marginal, normal_log_prob

BINS = 100
REACH = 4.0  # In z. One simulation in 30,000 lies further out on each side.


@dataclass(frozen=True)
class Latent:
    """A named scalar with the prior that it follows in training.

    The score of a continuous latent is probit(CDF(value)), which is standard normal under the prior
    and cannot leave its support. That of a discrete one is the index of its class. The network
    meets z = (score - center) / scale, which is the score itself until rounds zoom in.
    """

    name: str
    prior: Marginal
    center: float = 0.0
    scale: float = 1.0

    @property
    def num_classes(self) -> int:
        """The number of values of a discrete latent, and 0 for a continuous one."""
        return 0 if self.prior.classes is None else len(self.prior.classes)

    def to_score(self, z: Tensor) -> Tensor:
        """Map from the network's space to scores."""
        return self.center + self.scale * z.double() if self._zoomed else z

    def from_score(self, score: Tensor) -> Tensor:
        """Map scores to the network's space."""
        return (score - self.center) / self.scale if self._zoomed else score

    def encode(self, value: Tensor) -> Tensor:
        """Map float64 values to the network's space. Values outside the support give NaN."""
        prior = self.prior
        if isinstance(prior, Discrete):
            return prior.index(value).double().where(prior.log_prob(value).isfinite(), torch.nan)
        outside = (value < prior.low) | (value > prior.high)
        return self.from_score(prior.to_normal(value).masked_fill(outside, torch.nan))

    def decode(self, z: Tensor) -> Tensor:
        """Map from the network's space to float64 values."""
        if isinstance(self.prior, Discrete):
            return self.prior.classes[z.long()]
        return self.prior.from_normal(self.to_score(z))

    def log_prior(self, z: Tensor) -> Tensor:
        """Return the prior's log-probability in the network's space."""
        if isinstance(self.prior, Discrete):
            return self.prior.probs[z.nan_to_num().long()].log()
        return normal_log_prob(self.to_score(z)) + math.log(self.scale)

    def log_jacobian(self, value: Tensor, z: Tensor) -> Tensor:
        """Return log |dz / d value|, which is -inf where the prior has no mass."""
        return self.prior.log_prob(value) - self.log_prior(z)

    def histogram(self, other: Marginal) -> Tensor:
        """Return the masses of another prior in `BINS` bins of equal training mass."""
        masses = other.cdf(self._edges).diff().clamp_min(0)
        return (masses / masses.sum()).float()

    def draw_within_reach(self, other: Marginal, count: int, generator: torch.Generator) -> Tensor:
        """Draw from the part of another prior that training covers."""
        (low, high), kept = self.reach, torch.empty(0, dtype=torch.float64)
        while len(kept) < count:
            values = other.draw(count, generator)
            covered = self.prior.log_prob(values).isfinite() & (low <= values) & (values <= high)
            kept = torch.cat([kept, values[covered]])
        return kept[:count]

    def spread(self, other: Marginal) -> float:
        """Return roughly the standard deviation of another prior in the network's space."""
        ends = other.from_normal(torch.tensor([-1.5, 1.5], dtype=torch.float64))
        return float(self.prior.to_normal(ends).diff()) / (3 * self.scale)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The range that training covers: the support, less any tail that is rarely drawn."""
        if self.num_classes:
            return self.prior.low, self.prior.high
        first, last = (self.center + side * REACH * self.scale for side in (-1, 1))
        scores = torch.tensor([min(first, -REACH), 0, max(last, REACH)], dtype=torch.float64)
        values = self.prior.from_normal(scores)
        low, _, high = values.tolist()
        log_prob = self.prior.log_prob(values)
        thin = log_prob < log_prob[1] - 3
        return low if thin[0] else self.prior.low, high if thin[2] else self.prior.high

    @property
    def _zoomed(self) -> bool:
        return (self.center, self.scale) != (0, 1)

    @cached_property
    def _edges(self) -> Tensor:
        levels = torch.linspace(0, 1, BINS + 1, dtype=torch.float64)
        return self.prior.from_normal(torch.special.ndtri(levels).clamp(-8, 8))
