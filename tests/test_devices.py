"""The names of devices."""

import pytest
import torch
from torch.distributions import Uniform

from ace_sbi import ACE, ImageModel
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


def test_every_interface_runs_when_a_mac_asks_for_its_gpu():
    theta, quiet = torch.rand(120, 1), {"device": "mps", "progress": False}
    with pytest.warns(UserWarning, match="on the CPU") as caught:  # noqa: PT031
        inference = ACE(Uniform(0.0, 1.0), device="mps", show_progress_bars=False)
        inference.append_simulations(theta, theta + torch.randn(120, 1)).train(max_num_epochs=1)
        draws = inference.build_posterior().to("mps").sample(3, [0.5])
        images = ImageModel.fit(torch.rand(4, 2, 2), steps=1, **quiet).to("mps").generate(count=1)
    assert draws.device == images.device == torch.device("cpu")
    assert sum("on the CPU" in str(warning.message) for warning in caught) == 4
