"""The mixtures that rounds draw from, and the latents that zoom in on them."""

import pytest
import torch
from scipy import stats

from ace_sbi.inference.data import Simulations
from ace_sbi.inference.data.explosions import censor_explosions
from ace_sbi.priors import Prior
from ace_sbi.variables import Data, Latent, Latents, Proposal
from tests.tolerance import approx

PRIOR = Prior.of({"a": stats.gamma(2), "k": stats.randint(0, 3), "b": stats.norm()})


@pytest.mark.parametrize("seed", range(3))
def test_a_proposal_draws_from_the_density_that_it_states(seed):
    generator = torch.Generator().manual_seed(seed)
    scores = 0.2 * torch.randn(2000, 3, generator=generator, dtype=torch.float64)
    scores[:, 1] = torch.arange(2000) % 2
    scores[:, 0] += 2 * scores[:, 1] - 1
    proposal = Proposal.fit(Latents.of(PRIOR), scores).with_mass(7)
    axis = torch.linspace(-3, 3, 151, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, torch.arange(3).double(), axis)
    mass, draws = proposal.log_prob(grid).exp() * 0.04**2, proposal.draw(20_000, generator)
    assert mass.sum() == approx(7, abs=0.01)
    for moment in (lambda s: s, lambda s: s[:, :1] * s):
        assert moment(draws).mean(0) == approx(mass @ moment(grid) / 7, abs=0.03)
    assert (draws[:, 0].abs() < 0.3).double().mean() < 0.005


def test_a_zoomed_latent_keeps_its_prior():
    latent = Latent("a", PRIOR.marginals[0], center=1.2, scale=0.01)
    values = torch.linspace(3, 4, 5, dtype=torch.float64)
    z = latent.encode(values)
    slope = (latent.encode(values + 1e-6) - z) / 1e-6
    assert latent.decode(z) == approx(values, rel=1e-6)
    assert latent.log_prior(z) + slope.log() == approx(stats.gamma(2).logpdf(values), abs=1e-3)


def test_only_what_follows_a_far_value_of_an_exploding_series_is_hidden():
    def censored(rates):
        x = (rates[:, None] ** torch.arange(50.0) + 0.1 * torch.randn(500, 50)).double()[..., None]
        origin = dict.fromkeys(("proposed", "offset", "lot"), torch.zeros(500))
        return x, censor_explosions(Simulations(x, **origin), Data(x[:1])).x

    x, kept = censored(torch.linspace(0.5, 2, 500))
    assert torch.equal(kept[:150], x[:150])
    assert kept.nan_to_num().max() < 20
    assert (kept[-1].isnan().byte().diff(dim=0) == 1).sum() == 1
    assert not censored(torch.linspace(0.5, 1, 500))[1].isnan().any()
