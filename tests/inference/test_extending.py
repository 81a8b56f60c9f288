"""A new factor and a new embedding, each with no change to the core."""

from functools import partial

import pytest
import torch
from scipy import stats

from ace_sbi import Architecture, Embedding, Factor, Tokens, load
from ace_sbi.network.architecture import Part
from tests.tolerance import approx


class Measurement(Factor):
    """A second measurement of a + b, as 0 with an error."""

    def __init__(self, error):
        self.error = error

    def log_weight(self, draws):
        return -(draws.theta.sum(-1) / self.error).square() / 2


@pytest.mark.parametrize("error", [0.1, 0.002])
def test_a_factor_gives_the_exact_product(posterior, shift, error):
    draws = posterior.with_factor(Measurement(error)).sample(4000, shift.x).sum(1)
    variance = 1 / (1 / 0.02 + 1 / error**2)
    assert draws.mean() == approx(-0.2 * variance / 0.02, abs=0.3 * variance**0.5)
    assert draws.std() == approx(variance**0.5, rel=0.15)
    assert len(draws.unique()) > 3800


def test_a_factor_combines_with_the_others_and_is_normalised(posterior, shift, tmp_path):
    changed = posterior.with_factor(Measurement(0.1)).with_prior({"a": stats.norm(0.5, 0.1)})
    assert shift.mass(changed, shift.x, 300)[1].sum() == approx(1, abs=0.04)
    draws = changed.given({"b": -0.4}).sample(4000, shift.x)[:, 0]
    assert (draws.mean(), draws.std()) == approx((0.4, 0.1 / 3**0.5), abs=0.015)
    with pytest.raises(ValueError, match="Measurement, whose code a file cannot hold"):
        changed.save(tmp_path / "file")


class Moments(Embedding):
    def __init__(self, schema, architecture, powers=1):
        super().__init__(schema, architecture)
        self.powers, self.read = powers, torch.nn.Linear(powers, self.width)

    def forward(self, batch):
        moments = (self.values(batch) ** torch.arange(1, self.powers + 1)).nanmean(1, True)
        return Tokens(self.read(moments.nan_to_num()))


def test_an_embedding_is_trained_and_saved(train, tmp_path, monkeypatch):
    theta = torch.rand(1000, 1)
    architecture = Architecture(16, 1, embedding=partial(Moments, powers=2))
    x = theta + 0.3 * torch.randn(1000, 9)
    posterior = train(stats.uniform(), theta, x, architecture=architecture)
    assert posterior.sample(2000, torch.linspace(0.05, 0.95, 9)).std() == approx(0.1, rel=0.3)
    posterior.save(tmp_path / "file")
    assert torch.equal(*(p.sample(3, x[0], seed=0) for p in (posterior, load(tmp_path / "file"))))
    monkeypatch.delitem(Part.subclasses, "Moments")
    with pytest.raises(ValueError, match="Import or define that class"):
        load(tmp_path / "file")
