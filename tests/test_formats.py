"""Optimisers and image models that earlier releases saved."""

import json
from pathlib import Path

import numpy as np
import pytest

from ace_sbi import load
from ace_sbi._files import FORMAT_VERSION

FORMATS = Path(__file__).parent / "formats"
VERSIONS = range(2, FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_search_goes_on(version):
    optimizer = load(FORMATS / f"search-{version}.safetensors")
    assert optimizer.x.tolist() == [[0.001, 3], [0.1, 8], [0.5, 1], [0.02, 12]]
    assert optimizer.y[:3].tolist() == [1, 2, 3]
    assert np.isnan(optimizer.y[3])
    assert (optimizer.space.names, optimizer.acquisition) == (("rate", "depth"), "ts")
    assert optimizer.pending.shape == (1, 2)
    rate, depth = np.median(optimizer.ask(9), 0)
    assert 1e-3 < rate < 1e-2  # Its prior.
    assert depth % 1 == 0


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_image_model_gives_its_answers(version):
    model = load(FORMATS / f"images-{version}.safetensors")
    expected = json.loads((FORMATS / f"images-{version}.json").read_text())
    image, observed = expected["image"], expected["observed"]
    assert model.classes == {"label": ["dark", "light"]}
    assert model.complete(image, observed).numpy() == pytest.approx(
        np.array(expected["mean"]), abs=0.5
    )
    assert model.classify(image, observed)["label"][0].tolist() == pytest.approx(
        expected["chances"], abs=1e-3
    )
