"""The heads' distributions, against torch's and SciPy's."""

import pytest
import torch
from scipy import stats
from torch import distributions as td

from ace_sbi.network import Classes, Mixture
from tests.tolerance import approx


@pytest.mark.parametrize("seed", range(3))
def test_mixture_scores_and_draws_as_torchs_does(seed):
    generator = torch.Generator().manual_seed(seed)
    ours = Mixture(torch.randn(12, 1, generator=generator))
    components = td.Normal(ours.loc[:, 0].double(), ours.log_scale[:, 0].double().exp())
    theirs = td.MixtureSameFamily(td.Categorical(logits=ours.logits[:, 0].double()), components)
    draws = ours.draw(torch.Size([20_000]), generator)
    torch.testing.assert_close(ours.log_prob(draws), theirs.log_prob(draws).float())
    assert stats.kstest(draws, lambda x: theirs.cdf(torch.tensor(x)).numpy()).pvalue > 0.01
    assert [ours.mean.item(), ours.variance.item()] == approx(
        [theirs.mean, theirs.variance], rel=1e-4
    )
    for width in (1e-6, 1e-2, 0.3, 60.0):
        start = draws[:100].double()
        exact = (theirs.cdf(start + width) - theirs.cdf(start)).log().float()
        found = ours.log_cell(start.float(), torch.full((100,), width))
        torch.testing.assert_close(found, exact, rtol=0, atol=5e-3)


def test_far_tails_keep_their_scores_and_gradients():
    parameters = torch.zeros(3, 2, requires_grad=True)
    normal, start = Mixture(parameters), torch.tensor([20.0, -21.0])
    scores = normal.log_cell(start, torch.ones(2))
    assert scores.tolist() == approx([stats.norm.logsf(20)] * 2)
    assert torch.autograd.grad(scores.sum(), parameters)[0].isfinite().all()
    assert normal.normal_score(start, torch.ones(2)).tolist() == approx([20, -20], rel=1e-4)


def test_classes_are_drawn_by_their_masses():
    masses = torch.tensor([0.1, 0.0, 0.6, 0.3])
    classes = Classes(masses.log()[:, None])
    draws = classes.draw(torch.Size([20_000]), torch.Generator().manual_seed(0))
    assert draws.long().bincount() / 20_000 == approx(masses, abs=0.01)
    assert classes.log_prob(torch.arange(4.0)).exp() == approx(masses)


@pytest.mark.parametrize(("start", "width"), [(-60.0, 60.006), (2.8, 57.2), (1.0, 0.013)])
def test_gradients_stay_finite_far_from_sharp_components(start, width):
    generator = torch.Generator().manual_seed(0)
    parameters = 3 * torch.randn(9, 5000, generator=generator)
    parameters[6:] -= 6
    mixture = Mixture(parameters.requires_grad_())
    mixture.log_cell(torch.full((5000,), start), torch.full((5000,), width)).sum().backward()
    assert parameters.grad.isfinite().all()


def test_tilted_draws_follow_the_product():
    mixture = Mixture(torch.tensor([0.0, 1, -1, 1, -0.5, 0])[:, None])
    edges, factors = torch.tensor([[-torch.inf, -1, 0.5, 2, torch.inf], [0, 3, 0.5, 0, 0]]).double()
    generator = torch.Generator().manual_seed(0)
    draws, log_mass = mixture.draw_tilted(edges, factors[:4], torch.Size([40_000]), generator)
    grid = torch.linspace(-1, 2, 6001)
    density = mixture.log_prob(grid).exp() * torch.where(grid < 0.5, 3, 0.5)
    assert log_mass[0].exp() == approx(torch.trapezoid(density, grid), rel=1e-3)
    assert draws.mean() == approx((density * grid).sum() / density.sum(), abs=0.015)
    assert -1 <= draws.min() <= draws.max() <= 2


def test_quadrature_has_the_mixtures_moments():
    mixture = Mixture(torch.randn(9, 5, generator=torch.Generator().manual_seed(0)))
    values, weights = mixture.quadrature()
    torch.testing.assert_close((weights * values).sum(0), mixture.mean)
    torch.testing.assert_close((weights * (values - mixture.mean) ** 2).sum(0), mixture.variance)
