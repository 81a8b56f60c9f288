"""The names of devices."""

import pytest
import torch

from ace_sbi._devices import as_device


def test_a_mac_runs_on_the_cpu_and_says_so(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for name in "gpu", "mps", torch.device("mps:0"):
        with pytest.warns(UserWarning, match="on the CPU"):
            assert as_device(name) == as_device(None) == torch.device("cpu")


def test_gpus_are_counted(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert as_device("gpu") == torch.device("cuda")
    for name, message in ("cuda:1", "finds 1 CUDA"), ("GPU0", "no device"), ("xla", "not run"):
        with pytest.raises(ValueError, match=message):
            as_device(name)
