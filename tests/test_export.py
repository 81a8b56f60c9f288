import arviz as az
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from ace_sbi.export import to_arviz

mpl.use("Agg")

OLD = az.__version__.startswith("0.")
NAMES = ["x", r"$\beta$", "γ rate"]
GROUPS = (
    *("posterior", "prior", "observed_data", "posterior_predictive", "prior_predictive"),
    *("log_likelihood", "log_prior", "constant_data", "sample_stats"),
)
DATES = pd.date_range("1978-01-22", periods=6)


def export(names=NAMES, batch=(), draws=200, **options):
    rng = np.random.default_rng(0)
    observed = rng.normal(size=(*batch, 6))
    observed[..., 2] = np.nan
    posterior = rng.normal(size=(draws, *batch, len(names)))
    arguments = {
        "prior": 3 * rng.normal(size=(draws, len(names))),
        "observed": observed,
        "predictive": rng.normal(size=(draws, *batch, 6)),
        "prior_predictive": rng.normal(size=(50, *batch, 6)),
        "log_likelihood": -((observed - 0.1 * posterior[..., :1]) ** 2) / 2,
        "log_prior": {names[0]: -(posterior[..., 0] ** 2) / 18},
        "constant_data": {"dose": np.ones((*batch, 6)), "places": np.ones((*batch, 6, 2))},
        "sample_stats": {"lp": rng.normal(size=(draws, *batch)), "ess": 150.0},
        "coords": {"date": DATES},
        "attrs": {"exchangeable": False, "seed": None, "shape": (6,)},
    }
    return to_arviz(names, posterior, **(arguments | options)), posterior


def dataset(data, group):
    return data[group] if OLD else data[group].to_dataset()


def round_trip(data, path):
    data.to_netcdf(str(path / "result.nc"))
    loaded = az.from_netcdf(path / "result.nc")
    for group in GROUPS:
        xr.testing.assert_identical(dataset(loaded, group), dataset(data, group))


def test_draws_keep_their_values_and_names():
    data, posterior = export()
    assert isinstance(data, az.InferenceData if OLD else xr.DataTree)
    assert dict(data.posterior.sizes) == {"chain": 4, "draw": 50}
    np.testing.assert_array_equal(data.posterior[NAMES[1]].values.ravel(), posterior[:, 1])
    summary = az.summary(data, round_to="none")
    assert list(summary.index) == NAMES
    np.testing.assert_allclose(summary["mean"], posterior.mean(0))
    np.testing.assert_allclose(summary["r_hat"], 1, atol=0.05)
    assert (data.observed_data["date"].values == DATES).all()
    assert np.isnan(data.observed_data["x"].values[2])


def test_many_observations_lie_along_one_dimension(tmp_path):
    data, posterior = export(batch=(3,), coords={"observation": list("abc"), "day": None})
    assert data.posterior_predictive["x"].dims == ("chain", "draw", "observation", "day")
    draws = data.posterior["x"].sel(observation="b").values.ravel()
    np.testing.assert_array_equal(draws, posterior[:, 1, 0])
    assert len(az.summary(data)) == 9
    assert data.prior["x"].shape == (1, 200, 3)
    round_trip(data, tmp_path)


def test_loo_counts_only_the_observed_points_and_ranks_models():
    data, posterior = export()
    assert (data.log_likelihood["date"].values == DATES.delete(2)).all()
    assert data.constant_data["places"].dims == ("date", "places_dim_0")
    observed = data.observed_data["x"].values
    worse, _ = export(log_likelihood=-((observed - 3 - 0.1 * posterior[:, :1]) ** 2) / 2)
    assert az.loo(data).n_data_points == 5
    assert list(az.compare({"worse": worse, "better": data}).index) == ["better", "worse"]


@pytest.mark.filterwarnings("error:Estimated shape")
def test_a_flat_prior_and_a_certain_point_do_not_upset_arviz():
    terms = np.random.default_rng(1).uniform(-0.1, 0, size=(200, 6)) * [0, 1, 1, 1, 1, 1]
    data, _ = export(log_likelihood=terms, log_prior={"x": np.full(200, -0.7)})
    np.testing.assert_allclose(data.log_likelihood["x"].values.reshape(200, 6), terms, atol=1e-8)
    assert az.loo(data, pointwise=True).pareto_k[0] < 0.7
    sensitivity = az.psens(data) if OLD else az.psense(data, group="prior")
    assert float(sensitivity["x"]) < 1e-3


def test_binary_predictions_that_are_all_alike_can_be_plotted():
    choices = (np.arange(6) < np.arange(200)[:, None] % 7).astype(float)
    data, _ = export(observed=choices[3], predictive=choices, prior_predictive=choices[:5])
    np.testing.assert_array_equal(data.prior_predictive["x"][0], choices[:5])
    plots(data)["prior predictive"]()
    assert len(plt.gcf().axes[0].lines) >= 5
    plt.close("all")


def test_terms_have_no_channels_and_ragged_ones_lie_along_one_dimension(tmp_path):
    terms = np.random.default_rng(0).normal(size=(200, 2, 6, 1))
    terms[:, 0, 4:] = np.nan
    x = np.zeros((2, 6, 3))
    shapes = {"predictive": np.zeros((200, *x.shape)), "prior_predictive": x[None], "observed": x}
    data, _ = export(batch=(2,), log_likelihood=terms, **shapes)
    assert data.log_likelihood["x"].dims == ("chain", "draw", "point")
    np.testing.assert_array_equal(data.log_likelihood["x"].values.ravel(), terms[~np.isnan(terms)])
    assert (data.log_likelihood["date"].values[4:] == DATES).all()
    round_trip(data, tmp_path)


def test_leftover_draws_are_announced():
    with pytest.warns(UserWarning, match="last 3 of 203"):
        data, _ = export(draws=203)
    assert data.posterior_predictive["x"].shape == (4, 50, 6)
    with pytest.raises(ValueError, match=r"shape \(S, 3\)"):
        to_arviz(NAMES, np.zeros((8, 2)))


def test_discrete_parameters_are_integers():
    data = to_arviz(["k", "p", "q"], np.tile([1.0, 0.5, 2.0], (8, 1)), discrete=["k", "p"])
    assert [data.posterior[name].dtype.kind for name in "kpq"] == ["i", "f", "f"]


def test_awkward_names_change_as_little_as_possible(tmp_path):
    with pytest.warns(UserWarning, match="cannot hold"):
        data, _ = export(["chain", "draw", "draw_", "a/b", "date"], coords={"x": None})
    assert list(az.summary(data).index) == ["chain_", "draw__", "draw_", "a∕b", "date"]
    round_trip(data, tmp_path)


@pytest.mark.parametrize(
    "labels",
    [DATES, DATES.tz_localize("UTC"), pd.Index(list("abcdeβ")), np.linspace(0, 1, 6)],
    ids=["dates", "zoned", "text", "times"],
)
def test_netcdf_round_trip(labels, tmp_path):
    round_trip(export(coords={"when": labels})[0], tmp_path)


def plots(data):
    if OLD:
        return {
            "posterior": lambda: az.plot_posterior(data),
            "pair": lambda: az.plot_pair(data),
            "forest": lambda: az.plot_forest([data, data], model_names=["ACE", "NPE"]),
            "predictive": lambda: az.plot_ppc(data, num_pp_samples=5, random_seed=0),
            "prior predictive": lambda: az.plot_ppc(data, group="prior", num_pp_samples=5),
            "prior": lambda: az.plot_dist_comparison(data),
        }
    return {
        "posterior": lambda: az.plot_dist(data),
        "pair": lambda: az.plot_pair(data),
        "forest": lambda: az.plot_forest({"ACE": data, "NPE": data}),
        "predictive": lambda: az.plot_ppc_dist(data, num_samples=5),
        "prior predictive": lambda: az.plot_ppc_dist(data, group="prior_predictive", num_samples=5),
        "prior": lambda: az.plot_prior_posterior(data),
    }


@pytest.mark.parametrize("name", plots(None))
def test_arviz_plots(name):
    plots(export()[0])[name]()
    figure = plt.gcf()
    figure.canvas.draw()
    if name == "predictive":
        curves = [line.get_ydata() for line in figure.axes[0].lines if len(line.get_ydata())]
        assert len(curves) >= 6  # Five draws and the observed data, in spite of its NaN.
        assert all(np.isfinite(curve).all() for curve in curves)
    plt.close("all")
