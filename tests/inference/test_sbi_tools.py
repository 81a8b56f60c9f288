"""sbi's own tools give right results on our posteriors, with and without a new prior."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import pytest
import torch
from sbi.analysis import ActiveSubspace, conditional_corrcoeff, conditional_pairplot, pairplot
from sbi.diagnostics import check_sbc, check_tarp, run_sbc, run_tarp
from sbi.diagnostics.lc2st import LC2ST
from sbi.inference import (
    EnsemblePosterior,
    ImportanceSamplingPosterior,
    MCMCPosterior,
    posterior_estimator_based_potential,
    simulate_for_sbi,
)
from sbi.utils import RestrictedPrior, get_density_thresholder
from torch.distributions import MultivariateNormal

from ace_sbi.simulators import OUP
from tests.tolerance import approx

NEW = MultivariateNormal(torch.tensor([0.2, -0.3]), 0.03 * torch.tensor([[1, 0.9], [0.9, 1]]))


class Case(NamedTuple):
    posterior: object
    prior: object
    exact: MultivariateNormal

    def assert_right(self, draws):
        assert draws.mean(0) == approx(self.exact.mean, abs=0.03)
        assert draws.std(0) == approx(self.exact.stddev, rel=0.25)


@pytest.fixture(params=["training prior", "new prior"])
def case(request, posterior, shift):
    posterior.set_default_x(shift.x)
    if request.param == "training prior":
        return Case(posterior, shift.prior, MultivariateNormal(shift.x, 0.01 * torch.eye(2)))
    covariance = (NEW.precision_matrix + 100 * torch.eye(2)).inverse()
    mean = covariance @ (NEW.precision_matrix @ NEW.mean + 100 * shift.x)
    return Case(posterior.with_prior(NEW), NEW, MultivariateNormal(mean, covariance))


def test_sbc_and_tarp_pass(case, shift):
    theta = case.prior.sample((300,))
    x = shift.simulate(theta)
    ranks, draws = run_sbc(theta, x, case.posterior, 300, show_progress_bar=False)
    assert (check_sbc(ranks, theta, draws, 300)["ks_pvals"] > 0.005).all()
    coverage, levels = run_tarp(
        theta, x, case.posterior, num_posterior_samples=300, show_progress_bar=False
    )
    assert (coverage - levels).abs().max() < 0.1
    assert check_tarp(coverage, levels, len(theta))[1] > 0.05


def test_lc2st_tells_our_posterior_from_a_shifted_one(case, shift):
    theta = case.prior.sample((1000,))
    x = shift.simulate(theta)

    def statistic(offset):
        draws = case.posterior.sample_batched((1,), x)[0] + offset
        test = LC2ST(
            theta,
            x,
            draws,
            classifier="random_forest",
            classifier_kwargs={"min_samples_leaf": 25, "n_estimators": 30},
        )
        test.train_on_observed_data()
        return test.get_statistic_on_observed_data(case.posterior.sample((500,)) + offset, shift.x)

    assert statistic(0) < min(0.01, statistic(0.3) / 3)


def test_plots_and_conditional_correlation(case):
    limits = torch.stack([case.exact.mean - 0.4, case.exact.mean + 0.4], 1)
    condition = case.exact.mean[None]
    _, marginal = pairplot(case.posterior.sample((4000,)), limits=limits, diag="kde")
    _, conditional = conditional_pairplot(case.posterior, condition, limits)
    for axes in (marginal, conditional):
        places, heights = axes[0, 0].lines[0].get_data()
        assert places[heights.argmax()] == approx(case.exact.mean[0], abs=0.05)
    plt.close("all")
    exact = case.exact.covariance_matrix[0, 1] / case.exact.stddev.prod()
    assert conditional_corrcoeff(case.posterior, limits, condition)[0, 1] == approx(exact, abs=0.12)


def test_ensemble(case, shift):
    ensemble = EnsemblePosterior([case.posterior, case.posterior]).set_default_x(shift.x)
    draws = ensemble.sample((2000,))
    case.assert_right(draws)
    torch.testing.assert_close(ensemble.log_prob(draws), case.posterior.log_prob(draws))


def test_potential_with_mcmc_and_importance_sampling(case, shift):
    estimator, prior = case.posterior.posterior_estimator, case.posterior.prior
    potential, transform = posterior_estimator_based_potential(estimator, prior)
    mcmc = MCMCPosterior(potential, prior, transform, num_chains=30, warmup_steps=10, thin=1)
    weighted = ImportanceSamplingPosterior(potential, prior, transform, oversampling_factor=300)
    for sampler in (mcmc, weighted):
        case.assert_right(sampler.sample((600,), x=shift.x, show_progress_bars=False))


def test_simulate_for_sbi_draws_from_the_posterior(case, shift):
    theta, x = simulate_for_sbi(shift.simulate, case.posterior, 1000, show_progress_bar=False)
    case.assert_right(theta)
    assert (x - theta).std() == approx(0.1, rel=0.1)


def test_our_simulators_run_in_simulate_for_sbi():
    _, x = simulate_for_sbi(OUP(), OUP().prior, 20, show_progress_bar=False)
    assert (x[:, 0] == 10).all()


def test_active_subspace_finds_the_precision(case):
    subspace = ActiveSubspace(case.posterior)
    values, _ = subspace.find_directions(
        posterior_log_prob_as_property=True, norm_gradients_to_prior=False
    )
    assert values == approx(torch.linalg.eigvalsh(case.exact.precision_matrix), rel=0.4)


def test_restricted_prior_covers_the_posterior(case, shift):
    accept = get_density_thresholder(case.posterior, 0.01, num_samples_to_estimate_support=10_000)
    assert accept(case.exact.sample((2000,))).float().mean() > 0.96
    draws = RestrictedPrior(shift.prior, accept).sample((300,), print_rejected_frac=False)
    assert (draws - case.exact.mean).norm(dim=1).max() < 0.45
