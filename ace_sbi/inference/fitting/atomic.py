"""The atomic loss (Greenberg et al., 2019), for simulations that came from a proposal."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..._random import integers
from ...network import Network
from ...priors import Prior
from ...training import LogLoss
from ...variables import Batch, Rows, Schema
from ..data import Simulations


@dataclass(frozen=True, eq=False)
class AtomicBatch(Batch):
    """A batch whose true latents are to be picked out from among others.

    Attributes:
        proposed: (B,), whether the latents came from a proposal.
        atoms: (B, A, L): the true latents, and then others that were drawn as they were.
        atom_log_prior: (B, A), their log density under the prior.
    """

    proposed: Tensor = field(kw_only=True)
    atoms: Tensor = field(kw_only=True)
    atom_log_prior: Tensor = field(kw_only=True)


class AtomicLoss(LogLoss):
    """Picks the true latents among the atoms by posterior / prior.

    The best picker is the posterior under the prior, wherever the atoms came from. Simulations
    from the prior keep their usual loss too, which pins the mass where atoms are scarce.
    """

    def latent_loss(self, network: Network, tokens: Tensor, batch: Batch) -> Tensor:
        assert isinstance(batch, AtomicBatch)
        scores = (network.latent_head(tokens, batch.atoms) * ~batch.latent_context[:, None]).sum(-1)
        picking = -(scores - batch.atom_log_prior).log_softmax(1)[:, 0]
        plain = ~batch.latent_context.any(1)
        if batch.histograms is not None:
            plain &= (batch.histograms == batch.histograms[..., :1]).all(-1).all(-1)
        return picking * plain - scores[:, 0] * ~batch.proposed


@dataclass(frozen=True, eq=False)
class AtomPool(Rows):
    """For each simulation, its latents and the range of rows from which its atoms come."""

    z: Tensor
    log_prior: Tensor
    proposed: Tensor
    first: Tensor
    count: Tensor

    @classmethod
    def of(cls, schema: Schema, prior: Prior, simulations: Simulations) -> "AtomPool":
        """Pool all simulations. Failed runs count too, since they were proposed like the rest."""
        theta = simulations.theta
        z = schema.encode_latents(theta)
        # Atoms must come from where the truth may have. Gaps or locations that differ between
        # rounds tell which round that was. Atoms from all rounds guard more widely.
        pool = simulations.offset * (not simulations.have_one_design)
        first, past = (torch.searchsorted(pool, pool, right=side) for side in (False, True))
        log_prior = schema.log_prior(prior, z, lambda: theta).nan_to_num(0.0, 0.0, 0.0).float()
        return cls(z.float(), log_prior, simulations.proposed, first, past - first)

    def attach(self, batch: Batch, rows: Tensor, generator: torch.Generator) -> AtomicBatch:
        """Return the batch of some rows with atoms drawn for each."""
        lots = integers(generator, 2**40, len(rows), 32 if self.z.shape[1] <= 4 else 16)
        atoms = torch.cat(
            [rows[:, None], self.first[rows, None] + lots % self.count[rows, None]], 1
        )
        proposed = self.proposed[rows]
        if batch.target is not None:
            # Of the distributions over data, only the likelihood is the same under every proposal.
            valid = ~proposed | batch.latent_context.all(1)
            batch = replace(batch, target=batch.target & valid[:, None, None])
        extra = {"atoms": self.z[atoms], "atom_log_prior": self.log_prior[atoms]}
        return AtomicBatch(**batch.tensors, proposed=proposed, **extra)
