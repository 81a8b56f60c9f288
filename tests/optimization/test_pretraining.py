"""The training distribution, and the network that was trained on it."""

import sys
from pathlib import Path

import pytest
import torch

import ace_sbi.optimization
from ace_sbi import Optimizer, load
from ace_sbi._random import generator_for
from ace_sbi.optimization.frame import Frame
from ace_sbi.optimization.pretraining import __main__ as command
from ace_sbi.optimization.pretraining.functions import BatchGenerator, Functions
from ace_sbi.optimization.pretraining.searches import search
from ace_sbi.optimization.pretraining.task import SearchTask
from ace_sbi.optimization.surrogate import pretrained


@pytest.fixture
def functions():
    return Functions(BatchGenerator(300, generator_for(0)))


def test_the_optimum_is_the_minimum(functions):
    elsewhere = functions(search(functions, 100)[0])
    assert (elsewhere >= 0).all()
    assert (functions(functions.optimum)[:, 0] <= 1e-3 * elsewhere.amax(1)).all()
    assert not functions.evaluate(functions.optimum)[0].isnan().any()


def test_every_kind_of_problem_occurs(functions):
    assert set(functions.active.sum(-1).flatten().tolist()) == set(range(1, 11))
    kinds = functions.noise > 0, functions.active > functions.relevant, functions.optimum.abs() == 1
    assert all(0.05 < kind.any(-1).float().mean() < 0.3 for kind in kinds)


def test_frames_are_invertible_and_blind_to_order(functions):
    x, y = (part.double() for part in search(functions, 30))
    y = y.nan_to_num(0.5) + 1e-3 * y.nanmean(1, True).abs() * torch.rand(
        y.shape, generator=generator_for(1)
    )
    size = functions.active.sum(-1).double()
    frame, flipped = Frame(x, y, size), Frame(x.flip(1), y.flip(1), size)
    torch.testing.assert_close(frame.place(frame.step(x)), x)
    torch.testing.assert_close(frame.value(frame.height(y)), y)
    assert (frame.guesses(x / 2) - flipped.guesses(x / 2)).abs().quantile(0.99) < 0.01


def test_the_shipped_network_is_small_and_calibrated():
    assert (Path(ace_sbi.optimization.__file__).parent / "network.safetensors").stat().st_size < 5e6
    network, batch = pretrained(), SearchTask().batch(300, generator_for(12345))
    assert network.architecture.to_json() == SearchTask.architecture.to_json()
    levels = network(batch).data.cdf(batch.cells[batch.target][:, 0])
    assert 0.87 < ((levels > 0.05) & (levels < 0.95)).float().mean() < 0.93


def test_the_command_trains_a_network_that_the_optimizer_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pretraining", str(tmp_path / "net"), "--steps", "2"])
    command.main()
    optimizer = Optimizer([(0, 1)], engine=load(tmp_path / "net"), seed=0)
    optimizer.tell([0.1, 0.5, 0.9], [1, 0, 2])
    optimizer.save(tmp_path / "search")
    assert load(tmp_path / "search").ask() == optimizer.ask()
    assert {path.name for path in tmp_path.iterdir()} == {"net", "search"}
