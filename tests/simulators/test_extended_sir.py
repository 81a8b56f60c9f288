import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ace_sbi.simulators import ExtendedSIR, school_outbreak

# The maximum-likelihood fit to the school outbreak.
BEST_FIT = (1.8667, 0.66728, 1130.6, 0.0029204)


def curve(beta, gamma, phi, initial):
    susceptible, ill, steps = 1 - initial, initial, []
    for _ in range(131):
        steps.append(phi * ill)
        new = 0.1 * beta * susceptible * ill
        susceptible, ill = susceptible - new, ill + new - 0.1 * gamma * ill
    return np.array(steps[::10])


def test_counts_are_poisson_around_the_curve():
    mean = curve(*BEST_FIT)
    x = ExtendedSIR()([BEST_FIT] * 20_000, seed=0).double().numpy()
    np.testing.assert_allclose(ExtendedSIR().expected_counts(BEST_FIT)[0], mean)
    assert (x == x.round()).all()
    assert (abs(x.mean(0) - mean) < 4 * np.sqrt(mean / len(x))).all()
    np.testing.assert_allclose(x.var(0), mean, rtol=0.05)


@pytest.mark.parametrize("hidden", [[], [0, 5, 13]])
def test_likelihood_is_poisson(hidden):
    x = np.array(school_outbreak()["in_bed"], dtype=float)
    x[hidden] = np.nan
    expected = np.nansum(stats.poisson(curve(*BEST_FIT)).logpmf(x))
    assert ExtendedSIR().log_likelihood(x, BEST_FIT).item() == pytest.approx(expected)


def test_only_fourteen_counts_are_scored():
    with pytest.raises(ValueError, match="whole numbers"):
        ExtendedSIR().log_likelihood([0.5] * 14, BEST_FIT)
    with pytest.raises(ValueError, match=r"\(14,\).*\(13,\)"):
        ExtendedSIR().log_likelihood([1] * 13, BEST_FIT)


def test_the_real_counts_scatter_more_than_the_model_allows():
    mean = ExtendedSIR().expected_counts(BEST_FIT)[0].numpy()
    chi_square = ((school_outbreak()["in_bed"] - mean) ** 2 / mean).sum()
    assert chi_square == pytest.approx(39.4, abs=0.1)


def test_the_outbreak():
    outbreak = school_outbreak().set_index("date")
    assert list(outbreak.index) == list(pd.date_range("1978-01-22", "1978-02-04"))
    assert outbreak["in_bed"].max() == outbreak.loc["1978-01-27", "in_bed"] == 298


def test_the_outbreak_is_the_published_table(data_folder):
    table = pd.read_csv(data_folder / "outbreaks" / "school_flu_1978.csv", parse_dates=["date"])
    pd.testing.assert_frame_equal(school_outbreak(), table)
