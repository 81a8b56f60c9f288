"""Completion, classification and generation, beside TNP-D and a Gaussian with full covariance."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ace_sbi import ImageModel, load
from ace_sbi.images import read_mnist
from ace_sbi.plots import plot_images

from .methods import MODELS
from .problems import public_data
from .report import FIGURES, Report, run, timed

TARGETS = {0.1: (0.025, 0.86), 0.5: (0.0065, 0.975), 1.0: (None, 0.98)}
SHARES = 0.02, 0.05, 0.1, 0.2, 0.5, 0.8
EQUAL_BUDGET = 2500  # Steps, for ACE and for TNP-D alike.
TRAINING_FACES = 2000


def mnist(report: Report) -> None:
    """Train with the default settings, and score on all 10,000 test images."""
    if not (data := digits(28)):
        return
    images, labels, test, truth = data
    model = trained("mnist", report, images, labels, at_most=30)
    for share, (error, accuracy) in TARGETS.items():
        seen = scattered(test, share)
        if error:
            mean = model.complete(test, seen)
            report.add(
                f"{share:.0%} seen: squared error", squared_error(mean, test, seen), at_most=error
            )
        right = model.classify(test, seen)["label"].argmax(1) == truth
        report.add(f"{share:.0%} seen: accuracy", right.double().mean(), at_least=accuracy)
    report_log_probs(report, {"ACE": (model, None), "ACE with the label": (model, truth)}, test)

    judge, wanted = classifier(images, labels), torch.arange(10).repeat(50)
    report.add("the judge's accuracy on real digits", (judge(test) == truth).double().mean())
    generated, seconds = timed(lambda: model.generate(wanted, seed=0))
    report.add(
        "generated digits recognised", (judge(generated) == wanted).double().mean(), at_least=0.85
    )
    report.add("seconds to generate 100 digits", seconds / 5)
    seen = scattered(test[:100], 0.1)
    report.add(
        "seconds to complete 100 images",
        timed(lambda: model.complete(test[:100], seen))[1],
        at_most=1,
    )

    seen = seen[:5].clone()
    seen[2:] = True
    seen[2, :14], seen[3, :, 14:], seen[4, 7:21, 7:21] = False, False, False
    model.plot(test[:5], seen).savefig(FIGURES / "digits.png", dpi=80)


def against_tnp(side: int, report: Report) -> None:
    """Train ACE and TNP-D for the same number of steps, and score both on the 256 levels."""
    if not (data := digits(side)):
        return
    images, labels, test, truth = data
    ours = trained(f"ACE {side}", report, images, labels, steps=EQUAL_BUDGET)
    theirs = trained(f"TNP-D {side}", report, images, None, steps=EQUAL_BUDGET, components=1)
    models = {"TNP-D": (theirs, None), "ACE": (ours, None), "ACE with the label": (ours, truth)}
    gains = np.diff(report_log_probs(report, models, test), axis=0).min(1)
    report.add("least gain of ACE over TNP-D", gains[0], at_least=0)
    report.add("least gain from the label", gains[1], at_least=0)


def faces(report: Report) -> None:
    """Complete cartoon faces from a tenth of their pixels, and switch attributes."""
    if not (data := public_data("faces/cartoon_faces.npz")):
        return
    order = torch.randperm(len(data["images_32"]))
    rows, held_out = order[:TRAINING_FACES], order[TRAINING_FACES:]
    labels = pd.DataFrame(data["attributes"].numpy(), columns=data["attribute_names"])
    images, test = data["images_32"][rows], data["images_32"][held_out]
    model = trained("faces", report, images, labels.iloc[rows], at_most=30)
    seen = scattered(test, 0.1)
    # The Gaussian gets whichever ridge suits the test images best.
    errors = [
        squared_error(gaussian(images, test, seen, r), test, seen)
        for r in (30, 100, 300, 1000, 3000)
    ]
    report.add("10% seen: squared error, Gaussian", min(errors))
    report.add(
        "10% seen: squared error, ACE",
        squared_error(model.complete(test, seen), test, seen),
        at_most=min(errors),
    )

    switch_attributes(model, test, report)


def switch_attributes(model: ImageModel, test: Tensor, report: Report) -> None:
    """Hide the upper half of the faces whose lower half leaves an attribute most in doubt."""
    lower, rows = (torch.arange(32) >= 16)[:, None].expand(32, 32), []
    for name in "bald", "glasses":
        chosen = test[model.classify(test, lower)[name].amax(1).argsort()[:30]]
        drawn = [model.sample(chosen, lower, {name: value}, seed=0) for value in (0, 1)]
        for value, images in enumerate(drawn):
            share = model.classify(images)[name].argmax(1).double().mean()
            report.add(f"share of samples classed as {name}, given {value}", share)
        rows.append(torch.stack([chosen, chosen.where(lower[..., None], torch.nan), *drawn])[:, :3])
    titles = "original", "observed", "{} = 0", "{} = 1"
    columns = {
        f"{title.format(name)}{' ' * number}": images
        for number, (name, row) in enumerate(zip(("bald", "glasses"), rows, strict=True))
        for title, images in zip(titles, row, strict=True)
    }
    plot_images(columns).savefig(FIGURES / "faces.png", dpi=90)


def digits(side: int) -> list[Tensor]:
    """Return MNIST's training images and labels, and then its test ones."""
    if not (folder := os.environ.get("ACE_SBI_DATA")):
        print("Skipped, since ACE_SBI_DATA is not set and MNIST is needed.")
        return []
    sets = [
        map(torch.from_numpy, read_mnist(Path(folder, "mnist"), split))
        for split in ("train", "test")
    ]
    shrink = partial(nn.functional.interpolate, size=side, mode="bilinear", antialias=True)
    return [part for images, labels in sets for part in (shrink(images[:, None])[:, 0], labels)]


def trained(
    name: str, report: Report, *data: Any, at_most: float | None = None, **options: Any
) -> ImageModel:
    """Train a model and keep it. With ACE_SBI_REUSE set, one kept by an earlier run will do."""
    path = MODELS / f"{name}.safetensors"
    clock = path.with_suffix(".minutes")
    if not (os.environ.get("ACE_SBI_REUSE") and path.exists()):
        model, seconds = timed(lambda: ImageModel.fit(*data, seed=0, progress=False, **options))
        MODELS.mkdir(exist_ok=True)
        model.save(path)
        clock.write_text(str(seconds / 60))
    report.add(f"training minutes, {name}", float(clock.read_text()), at_most=at_most)
    return load(path)


def scattered(images: Tensor, share: float) -> Tensor:
    """Observe each pixel with a probability."""
    return torch.rand(images.shape[:3], generator=torch.Generator().manual_seed(1)) < share


def squared_error(mean: Tensor, truth: Tensor, seen: Tensor) -> float:
    """Return the mean squared error of the hidden pixels, on a scale from 0 to 1."""
    return float(((mean - truth) / 255)[~seen].square().mean())


def report_log_probs(report: Report, models: dict[str, Any], test: Tensor) -> np.ndarray:
    """Report the mean log-probability of a hidden pixel of 2,000 images, by model and share."""
    test, scores = test[:2000], np.zeros((len(models), len(SHARES)))
    for row, (name, (model, labels)) in enumerate(models.items()):
        for column, share in enumerate(SHARES):
            given = None if labels is None else labels[:2000]
            scores[row, column] = model.log_predictive(
                test, scattered(test, share), given
            ).nanmean()
            report.add(f"{share:.0%} seen: log-probability, {name}", scores[row, column])
    return scores


def gaussian(images: Tensor, test: Tensor, seen: Tensor, ridge: float) -> Tensor:
    """Return the conditional means of a Gaussian with the images' full covariance."""
    flat = images.flatten(1).float()
    mean, covariance = flat.mean(0), flat.T.cov() + ridge * torch.eye(flat.shape[1])
    means = []
    for image, mask in zip(
        test.flatten(1), seen[..., None].expand(test.shape).flatten(1), strict=True
    ):
        rows = covariance[mask]
        means.append(mean + torch.linalg.solve(rows[:, mask], (image - mean)[mask]) @ rows)
    return torch.stack(means).clamp(0, 255).view(test.shape)


def classifier(images: Tensor, labels: Tensor):
    """Train a small convolutional network for one epoch, and return its verdict on images."""
    stages = [(nn.Conv2d(a, b, 5, 2, 2), nn.ReLU()) for a, b in ((1, 16), (16, 32))]
    network = nn.Sequential(
        *stages[0], *stages[1], nn.Flatten(), nn.Linear(32 * 49, 64), nn.ReLU(), nn.Linear(64, 10)
    )
    optimizer, batches = (
        torch.optim.Adam(network.parameters()),
        torch.randperm(len(images)).split(64),
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            network(images[rows, None] / 255), labels[rows].long()
        ).backward()
        optimizer.step()
        schedule.step()
    return torch.no_grad()(lambda x: network(x[:, None] / 255).argmax(1))


if __name__ == "__main__":
    parts = {f"tnp_{side}": partial(against_tnp, side) for side in (28, 16)}
    run("images", {"mnist": mnist, **parts, "faces": faces})
