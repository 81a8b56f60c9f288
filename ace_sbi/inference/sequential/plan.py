"""`Plan`: the parameters of one round, and how many each round gets."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...engine.storage import with_prefix
from ...priors import Prior
from ...variables import Latents, Proposal
from ..report import Round

FIRST_SHARE, SHARE, SEARCH_SHARE, LAST_SHARE = 0.15, 0.1, 0.04, 0.25  # Of the budget.
FOR_EACH_PARAMETER, FEWEST = 30, 150
CLOSE = 0.5  # In deviations. Posteriors that differ by less need no further small round.


@dataclass(frozen=True)
class Plan:
    """What a round simulates, and what the round before it found.

    Attributes:
        theta: The parameters (n, D), in the type that the simulator gets.
        proposal: What they were drawn from, with the number of draws as its mass; or the prior.
        zooming: Whether that is much narrower than the proposal before it.
        before, quantiles: The row of the round before in the report, and its posterior's quantiles.
    """

    theta: Tensor
    proposal: Proposal | None = None
    zooming: bool = True
    before: Round | None = None
    quantiles: Tensor | None = None

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the description and the tensors for `unpack`."""
        tensors = {name: part for name, part in vars(self).items() if isinstance(part, Tensor)}
        if self.proposal is not None:
            tensors |= {f"proposal.{name}": part for name, part in self.proposal.tensors.items()}
        return {"zooming": self.zooming, "before": self.before and asdict(self.before)}, tensors

    @classmethod
    def unpack(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """Undo `pack`."""
        proposal, before = with_prefix(tensors, "proposal."), description["before"]
        return cls(
            tensors["theta"],
            Proposal(**proposal) if proposal else None,
            description["zooming"],
            before and Round(**before),
            tensors.get("quantiles"),
        )


def first_size(budget: int, dimension: int, earlier: int) -> int:
    """Return the number of simulations to draw from the prior, given some `earlier` ones."""
    size = max(_least(budget, dimension), round(FIRST_SHARE * budget)) - earlier
    return min(budget, max(0, size))


def next_size(budget: int, left: int, last: Plan, plan: Plan) -> int:
    """Return the number of simulations for a plan that follows the last, if so many are `left`.

    Rounds stay small while they zoom in. After that, the last round gets all that is left. Unless
    the posteriors so far agree, one of middle size comes first, to compare it with.
    """
    change = plan.before.change if plan.before else None
    if not plan.zooming and (not last.zooming or (change is not None and change < CLOSE)):
        return left
    size = max(_least(budget, plan.theta.shape[1]), round(SHARE * budget))
    size = size if plan.zooming else max(size, round(0.4 * left))
    return size if left - size >= LAST_SHARE * budget else left


def search_size(budget: int, left: int, dimension: int) -> int:
    """Return the number of simulations for a round that only seeks stable parameters."""
    return min(left, max(_least(budget, dimension), round(SEARCH_SHARE * budget)))


def _least(budget: int, dimension: int) -> int:
    return max(1, min(budget // 5, max(FEWEST, FOR_EACH_PARAMETER * dimension)))


def draw_round(
    prior: Prior, proposal: Proposal, count: int, generator: torch.Generator
) -> tuple[Tensor, Proposal]:
    """Return `count` draws that the prior allows, and the proposal with the mass that it took."""
    latents, theta = Latents.of(prior), torch.empty(0, prior.dimension, dtype=torch.float64)
    allowed = torch.empty(0, dtype=torch.bool)
    while allowed.sum() < count:
        theta = torch.cat([theta, more := latents.decode(proposal.draw(2 * count, generator))])
        allowed = torch.cat([allowed, prior.log_prob(more).isfinite()])
    rows = allowed.nonzero()[:count, 0]
    return theta[rows], proposal.with_mass(int(rows[-1]) + 1)
