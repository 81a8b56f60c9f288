import numpy as np
import pytest
import torch
from scipy import stats

from ace_sbi.simulators import Turin


@pytest.mark.parametrize("rate", [2e8, 1e9])
def test_mean_power_in_every_time_bin(rate):
    gain, decay_time, noise = 5e-9, 8e-9, 5e-10
    x = Turin()([[gain, decay_time, rate, noise]] * 4000, seed=0).double().numpy()
    power = 10 ** (x / 10)

    # The spectrum's covariance is the Fourier transform of the power's decay, plus white noise.
    k = np.arange(101)
    lag = k[:, None] - k
    covariance = gain * 5e8 / (1 / decay_time + 2j * np.pi * 5e6 * lag) + noise * np.eye(101)
    inverse_dft = np.fft.ifft(np.eye(101))
    expected = np.diag(inverse_dft @ covariance @ inverse_dft.conj().T).real

    assert (abs(power.mean(0) - expected) < 4.5 * stats.sem(power)).all()
    assert power.sum(1).mean() == pytest.approx(gain * decay_time * 5e8 + noise, rel=0.04)


def test_without_paths_there_is_only_noise():
    x = Turin()([[5e-9, 5e-9, 1.0, 5e-10]] * 100, seed=0).double().flatten()
    assert stats.kstest(10 ** (x / 10), stats.expon(scale=5e-10 / 101).cdf).pvalue > 0.001


def test_the_papers_units():
    turin = Turin()
    physical = torch.tensor([[1e-9, 1e-8, 2.505e9, 1e-10]])
    unit = torch.tensor([[0.0, 1.0, 0.5, 0.0]])
    torch.testing.assert_close(turin.theta_to_paper(physical), unit)
    torch.testing.assert_close(turin.theta_from_paper(unit), physical, atol=0, rtol=1e-6)
    assert turin.x_to_paper([-140, -80]).tolist() == [0, 1]
    assert turin.x_from_paper([0, 1]).tolist() == [-140, -80]


def test_the_papers_simulations_follow_the_model(paper):
    turin = Turin()
    theta, theirs = (array[:5000] for array in paper("turin_train"))
    ours = turin.x_to_paper(turin(turin.theta_from_paper(theta), seed=0)).double()
    # Means, spreads and the dependence on each parameter agree in all 101 bins.
    for power, weight in [(1, 1), (2, 1), *((1, column[:, None] - 0.5) for column in theta.T)]:
        difference = (weight * (theirs**power - ours**power)).numpy()
        assert (abs(difference.mean(0)) < 4.5 * stats.sem(difference)).all()
