"""Posteriors in ArviZ, and their diagnosis."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import torch
from sbi.inference import NPE
from scipy import stats

from ace_sbi import to_inference_data
from ace_sbi.engine.correction import pareto_k
from ace_sbi.inference import Diagnosis
from tests.tolerance import approx

NAN = float("nan")
OLD = az.__version__.startswith("0.")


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
    assert float((data.prior_predictive["x"][..., 0] - data.prior["a"]).std()) == approx(
        0.1, rel=0.25
    )
    assert list(data.log_likelihood["entry"].values) == [days[0]]
    exact = stats.norm.logpdf(0.3, data.posterior["a"], 0.1)
    assert float(abs(data.log_likelihood["x"][..., 0] - exact).median()) < 0.1
    assert {"created_at", "arviz_version", "inference_library"} < set(data.posterior.attrs)


def test_the_costly_groups_can_be_left_out(posterior, shift):
    whole = posterior.to_inference_data(shift.x, 8, seed=0)
    lean = posterior.to_inference_data(
        shift.x, 8, log_likelihood=False, prior_predictive=False, seed=0
    )
    assert "log_likelihood" not in lean
    assert "prior_predictive" not in lean
    assert lean.posterior_predictive["x"].equals(whole.posterior_predictive["x"])


def test_psens_finds_the_prior_that_matters(posterior, shift):
    data = posterior.with_prior({"a": stats.norm(0.1, 0.1)}).to_inference_data(shift.x, 2000)
    exact = stats.norm.logpdf(data.posterior["a"], 0.1, 0.1)
    np.testing.assert_allclose(data.log_prior["a"], exact, atol=1e-4)
    prior, likelihood = (
        az.psens(data, component=part) if OLD else az.psense(data, group=part)
        for part in ("prior", "likelihood")
    )
    assert float(prior["a"]) > 0.1 > 0.05 > float(prior["b"])
    assert float(likelihood["b"]) > 0.05


@pytest.mark.parametrize("spread", [0.3, 1.0, 3.0])
def test_pareto_k_is_arviz_s(spread):
    weights = spread * torch.randn(2, 1500, dtype=torch.float64)
    if OLD:
        theirs = az.psislw(weights.numpy().copy())[1]
    else:  # This one takes log-likelihoods, whose weights are their negatives.
        from arviz_stats.base import array_stats

        theirs = array_stats.psislw(-weights.numpy())[1]
    assert pareto_k(weights) == approx(theirs, abs=0.02)
    assert pareto_k(torch.zeros(100)) < 0


@pytest.fixture(scope="module")
def effects(train, shift):
    """Trials whose response is a + b × condition, beside a column of noise."""
    torch.manual_seed(0)
    theta, condition = shift.prior.sample((1500,)), torch.randint(2, (1500, 8)) * 2.0 - 1
    response = theta[:, :1] + theta[:, 1:] * condition + 0.3 * torch.randn(1500, 8)
    x = torch.stack([condition, torch.randn(1500, 8), response], 2).numpy()
    tables = [pd.DataFrame(one, columns=["condition", "noise", "response"]) for one in x]
    return train(shift.prior, theta, tables, epochs=2, exchangeable=True), tables[0]


def test_predictions_keep_the_design(effects):
    posterior, table = effects
    table = table[["response", "condition", "noise"]].set_axis(list("stuvwxyz"))

    def kept(data):
        groups = data.posterior_predictive["x"], data.prior_predictive["x"]
        same = [(g == data.observed_data["x"]).all(["chain", "draw", "entry"]) for g in groups]
        assert same[0].equals(same[1])
        return list(same[0]["channel"][same[0]].values)

    found, none, declared = (
        posterior.to_inference_data(table, 40, design=design, seed=0)
        for design in (None, [], ["condition", 1])
    )
    assert (kept(found), kept(none), kept(declared)) == (["condition"], [], ["condition", "noise"])
    assert found.constant_data["condition"].to_series().equals(table["condition"].astype(float))
    assert found.log_likelihood["x"].dims == ("chain", "draw", "entry")
    assert found.log_likelihood["x"].equals(none.log_likelihood["x"])
    own = (none.log_likelihood["x"] - declared.log_likelihood["x"]).mean(["chain", "draw"])
    assert own.values == approx(stats.norm.logpdf(table["noise"]) - np.log(2), abs=0.5)
    with pytest.raises(ValueError, match=r"no column 'level'.*'condition'"):
        posterior.to_inference_data(table, 8, design=["level"])
    with pytest.raises(ValueError, match="simulator draws"):
        posterior.to_inference_data(
            table, 8, design=[0], simulator=lambda t: torch.ones(len(t), 8, 3)
        )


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
        assert abs(data.prior_predictive["x"][..., 1] - data.prior["b"]).max() < 0.5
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
