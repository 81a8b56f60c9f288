"""`Region`: where rounds have simulated, and how densely."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from .proposal import Proposal

PLAIN = "level", "from_prior", "most_log_ratio", "observation"
STEEPNESS = 6.0


@dataclass(frozen=True)
class Region:
    """The distribution of the parameters that a network was trained on, if it is not the prior.

    Inside the region it is the sum of the rounds' proposals and of the prior, each times its number
    of draws. All densities are of `Latent.to_score`.

    Attributes:
        proposals: The sum of the proposals.
        from_prior: The number of draws from the prior.
        window, level: The region is where the window has a log density above the level.
        most_log_ratio: The value of log(prior / simulations) beyond which those are sparse.
        observation: A digest of the observation that the rounds closed in on.
    """

    proposals: Proposal
    from_prior: int
    window: Proposal
    level: float
    most_log_ratio: float = 0.0
    observation: str | None = None

    def log_density(self, scores: Tensor, log_prior: Tensor) -> Tensor:
        """Return the log density of simulations (...) at scores (..., L), given the prior's."""
        proposed = self.proposals.log_prob(scores)
        if not self.from_prior:
            return proposed
        return torch.logaddexp(proposed, log_prior + math.log(self.from_prior))

    def overshoot(self, scores: Tensor) -> Tensor:
        """Return by how many nats (...) scores (..., L) lie outside. It is negative inside."""
        return self.level - self.window.log_prob(scores)

    def log_fading(self, scores: Tensor) -> Tensor:
        """Return 0 inside, and a steep fall outside, where a model may extrapolate wildly."""
        return -STEEPNESS * self.overshoot(scores).relu()

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the description and the tensors for `unpack`."""
        tensors = {
            f"region.{part}.{name}": tensor
            for part in ("proposals", "window")
            for name, tensor in getattr(self, part).tensors.items()
        }
        return {name: getattr(self, name) for name in PLAIN}, tensors

    @classmethod
    def unpack(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """Undo `pack`."""
        proposals, window = (
            Proposal(*(tensors[f"region.{part}.{name}"] for name in Proposal.__match_args__))
            for part in ("proposals", "window")
        )
        return cls(proposals=proposals, window=window, **description)
