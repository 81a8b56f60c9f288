import numpy as np
import pytest
import torch
from scipy import stats

from ace_sbi.simulators import SIR


def infected(beta, gamma):
    """The infected share on the ten survey days, by a plain count of people."""
    susceptible, ill, days = 1e6 - 1, 1 + 0 * beta, []
    for _ in range(154):
        days.append(ill / 1e6)
        new = beta * susceptible * ill / 1e6
        susceptible, ill = susceptible - new, ill + new - gamma * ill
    return np.array(days[::17]).T


def test_moments():
    x = SIR()([[0.4, 0.1]] * 20_000, seed=0).double().numpy()
    share = infected(0.4, 0.1)
    variance = share * (1 - share) / 1000
    assert (abs(x.mean(0) - share) < 4 * np.sqrt(variance / len(x))).all()
    np.testing.assert_allclose(x.var(0), variance, rtol=0.05, atol=2e-8)


@pytest.mark.parametrize("theta", [(0.4, 0.1), (1.5, 0.02), (0.01, 0.25)])
@pytest.mark.parametrize("hidden", [[], [0, 3, 4]])
def test_likelihood_is_binomial(theta, hidden):
    x = SIR()(theta, seed=0)[0].double().numpy()
    x[hidden] = np.nan
    expected = np.nansum(stats.binom(1000, infected(*theta)).logpmf((1000 * x).round()))
    assert SIR().log_likelihood(x, theta).item() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("value", [-0.001, 0.0005, 12.0])
def test_only_shares_of_the_survey_are_scored(value):
    with pytest.raises(ValueError, match=r"multiples of 0\.001.*entry 9"):
        SIR().log_likelihood([0.0] * 9 + [value], [0.4, 0.1])


def test_the_papers_simulations_follow_the_model(paper):
    theta, theirs = paper("sir_train")
    ours = SIR()(theta, seed=0).double()
    share = torch.tensor(infected(*theta.T.numpy()))
    scaled = ((theirs - ours) / (2 * share * (1 - share) / 1000).sqrt())[share > 0.005]
    assert scaled.mean().item() == pytest.approx(0, abs=0.02)
    assert scaled.std().item() == pytest.approx(1, abs=0.02)
    assert (ours == 0).sum().item() == pytest.approx((theirs == 0).sum().item(), rel=0.005)
