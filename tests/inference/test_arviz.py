"""Posteriors in ArviZ, and their diagnosis."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import torch
from sbi.inference import NPE
from scipy import stats

from ace_sbi import to_inference_data
from ace_sbi.inference import Diagnosis
from tests.tolerance import approx

NAN = float("nan")


def test_export_has_names_coordinates_and_all_groups(posterior, tmp_path):
    days = pd.date_range("1978-01-22", periods=2)
    posterior.to_inference_data(pd.Series([0.3, NAN], index=days), 1998).to_netcdf(
        tmp_path / "a.nc"
    )
    data = az.from_netcdf(tmp_path / "a.nc")
    assert data.posterior["a"].shape == (4, 500)
    summary = az.summary(data, round_to=4).astype(float)
    assert summary.loc["a", "mean"] == approx(0.3, abs=0.03)
    assert summary["r_hat"].max() < 1.02
    assert float(data.prior["a"].std()) == approx(3**-0.5, abs=0.03)
    np.testing.assert_array_equal(data.observed_data["x"], [0.3, NAN])
    np.testing.assert_array_equal(data.observed_data["entry"], days)
    predictive = data.posterior_predictive["x"].isel(entry=0)
    assert float((predictive - data.posterior["a"]).std()) == approx(0.1, rel=0.25)
    assert (data.sample_stats["effective_sample_size"] == 2000).all()


def test_new_prior_reaches_the_export(posterior, shift):
    data = posterior.with_prior({"a": stats.norm(0.2, 0.05)}).to_inference_data(shift.x)
    assert float(data.prior["a"].std()) == approx(0.05, rel=0.1)
    assert 500 < data.sample_stats["effective_sample_size"].mean() <= 1000


def test_many_observations_and_a_simulator(posterior):
    x = pd.DataFrame([[0.3, -0.5], [-0.6, 0.1], [0.0, 0.0]], index=["p", "q", "r"])
    data = posterior.to_inference_data(x, 400, simulator=lambda theta: 2 * theta)
    assert float(data.posterior["a"].sel(observation="q").mean()) == approx(-0.6, abs=0.04)
    np.testing.assert_allclose(data.posterior_predictive["x"][..., 1], 2 * data.posterior["b"])
    with pytest.raises(ValueError, match="simulator gave shape"):
        posterior.to_inference_data(x, 8, simulator=lambda theta: theta[:, :1])


def test_npe_shares_a_forest_plot(posterior, shift, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    npe = NPE(shift.prior, show_progress_bars=False).append_simulations(*shift.pairs(1000))
    npe.train(max_num_epochs=25, learning_rate=3e-3)
    models = {
        name: to_inference_data(
            model, shift.x, parameter_names=["a", "b"], simulator=shift.simulate
        )
        for name, model in {"ACE": posterior, "NPE": npe.build_posterior()}.items()
    }
    for data in models.values():
        assert float(data.posterior["b"].mean()) == approx(-0.5, abs=0.08)
        assert data.posterior_predictive["x"].shape == (4, 250, 2)
    if az.__version__.startswith("0."):
        (axis,) = az.plot_forest(list(models.values()), model_names=list(models), combined=True)
        assert {text.get_text() for text in axis.get_legend().get_texts()} == set(models)
    else:
        assert list(az.plot_forest(models, combined=True).data["model"]) == list(models)


@pytest.mark.parametrize(
    "options", [{}, {"missing": [False, True]}, {"prior": {"a": stats.norm(0, 0.3)}}]
)
def test_diagnosis_finds_calibration_and_recovery(posterior, options):
    diagnosis = posterior.diagnose(seed=0, **options)
    assert diagnosis.findings == ("calibrated", "calibrated")
    assert diagnosis.explained[0] > 0.8
    assert (diagnosis.explained[1] < 0.1) == ("missing" in options)
    assert "a is calibrated" in repr(diagnosis)
    assert len(diagnosis.plot().axes) == 6


@pytest.mark.parametrize(
    ("noise", "offset", "finding"),
    [(0.2, 0, "overconfident"), (0.03, 0, "underconfident"), (0.1, 0.05, "biased high")],
)
def test_diagnosis_names_the_fault(posterior, shift, noise, offset, finding):
    theta = shift.prior.sample((500,))
    diagnosis = posterior.diagnose(theta, theta + offset + noise * torch.randn_like(theta))
    assert isinstance(diagnosis, Diagnosis)
    assert all(finding in text for text in diagnosis.findings)
