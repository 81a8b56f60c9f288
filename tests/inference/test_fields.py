"""Images and volumes as observations."""

import warnings

import pytest
import torch
from torch.distributions import Normal

from ace_sbi import ACE, load
from ace_sbi.network.embeddings.field_statistics import FieldStatistics
from benchmarks.fields import GaussianField, Source, compare, simulate
from tests.tolerance import approx

FIELD = GaussianField((15, 18))


def trainer(theta, x, prior=FIELD.prior, **options):
    return ACE(prior, seed=0, show_progress_bars=False, **options).append_simulations(theta, x)


def train(theta, x, epochs, prior=FIELD.prior, **options):
    inference = trainer(theta, x, prior, **options)
    inference.train(max_num_epochs=epochs)
    return inference.build_posterior()


@pytest.fixture(scope="module")
def posterior():
    torch.manual_seed(0)
    return train(*simulate(FIELD, 2000), 22, spatial_dims=2)


def test_a_gaussian_field_gets_its_exact_posterior(posterior):
    x = simulate(FIELD, 100)[1]
    error, spread = compare(posterior.sample_batched((500,), x), FIELD.exact(x))
    assert (error < 0.3).all()
    assert ((spread > 0.8) & (spread < 1.25)).all()


def test_new_priors_and_fixed_parameters_are_exact_too(posterior):
    x, prior = FIELD(torch.tensor([[0.0, 2.0]])), Normal(2.2, 0.1)
    cases = [
        (posterior.with_prior({1: prior}), prior),
        (posterior.given({1: 2.2}), Normal(2.2, 0.02)),
    ]
    for changed, factor in cases:
        mean, deviation = FIELD.exact(x, lambda grid, f=factor: f.log_prob(grid[:, 1]))[:, 0, 0]
        draws = changed.sample((2000,), x[0])[:, 0]
        assert draws.mean() == approx(mean, abs=0.7 * float(deviation))
        assert draws.std() == approx(deviation, rel=0.3)


def test_hidden_pixels_widen_the_posterior_and_leave_it_calibrated(posterior):
    theta, x = simulate(FIELD, 400)
    block = torch.zeros(FIELD.shape)
    block[3:13, 2:14] = 1
    whole = posterior.diagnose(theta, x, num_samples=200).spread.mean(0)
    for missing in (0.4, block):
        diagnosis = posterior.diagnose(theta, x, missing=missing, num_samples=200)
        assert diagnosis.coverage(0.9) == approx([0.9, 0.9], abs=0.07)
        assert ((ratio := diagnosis.spread.mean(0) / whole) > 1.1).all()
        assert (ratio < 2.2).all()
    blank = posterior.sample((2000,), x[0] * torch.nan)
    assert blank.std(0) == approx(FIELD.prior.stddev, rel=0.25)


def test_hidden_pixels_are_predicted_from_their_neighbours(posterior):
    x = FIELD(torch.tensor([[0.0, 3.5]]))[0]
    hidden = torch.rand(FIELD.shape) < 0.2
    draws = posterior.predict((100,), x.masked_fill(hidden, torch.nan))
    assert (draws[:, ~hidden] == x[~hidden]).all()
    error = (draws.mean(0) - x)[hidden]
    assert error.std() < 0.5 * x.std()
    assert (error / draws.std(0)[hidden]).std() == approx(1, abs=0.4)


def test_simulated_fields_have_about_the_right_spectrum(posterior):
    theta = torch.tensor([[-0.5, 1.0], [0.3, 2.5]])
    found = FIELD.exact(posterior.simulate(theta.repeat(30, 1)))[0].view(30, 2, 2)
    assert (found.mean(0) - theta).abs().max() < 0.35


def test_check_finds_a_hot_pixel(posterior):
    x = FIELD(torch.tensor([[0.0, 3.0]]))[0]
    assert posterior.check(x).p_value > 0.005
    x[4, 9] += 8
    check = posterior.check(x)
    assert check.p_value < 0.05
    assert check.labels[0] == "x[4, 9]"


def test_a_saved_posterior_gives_the_same_draws(posterior, tmp_path):
    x = simulate(FIELD, 1)[1]
    x[0, :4] = torch.nan
    posterior.save(tmp_path / "field")
    again = load(tmp_path / "field")
    assert torch.equal(again.predict((3,), x, seed=1), posterior.predict((3,), x, seed=1))


def test_a_source_is_found():
    source = Source(side=20, faintest=3)
    posterior = train(*simulate(source, 1000), 20, source.prior, spatial_dims=2)
    diagnosis = posterior.diagnose(*simulate(source, 300), num_samples=200)
    assert (diagnosis.estimate - diagnosis.truth)[:, :2].abs().mean() < 0.3
    assert diagnosis.coverage(0.9) == approx([0.9] * 3, abs=0.08)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 6, 7), ("channel", "row", "column")),
        ((3, 8, 6), ("channel", "row", "column")),
        ((2, 9, 2), ("row", "column", "channel")),
        ((2, 5, 4, 6), ("channel", "plane", "row", "column")),
    ],
)
def test_fields_come_back_as_they_were_given(shape, axes):
    pytest.importorskip("arviz")
    theta = FIELD.prior.sample((250,))
    # Each entry has a level of its own, so that any mix-up of the axes shows.
    levels = 100 * torch.arange(shape[axes.index("channel")]).float()
    levels = levels.view([-1 if axis == "channel" else 1 for axis in axes])
    x = torch.poisson(3 * torch.ones(250, *shape)) + levels
    inference = trainer(theta, x, spatial_dims=len(axes) - 1)
    inference.train(max_num_epochs=1)
    posterior, gappy = inference.build_posterior(), x[0].clone()
    gappy[0, 1] = torch.nan
    assert torch.equal(inference.get_simulations()[1], x)
    assert torch.equal(posterior.sample((5,), x[0], seed=0), posterior.sample((5,), x[:1], seed=0))
    assert torch.equal(posterior.check(gappy).residuals.isnan(), gappy.isnan())
    filled = posterior.predict((2,), gappy)
    assert torch.equal(filled[1].where(gappy.isnan(), gappy), filled[1])
    exported = posterior.to_inference_data(x[0], 4).posterior_predictive["x"]
    assert exported.dims[2:] == axes
    for fields in (filled, posterior.simulate(theta[:2]), torch.tensor(exported.values)):
        assert torch.equal(fields, fields.round())
        assert ((fields - levels).abs() < 50).all()


def test_undeclared_images_are_read_as_images():
    field = GaussianField((16, 16))
    with pytest.warns(UserWarning, match="read as images.*spatial_dims=2"):
        posterior = train(*simulate(field, 300), 1)
    assert posterior.posterior_estimator.net.schema.layout.shape == field.shape
    with pytest.warns(UserWarning, match="read as images"):
        trainer(*simulate(Source(), 300), Source().prior)
    theta, x = simulate(field, 300)
    with pytest.warns(UserWarning, match="read as series.*spatial_dims=2"):
        trainer(theta, torch.randn_like(x))
    with pytest.raises(ValueError, match="spatial_dims=2"):
        trainer(theta, x[:, None])


def test_series_with_many_channels_draw_no_warning():
    theta, x = simulate(FIELD, 300)
    with warnings.catch_warnings(action="error"):
        trainer(theta, x, spatial_dims=1)
        trainer(theta, torch.randn(300, 40, 20).cumsum(1) + 3 * theta[:, :1, None])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 1025), {}, "sides from 2 to 1,024"),
        ((40, 40, 33), {}, "at most 32 channels"),
        ((400, 400), {}, "at most 100,000 values"),
        ((8, 8), {"exchangeable": True}, "neither"),
        ((64,), {}, r"\(N, H, W\)"),
    ],
)
def test_fields_beyond_the_limits_are_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        trainer(FIELD.prior.sample((2,)), torch.zeros(2, *shape), spatial_dims=2, **options)


@pytest.mark.parametrize("periodic", [True, False])
def test_gaps_are_filled_within_the_range_of_the_seen_pixels(periodic):
    x, seen = torch.randn(20, 1, 16, 16), torch.zeros(20, 1, 16, 16)
    seen[..., ::4, ::2] = 1
    filled = FieldStatistics((16, 16), [periodic] * 2).float().fill(x, seen)
    assert torch.equal(filled * seen, x * seen)
    assert (filled.abs().amax((2, 3)) <= (x * seen).abs().amax((2, 3))).all()


def test_only_the_axes_that_wrap_around_are_taken_to():
    theta, x = simulate(FIELD, 250)
    network = train(theta, x[:, :, :10], 1, spatial_dims=2).posterior_estimator.net
    assert network.embedding.statistics.periodic == (True, False)
