"""No result depends on the order of labelled rows or columns, on the container, or on the units."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from ace_sbi import ACE, load
from tests.tolerance import approx

PRIOR = {"a": stats.uniform(-1, 2), "b": stats.uniform(-1, 2)}
NAN = float("nan")


def shuffled(table, rng):
    return table.iloc[rng.permutation(len(table)), rng.permutation(table.shape[1])]


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv()))


def tables(rng, count=300):
    theta = pd.DataFrame(rng.uniform(-1, 1, (count, 2)), columns=["a", "b"]).round(6)
    x = theta.to_numpy() @ rng.normal(size=(2, 3)) + 0.1 * rng.normal(size=(count, 3))
    return theta, pd.DataFrame(x, columns=["u", "v", "w"]).round(6)


@pytest.mark.parametrize("seed", range(3))
def test_simulations_in_any_order_and_container(seed):
    rng = np.random.default_rng(seed)
    theta, x = tables(rng, 50)
    for pair in [
        (theta[["b", "a"]], shuffled(x, rng)),
        (through_csv(theta), through_csv(shuffled(x, rng))),
        (dict(theta.items()), dict(shuffled(x, rng).items())),
        (theta.to_dict("records"), x.to_records(index=False)),
        (theta.to_numpy().tolist(), np.ma.array(x)),
    ]:
        inference = ACE(PRIOR).append_simulations(theta, x).append_simulations(*pair)
        for found, expected in zip(inference.get_simulations(), (theta, x), strict=False):
            assert found[50:].numpy() == pytest.approx(expected.to_numpy(), abs=1e-12)


@pytest.mark.parametrize("seed", range(2))
def test_observations_in_any_order_container_and_units(train, seed):
    rng = np.random.default_rng(seed)
    theta, x = tables(rng)
    posterior, row = train(PRIOR, theta, x, epochs=3), x.iloc[0]
    expected = posterior.log_prob(theta, row.to_numpy())
    for other in row[::-1], row[::-1].to_dict(), x[:1][["w", "u", "v"]], through_csv(x).iloc[0]:
        assert posterior.log_prob(theta[["b", "a"]], other) == approx(expected, abs=1e-5)
    expected_likelihood = posterior.log_likelihood(x, theta)
    assert posterior.log_likelihood(shuffled(x, rng), theta) == approx(expected_likelihood)
    batched = posterior.log_prob_batched(theta, x)[0]
    assert posterior.log_prob_batched(shuffled(theta, rng), x)[0] == approx(batched)
    converted = x * 10.0 ** rng.integers(-6, 7, 3)
    in_units = train(PRIOR, theta, converted, epochs=3).log_prob(theta, converted.iloc[0])
    assert in_units == approx(expected, abs=0.02)


def test_columns_that_pandas_numbered():
    theta, x = (pd.DataFrame(table.to_numpy()) for table in tables(np.random.default_rng(0)))
    inference = ACE(PRIOR).append_simulations(theta, x).append_simulations(theta, x[[2, 0, 1]])
    assert torch.equal(*inference.get_simulations()[1].chunk(2))


def test_trials_and_their_locations_are_matched_by_name(train, tmp_path):
    rng = np.random.default_rng(0)
    theta = tables(rng)[0]
    places = [
        pd.DataFrame(rng.random((rng.integers(3, 9), 2)), columns=["t", "dose"]) for _ in theta.a
    ]
    trials = [
        pd.DataFrame({"rt": a + p.t, "choice": rng.choice([-1, 1], len(p))})
        for a, p in zip(theta.a, places, strict=True)
    ]
    mixed = [places[0], *(shuffled(table, rng) for table in places[1:])]
    train(PRIOR, theta, trials, mixed, epochs=2, exchangeable=True).save(tmp_path / "file")
    posterior, x, where = load(tmp_path / "file"), trials[0], places[0]
    expected = posterior.log_prob(theta, x.to_numpy(), locations=where.to_numpy())
    other = x[["choice", "rt"]]
    assert posterior.log_prob(theta, other, locations=where.iloc[::-1, ::-1]) == approx(expected)
    ragged = posterior.log_prob_batched(theta.to_numpy()[:, None], trials[:9], locations=mixed[:9])
    assert ragged[:, 0] == approx(expected, abs=1e-3, rel=1e-6)
    filled = posterior.predict(1, other.assign(rt=NAN), locations=where)
    assert filled[0, :, 0].tolist() == x.choice.tolist()
    data = posterior.to_inference_data(other, 4, locations=where).observed_data["x"]
    assert data.sel(channel="rt").to_numpy() == approx(x.rt.to_numpy())
    with pytest.raises(ValueError, match="lacks 'rt' and has the unknown 'time'"):
        posterior.sample(1, x.rename(columns={"rt": "time"}), locations=where)
    with pytest.raises(ValueError, match="Pad"):
        posterior.sample(1, [[0.1, 1], [0.2]], locations=where[:2])


def test_rows_of_a_series_are_matched_by_label(train):
    rng = np.random.default_rng(0)
    theta = tables(rng)[0]
    x = [pd.DataFrame(rng.normal(size=(4, 2)), list("wxyz"), ["p", "q"]) + a for a in theta.a]
    posterior, other = train(PRIOR, theta, x, epochs=1), x[0].iloc[[2, 0, 3, 1], ::-1]
    assert posterior.log_prob(theta, other) == approx(posterior.log_prob(theta, x[0].to_numpy()))
    assert posterior.predict(1, other)[0].numpy() == pytest.approx(other.to_numpy())


def test_complex_data(train, shift, tmp_path):
    theta, x = shift.pairs()
    train(shift.prior, theta, torch.view_as_complex(x)[:, None], epochs=60).save(tmp_path / "file")
    posterior = load(tmp_path / "file").set_default_x([0.3 - 0.5j])
    shift.assert_right(posterior.sample(2000))
    assert posterior.simulate(shift.x.expand(500, 2)).mean().item() == approx(0.3 - 0.5j, abs=0.05)
    assert posterior.predict(2).tolist() == [[approx(0.3 - 0.5j)]] * 2
    exported = posterior.to_inference_data(simulator=lambda t: torch.view_as_complex(t)[:, None])
    assert exported.posterior_predictive["x"].shape == (4, 250, 1, 2)
    with pytest.raises(ValueError, match="complex"):
        posterior.sample(1, [0.3])


def test_digits_that_float32_loses(train):
    theta = torch.rand(300, 1, dtype=torch.float64)
    x = 1.7e9 + 100 * theta + 5 * torch.randn_like(theta)
    posterior = train({"a": stats.uniform()}, theta, x, epochs=1)
    with pytest.raises(ValueError, match=r"float32.*digits"):
        posterior.sample(1, x[0].float())
    expected = posterior.sample(5, x.new_tensor([1.7e9]), seed=0)
    assert torch.equal(posterior.set_default_x([1.7e9]).sample(5, seed=0), expected)
