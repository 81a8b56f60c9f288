"""sbi's sequential NPE on a published case, run as an experienced user would."""

import torch
from sbi.inference import NPE
from torch import Tensor
from torch.distributions import Independent, Normal

from ace_sbi.priors import Prior

from .methods import quietly
from .published import Case

ROUNDS = 5
WIDEST_LOG = 30.0


def sequential_npe(case: Case, budget: int, count: int) -> Tensor:
    """Return `count` draws after five equal rounds with a spline flow, for positive data.

    The flow sees the logarithm of the data, and the parameters as normal scores of their priors.
    Heavy tails then do not spoil its z-scores, and no mass leaks out of the prior.
    """
    marginals = Prior.of(case.prior).marginals

    def parameters(z: Tensor) -> Tensor:
        return torch.stack([m.from_normal(z[:, i].double()) for i, m in enumerate(marginals)], 1)

    def logarithms(x: Tensor) -> Tensor:
        x = x.double().flatten(1)
        logs = x.log1p() if torch.equal(x, x.round()) else x.log()
        return logs.nan_to_num(-WIDEST_LOG).clamp(-WIDEST_LOG, WIDEST_LOG).float()

    proposal = prior = Independent(Normal(torch.zeros(len(marginals)), 1.0), 1)
    with quietly():
        inference = NPE(prior, "nsf", show_progress_bars=False)
        for _ in range(ROUNDS):
            z = proposal.sample((budget // ROUNDS,))
            x = logarithms(case.simulator(parameters(z)))
            inference.append_simulations(z, x, proposal=proposal).train()
            proposal = inference.build_posterior().set_default_x(logarithms(case.observation[None]))
        return parameters(proposal.sample((count,), show_progress_bars=False))
