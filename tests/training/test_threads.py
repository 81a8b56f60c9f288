"""Threads follow the size of the work, and the user's setting comes back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ace_sbi import Settings, fit
from ace_sbi._threads import available_threads, one_thread
from ace_sbi.tasks import gaussian_process_task


@pytest.fixture(autouse=True)
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_limits_that_overlap_restore_the_setting():
    entered, left = threading.Event(), threading.Event()

    def outlast():
        with one_thread():
            entered.set()
            left.wait()
            return torch.get_num_threads(), available_threads()

    with ThreadPoolExecutor() as pool:
        with one_thread():
            other = pool.submit(outlast)
            entered.wait()
        left.set()
        assert other.result() == (1, 2)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_large_steps_are_split_among_threads_with_the_same_result(monkeypatch):
    task, used = gaussian_process_task(), set()
    loss = task.loss

    def watched(network, batch):
        used.add((threading.get_ident(), torch.get_num_threads()))
        return loss(network, batch)

    def train():
        used.clear()
        return fit(task, Settings(steps=4, batch_size=9), seed=0, progress=False).history

    monkeypatch.setattr(task, "loss", watched)
    whole = train()
    assert used == {(threading.get_ident(), 1)}
    monkeypatch.setattr("ace_sbi.training.threads.VALUES_PER_THREAD", 1)
    split = train()
    assert len(used) > 1
    assert {count for _, count in used} == {1}
    assert torch.get_num_threads() == 2
    assert split.training_loss == pytest.approx(whole.training_loss, rel=1e-4)
    assert split.validation_loss == pytest.approx(whole.validation_loss, rel=1e-4)
    assert train().validation_loss == split.validation_loss
