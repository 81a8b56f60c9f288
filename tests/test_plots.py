import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ace_sbi.plots import plot_calibration, plot_fit, plot_prior_update
from ace_sbi.plots.calibration import _band, _ecdf

mpl.use("Agg")

NAMES = [r"$\beta$", "cost in $", r"$\nonsense{$", "_γ", "a/b", "k"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def drawn(figure):
    figure.draw_without_rendering()
    return figure.axes


def mean_of(ax):
    density, edges, _ = ax.patches[0].get_data()
    return (density * np.diff(edges) * (edges[1:] + edges[:-1]) / 2).sum()


@pytest.mark.parametrize(("dimension", "panels"), [(1, 3), (2, 3), (3, 9)])
def test_prior_update(rng, dimension, panels):
    prior, flat = rng.normal(size=(4000, dimension)), rng.uniform(-4, 4, (4000, dimension))
    posterior, weights = 0.5 + 0.7 * prior, stats.norm(1).pdf(flat[:, 0])
    axes = drawn(plot_prior_update(NAMES[:dimension], prior, flat, posterior, weights))
    assert len(axes) == panels
    assert [ax.get_title() for ax in axes[:3]] == ["Prior", "Likelihood", "Posterior"]
    if dimension != 2:
        assert [mean_of(ax) for ax in axes[:3]] == pytest.approx([0, 1, 0.5], abs=0.07)


def test_discrete_and_fixed_parameters(rng):
    draws = np.stack([rng.integers(3, size=500), np.full(500, 0.3)], axis=1)
    axes = drawn(plot_prior_update(["k", "fixed"], draws, draws, draws))
    assert axes[0].patches[0].get_data().edges.tolist() == [-0.5, 0.5, 1.5, 2.5]
    assert mean_of(axes[3]) == pytest.approx(0.3, abs=0.02)


def test_calibration_shows_overconfidence(rng):
    estimate = rng.normal(size=(2000, 2))
    truth = estimate + rng.normal(size=(2000, 2))
    spread = np.broadcast_to([1.0, 0.5], truth.shape)
    ranks = stats.norm(estimate, spread).cdf(truth)
    axes = drawn(plot_calibration(NAMES[1:3], ranks, truth, estimate, spread))
    coverage = [ax.lines[-1].get_ydata()[90] for ax in axes[1::3]]
    assert coverage == pytest.approx([0.9, 2 * stats.norm.cdf(1.645 / 2) - 1], abs=0.03)


def test_the_band_holds_whole_curves_at_its_level(rng):
    low, high = _band(200)
    curves = np.array([_ecdf(rng.uniform(size=200)) for _ in range(2000)])
    assert ((curves >= low) & (curves <= high)).all(1).mean() == pytest.approx(0.95, abs=0.02)


def test_fit(rng):
    draws, predictive = rng.normal(size=(500, 6)), rng.poisson([5, 20, 9], (500, 3))
    dates, observed = pd.date_range("1978-01-22", periods=3), [4, np.nan, 10]
    figure = plot_fit(NAMES, draws, dates, observed, predictive, draws + 1, note="$5 or $^, χ²")
    *marginals, series, note = drawn(figure)
    assert [len(ax.patches) for ax in marginals] == [2] * 6
    np.testing.assert_array_equal(series.lines[0].get_ydata(), np.median(predictive, axis=0))
    assert note.texts[0].get_text() == "$5 or $^, χ²"
    assert len(drawn(plot_fit(["a"], draws[:, :1], [0, 1, 2], observed, predictive))) == 2


def test_wrong_shapes(rng):
    draws = rng.normal(size=(10, 2))
    with pytest.raises(ValueError, match=r"shape \(N, 1\)"):
        plot_prior_update(["a"], draws, draws, draws)
    with pytest.raises(ValueError, match=r"\(3,\), \(2,\) and \(10, 2\)"):
        plot_fit(["a", "b"], draws, [0, 1, 2], [1, 2], draws)
