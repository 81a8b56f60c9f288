"""What holds for every simulator."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sbi.inference import simulate_for_sbi

from ace_sbi.simulators import OUP, SIR, ExtendedSIR, GaussianToy, Turin

LENGTHS = {OUP: 25, SIR: 10, Turin: 101, ExtendedSIR: 14, GaussianToy: 10}


@pytest.fixture(params=LENGTHS)
def simulator(request):
    return request.param()


@pytest.fixture(params=[OUP, SIR, ExtendedSIR, GaussianToy])
def tractable(request):
    return request.param()


@pytest.mark.parametrize("rows", [0, 1, 200])
def test_shape_and_type(simulator, rows):
    theta = simulator.prior.sample((rows,))
    x = simulator(theta)
    assert theta.shape[1] == len(simulator.parameter_names) == len(simulator.units)
    assert x.shape == (rows, LENGTHS[type(simulator)])
    assert x.dtype == torch.float32
    assert x.isfinite().all()


def test_corners_of_the_prior_can_be_simulated(simulator):
    box = simulator.prior.base_dist
    corners = torch.cartesian_prod(*torch.stack([box.low, box.high], dim=1))
    assert simulator(corners).isfinite().all()


def test_every_container_gives_the_same_data(simulator):
    theta = simulator.prior.sample((3,))
    frame = pd.DataFrame(theta.numpy(), columns=simulator.parameter_names).iloc[:, ::-1]
    for form in (theta.double(), theta.numpy(), theta.tolist(), frame, pd.DataFrame(theta.numpy())):
        assert torch.equal(simulator(form, seed=1), simulator(theta, seed=1))
    for form in (theta[0], theta[0].tolist(), frame.iloc[0]):
        assert torch.equal(simulator(form, seed=1), simulator(theta[:1], seed=1))


def test_theta_is_left_unchanged(simulator):
    theta = simulator.prior.sample((1,)).double()
    original = theta.clone()
    simulator(theta)
    assert torch.equal(theta, original)


def test_a_seed_repeats_and_leaves_the_global_generator_alone(simulator):
    theta = simulator.prior.sample((20,))
    state = torch.get_rng_state()
    assert torch.equal(simulator(theta, seed=3), simulator(theta, seed=3))
    assert not torch.equal(simulator(theta, seed=3), simulator(theta, seed=4))
    assert torch.equal(torch.get_rng_state(), state)


def test_without_a_seed_the_global_generator_governs(simulator):
    theta = simulator.prior.sample((20,))
    torch.manual_seed(5)
    first, second = simulator(theta), simulator(theta)
    torch.manual_seed(5)
    assert torch.equal(simulator(theta), first)
    assert not torch.equal(first, second)


def test_a_seed_does_not_replay_the_global_stream_of_that_seed():
    torch.manual_seed(7)
    stream = torch.randn(5000, dtype=torch.float64).float()
    noise = GaussianToy(5000)([0.0, 1.0], seed=7)[0]
    assert np.corrcoef(stream, noise)[0, 1] == pytest.approx(0, abs=0.06)


def test_the_default_type_of_torch_makes_no_difference(simulator):
    theta = simulator.prior.sample((5,))
    expected = simulator(theta, seed=0)
    torch.set_default_dtype(torch.float64)
    try:
        x = type(simulator)()(theta, seed=0)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(x, expected, atol=0.05, rtol=0)


def test_simulate_for_sbi(simulator):
    options = {"simulation_batch_size": 4, "seed": 0, "show_progress_bar": False}
    _, x = simulate_for_sbi(simulator, simulator.prior, 10, **options)
    _, again = simulate_for_sbi(
        pickle.loads(pickle.dumps(simulator)), simulator.prior, 10, **options
    )
    assert x.shape == (10, LENGTHS[type(simulator)])
    assert torch.equal(x, again)


@pytest.mark.parametrize("shape", [(), (3,), (5, 3), (2, 2, 2)])
def test_a_wrong_shape_is_refused(simulator, shape):
    with pytest.raises(ValueError, match=r"theta must have shape \(\d,\) or \(N, \d\)"):
        simulator(torch.ones(shape))


def test_wrong_names_are_refused():
    with pytest.raises(ValueError, match="lacks 'gamma'"):
        SIR()(pd.DataFrame({"beta": [0.5], "delta": [0.1]}))


@pytest.mark.parametrize(
    ("model", "column", "value"),
    [
        (OUP, 0, -0.1),
        (OUP, 1, torch.nan),
        (SIR, 1, 1.1),
        (Turin, 1, 0.0),
        (Turin, 2, 0.5),
        (ExtendedSIR, 3, 2.0),
        (GaussianToy, 0, torch.inf),
        (GaussianToy, 1, 0.0),
    ],
)
def test_an_impossible_value_is_named(model, column, value):
    simulator = model()
    theta = simulator.prior.sample((4,))
    theta[2, column] = value
    with pytest.raises(ValueError, match=f"{simulator.parameter_names[column]} in .* row 2"):
        simulator(theta)


def test_nothing_observed_has_likelihood_one(tractable):
    x = torch.full((LENGTHS[type(tractable)],), torch.nan)
    assert tractable.log_likelihood(x, tractable.prior.sample((3,))).tolist() == [0, 0, 0]


def test_each_point_has_the_term_that_it_adds_to_those_before(tractable):
    theta = tractable.prior.sample((3,))
    x = tractable(theta[0])[0].index_fill(0, torch.tensor(3), torch.nan)
    terms = tractable.log_likelihood(x, theta, pointwise=True)
    assert terms.shape == (3, len(x))
    assert terms[:, 3].tolist() == [0, 0, 0]
    torch.testing.assert_close(terms.sum(1), tractable.log_likelihood(x, theta))
    x[6:] = torch.nan
    torch.testing.assert_close(terms[:, :6].sum(1), tractable.log_likelihood(x, theta))


def test_the_likelihood_takes_one_finite_observation(tractable):
    theta = tractable.prior.sample((2,))
    x = tractable(theta)
    assert tractable.log_likelihood(x[:1], theta).shape == (2,)
    with pytest.raises(ValueError, match="one observation"):
        tractable.log_likelihood(x, theta)
    with pytest.raises(ValueError, match="inf"):
        tractable.log_likelihood(x[0] + torch.inf, theta)
