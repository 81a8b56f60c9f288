"""`Latent`: a parameter, a label or another hidden variable, with its training prior."""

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

    The network meets a continuous latent as z = probit(CDF(value)), which is standard normal
    under the prior and cannot leave its support, and a discrete one as the index of its class.
    """

    name: str
    prior: Marginal

    @property
    def num_classes(self) -> int:
        """The number of values of a discrete latent, and 0 for a continuous one."""
        return 0 if self.prior.classes is None else len(self.prior.classes)

    def encode(self, value: Tensor) -> Tensor:
        """Map float64 values to the network's space. Values outside the support give NaN."""
        prior = self.prior
        if isinstance(prior, Discrete):
            return prior.index(value).double().where(prior.log_prob(value).isfinite(), torch.nan)
        return prior.to_normal(value).masked_fill(
            (value < prior.low) | (value > prior.high), torch.nan
        )

    def decode(self, z: Tensor) -> Tensor:
        """Map from the network's space to float64 values."""
        if isinstance(self.prior, Discrete):
            return self.prior.classes[z.long()]
        return self.prior.from_normal(z)

    def log_prior(self, z: Tensor) -> Tensor:
        """Return the prior's log-probability in the network's space."""
        if isinstance(self.prior, Discrete):
            return self.prior.probs[z.nan_to_num().long()].log()
        return normal_log_prob(z)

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
        return float(self.prior.to_normal(ends).diff()) / 3

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The range that training covers: the support, less any tail that is rarely drawn."""
        if self.num_classes:
            return self.prior.low, self.prior.high
        values = self.prior.from_normal(torch.tensor([-REACH, 0, REACH], dtype=torch.float64))
        low, _, high = values.tolist()
        log_prob = self.prior.log_prob(values)
        thin = log_prob < log_prob[1] - 3
        return low if thin[0] else self.prior.low, high if thin[2] else self.prior.high

    @cached_property
    def _edges(self) -> Tensor:
        levels = torch.linspace(0, 1, BINS + 1, dtype=torch.float64)
        return self.prior.from_normal(torch.special.ndtri(levels).clamp(-8, 8))
