"""Trained posteriors that several tests share. Most are of x = theta + 0.1 noise on [-1, 1]²."""

import pytest
import torch
from sbi.utils import BoxUniform

from ace_sbi import ACE
from tests.tolerance import approx


class Shift:
    """The problem, its usual observation, and what a right posterior looks like."""

    prior = BoxUniform(-torch.ones(2), torch.ones(2))
    x = torch.tensor([0.3, -0.5])

    @staticmethod
    def simulate(theta):
        return theta + 0.1 * torch.randn_like(theta)

    @classmethod
    def pairs(cls, count=2000, seed=0):
        torch.manual_seed(seed)
        theta = cls.prior.sample((count,))
        return theta, cls.simulate(theta)

    @classmethod
    def assert_right(cls, draws, columns=(0, 1)):
        for i in columns:
            assert draws[:, i].mean() == approx(cls.x[i], abs=0.03)
            assert 0.08 < draws[:, i].std() < 0.125

    @staticmethod
    def mass(posterior, x, side=600):
        """Return a grid over the box that is finer at its edges, and each cell's mass."""
        edges = -torch.linspace(0, torch.pi, side + 1, dtype=torch.float64).cos()
        axis, widths = (edges[1:] + edges[:-1]) / 2, edges.diff()
        grid = torch.cartesian_prod(axis, axis)
        mass = posterior.log_prob(grid, x).exp() * widths.outer(widths).flatten()
        return grid.float(), mass.float()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shift():
    return Shift


@pytest.fixture(scope="session")
def train():
    """Train with default settings, or with `epochs` where only the plumbing is under test."""

    def call(prior, theta, x, locations=None, epochs=None, **options):
        inference = ACE(prior, seed=0, show_progress_bars=False, **options)
        inference.append_simulations(theta, x, locations=locations).train(max_num_epochs=epochs)
        return inference.build_posterior()

    return call


@pytest.fixture(scope="session")
def _estimator(train):
    return train(Shift.prior, *Shift.pairs(), parameter_names=["a", "b"]).posterior_estimator


@pytest.fixture
def posterior(_estimator):
    return ACE().build_posterior(_estimator)
