"""Simulations in shards: any workers, failures, and going on after a kill."""

import random

import joblib
import numpy as np
import pytest
import torch
from dask.distributed import Client
from scipy import stats

from ace_sbi import _files, run_simulations

THETA = torch.linspace(-1, 1, 46).view(23, 2)
RNG = np.random.default_rng(0)


def run(simulator, *arguments, theta=THETA, **options):
    options = {"shard_size": 5, "seed": 0, "progress": False} | options
    return run_simulations(simulator, theta, *arguments, **options)


@pytest.fixture
def noisy():
    frozen, own = stats.norm(), torch.Generator()

    def simulator(theta):
        shape = theta.shape
        noises = [np.random.normal(size=shape), RNG.normal(size=shape), frozen.rvs(shape)]  # noqa: NPY002
        noises += [torch.randn(shape), torch.randn(shape, generator=own)]
        return np.hstack([*noises, [[random.random()] for _ in theta]])

    return simulator


def test_any_workers_give_the_same_simulations(noisy):
    state = torch.get_rng_state(), random.getstate(), RNG.bit_generator.state
    alone = run(noisy).x
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1] == random.getstate()
    assert state[2] == RNG.bit_generator.state
    assert (alone.dtype, len(alone.unique())) == (torch.float64, 23 * 11)
    assert not torch.equal(run(noisy, seed=1).x, alone)
    assert torch.equal(run(noisy, workers=2).x, alone)
    with joblib.parallel_config(backend="multiprocessing"):
        assert torch.equal(run(noisy, workers=2).x, alone)
    cluster = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(**cluster) as client, joblib.parallel_config(backend="dask"):
        x = run(noisy).x
        # Dask's own thread draws from Python's global generator, which feeds the last column.
        assert torch.equal(x[:, :-1], alone[:, :-1])
        assert len(x.unique()) == x.numel()
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_failed_runs_are_recorded(tmp_path):
    def fragile(theta, seed):
        if (theta[:, 0] > 0.5).any():
            raise OverflowError("too hot")
        return theta[..., None].repeat(1, 1, 3)

    failed = THETA[:, 0] > 0.5
    for _ in range(2):
        with pytest.warns(UserWarning, match="6 of 23.*too hot"):
            x, failures = run(fragile, tmp_path)
        assert list(failures) == failed.nonzero()[:, 0].tolist()
        assert x[failed].isnan().all()
        assert torch.equal(x[~failed][..., 2], THETA[~failed])
    with pytest.raises(RuntimeError, match=r"Every simulation failed.*too hot"):
        run(fragile, theta=THETA + 5)


def test_goes_on_after_a_kill(noisy, tmp_path):
    calls = []

    def killed(theta):
        calls.append(theta)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return noisy(theta)

    with pytest.raises(KeyboardInterrupt):
        run(killed, tmp_path / "new")
    assert torch.equal(run(killed, tmp_path / "new", seed=None).x, run(noisy).x)
    assert len(calls) == 6
    for change in {"seed": 1}, {"theta": -THETA}, {"shard_size": 4}:
        with pytest.raises(ValueError, match="another folder"):
            run(killed, tmp_path / "new", **change)


def test_a_changed_simulator_is_noticed(tmp_path):
    def simulator(theta):
        return gain * theta

    gain = 1
    run(simulator, tmp_path)
    gain = 2
    with pytest.raises(ValueError, match=r"has changed.*allow_changed=True"):
        run(simulator, tmp_path)
    assert torch.equal(run(simulator, tmp_path, allow_changed=True).x, THETA)
    for path in tmp_path.iterdir():  # As 0.3.0 wrote them.
        kind, facts, tensors = _files.read(path)
        del facts["simulator"]
        _files.write(path, kind, facts, tensors)
    assert torch.equal(run(simulator, tmp_path).x, THETA)


def test_compiled_complex_ragged_and_precise_outputs(tmp_path):
    assert torch.allclose(run(torch.sin).x, THETA.sin())
    for _ in range(2):
        assert torch.equal(run(lambda theta: theta * 1j, tmp_path).x, THETA * 1j)
    x = run(lambda theta: [[1 + 1e-9] * int(3 + 2 * row[0]) for row in theta]).x
    assert (x == 1 + 1e-9).sum(1).tolist() == (3 + 2 * THETA[:, 0]).int().tolist()
    buffer = np.zeros((1, 2))
    assert torch.equal(
        run(lambda t: np.add(t.numpy(), 0, out=buffer), shard_size=1).x.float(), THETA
    )
