"""Completion, classification and generation against known answers, and bad input."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from ace_sbi import ImageModel, load

NOTHING = np.zeros((5, 6), bool)
LEFT = np.arange(6) < np.ones((5, 1))


def test_one_column_settles_the_image(model, bars):
    images = bars[0][:20]
    mean, deviation = model.complete(images, LEFT, return_std=True)
    assert (mean.shape, mean.dtype) == (images.shape, torch.float32)
    assert (mean[:, LEFT].numpy() == images[:, LEFT]).all()
    assert (deviation[:, LEFT] == 0).all()
    assert np.abs(mean.numpy() - images).mean() < 2
    assert model.log_predictive(images, LEFT).isnan()[0, ..., 0].tolist() == LEFT.tolist()


def test_moments_of_an_unknown_stripe(model, bars):
    mean, deviation = model.complete(bars[0][0], NOTHING, return_std=True)
    assert mean[2].mean() == pytest.approx(127.5, abs=25)
    assert deviation[2].mean() == pytest.approx(127.5, abs=8)
    assert model.log_predictive(bars[0][:50], NOTHING)[:, 2].mean() == pytest.approx(
        -np.log(2), abs=0.1
    )


def test_levels_probabilities_sum_to_one(model):
    levels = np.arange(256, dtype=np.uint8)[:, None, None, None] * np.ones((5, 6, 3), np.uint8)
    total = model.log_predictive(levels, NOTHING).exp().sum(0)
    assert total.numpy() == pytest.approx(1, abs=0.01)


def test_samples_are_joint_and_follow_the_labels(model):
    drawn = model.generate({"color": "blue", "low": True}, count=400, seed=0)
    assert (drawn.shape, drawn.dtype) == ((400, 5, 6, 3), torch.uint8)
    assert drawn[:, 4].float().mean((0, 1)).tolist() == pytest.approx([30, 30, 200], abs=10)
    stripe = (drawn[:, 2] > 127).flatten(1).float().mean(1)
    assert stripe.maximum(1 - stripe).mean() > 0.97  # Independent draws would agree in 59%.
    assert 0.3 < stripe.mean() < 0.7


def test_switching_an_attribute(model, bars):
    image = bars[0][bars[1].low][:1]
    upper = np.arange(5)[:, None] < np.full(6, 3)
    for color, channel in ("red", 0), ("blue", 2):
        drawn = model.sample(image, upper, {"color": color}, seed=0)[0]
        assert (drawn[:3].numpy() == image[0, :3]).all()
        assert drawn[4].float().mean(0).argmax() == channel


def test_classification(model, bars):
    images, labels = bars
    assert model.classes == {"color": ["blue", "red"], "low": [False, True]}
    found = model.classify(images, LEFT)
    assert ((found["color"][:, 1] > 0.5).numpy() == (labels.color == "red")).all()
    assert ((found["low"][:, 1] > 0.5).numpy() == labels.low).all()
    blind = model.classify(images[:1], NOTHING, {"color": "red"})
    assert blind["color"].tolist() == [[0, 1]]
    assert blind["low"][0].tolist() == pytest.approx([0.5, 0.5], abs=0.12)


def test_images_of_every_type_give_the_same(model, bars):
    images = bars[0][:3]
    expected, hidden = model.complete(images, LEFT), np.broadcast_to(~LEFT[..., None], images.shape)
    for given, observed in [
        (images / 255, np.tile(LEFT, (3, 1, 1))),
        (torch.tensor(images).float() / 255, torch.tensor(LEFT).int()),
        (images.tolist(), LEFT.tolist()),
        ([Image.fromarray(image) for image in images], LEFT),
        (np.where(hidden, -7.0, images / 255), LEFT),
        (np.where(hidden, np.nan, images / 255), None),
        (np.ma.array(images, mask=hidden), None),
        (images[::-1].copy()[::-1], LEFT),
    ]:
        assert torch.equal(model.complete(given, observed), expected)


def test_labels_of_every_type_give_the_same(model):
    expected = model.generate([["red", True]], seed=0)
    frame = pd.DataFrame({"LOW": [1.0], " color": ["Red"]})
    for labels in ["red", 1], {"low": np.True_, "color": "red"}, frame, frame.iloc[0]:
        assert torch.equal(model.generate(labels, seed=0), expected)
    partial = {"low": [True, True]}, {"low": 1, "color": [None, pd.NA]}, [[np.nan, True]] * 2
    assert len({model.generate(labels, seed=0).numpy().tobytes() for labels in partial}) == 1


def test_a_named_series_is_one_label(model, bars):
    found = model.classify(bars[0][:2], NOTHING, pd.Series([True, False], name="Low"))
    assert found["low"].tolist() == [[0, 1], [1, 0]]


def test_a_checkpoint_is_refused_once_a_label_has_changed(bars, tmp_path):
    images, labels = bars[0], bars[1].low.to_numpy().copy()
    options = {"steps": 1, "seed": 0, "checkpoint": tmp_path / "run", "progress": False}
    ImageModel.fit(images, labels, **options)
    labels[7] ^= True
    with pytest.raises(ValueError, match="not a checkpoint of this training"):
        ImageModel.fit(images, labels, **options)


def test_saving_and_plotting(model, bars, tmp_path):
    model.save(tmp_path / "model")
    again, images = load(tmp_path / "model"), bars[0][:2]
    assert again.classes == model.classes
    assert torch.equal(again.sample(images, LEFT, seed=1), model.sample(images, LEFT, seed=1))
    titles = [ax.get_title() for ax in model.plot(images, LEFT, samples=1).axes[:5]]
    assert titles == ["original", "observed", "mean", "sample 1", "uncertainty"]
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut off or damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize("shape", [(7, 9), (1, 1), (7, 9, 1), (66, 70, 3)])
@pytest.mark.parametrize("labels", [None, [3, 1, np.nan, 3], np.eye(4)[:, :2]])
def test_any_size_with_any_labels(shape, labels):
    images = np.random.default_rng(0).integers(0, 256, (4, *shape))
    model = ImageModel.fit(images, labels, steps=1, components=1, seed=0, progress=False)
    assert model.complete(images, np.zeros(shape[:2])).isfinite().all()
    assert model.sample(images[:1], images[:1].reshape(1, *shape[:2], -1)[..., 0] > 5).shape == (
        1,
        *shape,
    )
    expected = {0: {}, 1: {"label": [1, 3]}, 2: {"label_0": [0, 1], "label_1": [0, 1]}}
    assert model.classes == expected[np.ndim(labels)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m, x: m.complete(x.astype(float), LEFT),
            "floats from 0 to 255, outside 0..1",
        ),
        (lambda m, x: m.complete(x / 127.5 - 1, LEFT), "from -1 to 1"),
        (lambda m, x: m.complete(x.astype(int) * 2, LEFT), "outside 0..255"),
        (lambda m, x: m.complete(x, LEFT.T), r"mask `observed` has shape \(6, 5\)"),
        (lambda m, x: m.complete(x, LEFT / 2), "must be boolean"),
        (lambda m, x: m.complete(x[..., 0], LEFT), r"takes \(N, 5, 6, 3\)"),
        (lambda m, x: m.generate({"color": "green"}), "'color' has no class 'green'.*blue"),
        (lambda m, x: m.generate({"size": 1}), "no label 'size'"),
        (lambda m, x: m.generate(["red"]), "1 column"),
        (lambda m, x: m.sample(x, LEFT, {"low": [0, 1]}), "9 images, but 2 rows"),
        (lambda m, x: ImageModel.fit(x, [1]), "9 images, but 1 rows"),
        (lambda m, x: ImageModel.fit(x, [np.nan] * 9), "has 0 classes"),
        (lambda m, x: ImageModel.fit(x.transpose(0, 3, 1, 2)), "Move a channel axis"),
        (lambda m, x: ImageModel.fit([x[0], x[1, 1:]]), "differ in size"),
        (lambda m, x: ImageModel.fit(np.zeros((2, 300, 9))), "at most 256"),
        (lambda m, x: ImageModel.fit(x, steps=0), "steps"),
    ],
)
def test_bad_input_is_named(model, bars, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, bars[0][:9])
