"""Simulations in shards: any workers, failures, and going on after a kill."""

import random

import joblib
import numpy as np
import pytest
import torch
from dask.distributed import Client

from ace_sbi import run_simulations

THETA = torch.linspace(-1, 1, 46).view(23, 2)


def run(simulator, *arguments, theta=THETA, **options):
    options = {"shard_size": 5, "seed": 0, "progress": False} | options
    return run_simulations(simulator, theta, *arguments, **options)


@pytest.fixture
def noisy():
    def simulator(theta):
        noise = np.random.normal(size=theta.shape) + random.random()  # noqa: NPY002
        return (theta + torch.randn_like(theta)).numpy() + noise

    return simulator


def test_any_workers_give_the_same_simulations(noisy):
    state = torch.get_rng_state(), random.getstate()
    alone = run(noisy).x
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1] == random.getstate()
    assert (alone.dtype, len((alone - THETA).unique())) == (torch.float64, 46)
    assert not torch.equal(run(noisy, seed=1).x, alone)
    assert torch.equal(run(noisy, workers=2).x, alone)
    cluster = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(**cluster) as client, joblib.parallel_config(backend="dask"):
        assert torch.equal(run(noisy).x, alone)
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
            run(noisy, tmp_path / "new", **change)
