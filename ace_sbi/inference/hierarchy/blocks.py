"""`Blocks`: what is left of the posterior's own prior in a hierarchy, block by block."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from ..._tables import quoted
from ...priors import Prior, Remainder, fill_remainders, normal_log_prob
from ...priors.convert import Block
from ...priors.joint import Joint
from ..estimator import ACEEstimator
from .laws import Laws

NODES, WIDER = 512, 1.3  # Of the quadrature that finds a population's mass within walls.


class Blocks:
    """The priors of shared parameters and of those without a population, and any walls on the rest.

    Args:
        estimator: The posterior.
        shared, governed: The columns with one value for all groups, and those with a population.
    """

    def __init__(self, estimator: ACEEstimator, shared: list[int], governed: list[int]) -> None:
        self.product, self.latents = estimator.product, estimator.net.schema.latents
        self._shared: list[tuple[Block, list[int]]] = []
        self._own: list[tuple[Block, list[int]]] = []
        self._walls: list[tuple[Joint, list[int]]] = []
        fixed, smooth = self.product.fixed, {i for i in governed if self.product.movable[i]}
        for block, run, free in _blocks(estimator.prior, fixed):
            if free.isdisjoint([*shared, *governed]):
                self._own.append((block, run))
            elif free.issubset(shared):
                self._shared.append((block, run))
            elif not free.issubset(governed):
                raise _tied(estimator.prior, run)
        for block, run, free in _blocks(estimator.record.prior, fixed):
            if isinstance(block, Joint) and not block.fills_box:
                if free.issubset(smooth):
                    self._walls.append((block, run))
                elif not (free.issubset(shared) or free.isdisjoint([*shared, *governed])):
                    raise _tied(estimator.prior, run)
        size = max((len(run) for _, run in self._walls), default=1)
        levels = torch.quasirandom.SobolEngine(size, True, 0).draw(NODES, dtype=torch.float64)
        self._nodes = torch.special.ndtri(levels.clamp(1e-9, 1 - 1e-9))[:, None, None]

    def log_prob(self, laws: Laws, z: Tensor, theta: Tensor) -> Tensor:
        """Return each group's term (S, G) at points (S, G, L), with its part of the shared one."""
        total = self._log_blocks(self._own, z, theta)
        total += self._log_blocks(self._shared, z[:, :1], theta[:, :1]) / z.shape[1]
        for block, run in self._walls:
            total += _log_inside(block, theta[..., run]) - self._log_mass(block, run, laws)
        return total

    def inside(self, theta: Tensor) -> Tensor:
        """Tell which parameters (S, L) lie within the walls."""
        terms = (_log_inside(block, theta[:, run]) for block, run in self._walls)
        return sum(terms, theta.new_zeros(len(theta))) > -torch.inf

    def _log_blocks(
        self, blocks: list[tuple[Block, list[int]]], z: Tensor, theta: Tensor
    ) -> Tensor:
        total = z.new_zeros(z.shape[:2])
        for block, run in blocks:
            total += block.log_prob(theta[..., run].flatten(0, 1)).view(total.shape)
            for i in run:
                total -= self.latents[i].log_jacobian(theta[..., i], z[..., i])
        return total

    def _log_mass(self, block: Joint, run: list[int], laws: Laws) -> Tensor:
        """Return the log share (S, G or 1) of the populations that lies within a block's walls."""
        columns, log_weights = [], self._nodes.new_zeros(())
        for i, nodes in zip(run, self._nodes.unbind(-1), strict=False):
            if i in laws:
                mean, deviation = laws[i].normal()
                z = mean + WIDER * deviation * nodes
                columns.append(self.latents[i].decode(z))
                log_weights = (
                    log_weights + laws[i].log_prob(z, columns[-1]) - normal_log_prob(nodes)
                )
            else:
                columns.append(nodes.new_tensor(self.product.fixed.get(i, torch.nan)))
        rows = torch.stack(torch.broadcast_tensors(*columns), -1)
        inside = _log_inside(block, fill_remainders(block.marginals, rows))
        return (log_weights.log_softmax(0) + inside).logsumexp(0)


def _blocks(prior: Prior, fixed: Collection[int]) -> Iterator[tuple[Block, list[int], set[int]]]:
    """Yield each block with its columns, and those of them that can vary, if there are any."""
    first = 0
    for block in prior.blocks:
        run = list(range(first, first := first + len(block.marginals)))
        if free := {
            i for i in run if not (i in fixed or isinstance(prior.marginals[i], Remainder))
        }:
            yield block, run, free


def _log_inside(block: Joint, rows: Tensor) -> Tensor:
    return block.log_inside(rows.flatten(0, -2)).view(rows.shape[:-1])


def _tied(prior: Prior, run: list[int]) -> ValueError:
    return ValueError(
        f"The prior ties {quoted(prior.names[i] for i in run)} together, so it is unclear what is "
        "left of it for some of them. Give them all a population, or share them all, or leave them "
        "all to that prior. Otherwise train with independent priors."
    )
