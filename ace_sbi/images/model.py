"""`ImageModel`: one model that completes, classifies and generates images."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from .. import _files
from .._arrays import as_count
from .._devices import Device, as_device
from .._random import draw_seed, generator_for
from ..engine import Belief, pack, unpack
from ..engine.summaries import class_probabilities, moments
from ..network import Network
from ..training import History, fit
from ..variables import Data, Grid
from .labels import Labels
from .pixels import Pixels, read_pixels
from .task import ImageTask

VALUES_AT_ONCE, MOST_PLOTTED = 2**18, 32


class ImageModel:
    """A joint distribution of pixels and labels. `ImageModel.fit` trains one.

    `images` are (N, H, W) or (N, H, W, 3), as integers in 0..255 or floats in 0..1. `observed` is
    True where a pixel was seen, (N, H, W) or (H, W). `labels` has a row for each image or one
    for all, and as a dict or a DataFrame may leave labels out. NaN is not observed, anywhere.

    Attributes:
        history: The loss curves, unless the model was loaded from a file.

    Example:
        >>> model = ImageModel.fit(images, labels, seed=0)
        >>> upper_half = np.indices((28, 28))[0] < 14
        >>> filled = model.sample(images[:8], upper_half)
        >>> chances = model.classify(images[:8], upper_half)["label"]
    """

    KIND = "image model"

    def __init__(self, network: Network, labels: Labels, history: History | None = None) -> None:
        layout = network.schema.layout
        assert isinstance(layout, Grid)
        self.network, self.history, self._labels = network, history, labels
        self._size = (*layout.shape, layout.channels)

    @classmethod
    def fit(
        cls,
        images: Any,
        labels: Any = None,
        *,
        steps: int | None = None,
        components: int = 3,
        checkpoint: str | PathLike[str] | None = None,
        device: Device = "cpu",
        seed: int | None = None,
        progress: bool = True,
    ) -> "ImageModel":
        """Train a model on images, and on any labels that they have.

        Args:
            images: (N, H, W) or (N, H, W, 3), up to 256 a side.
            labels: (N,), (N, A), a DataFrame or a dict, of numbers or text. NaN is missing.
            steps: The length of training; by default it grows with the number of images.
            components: Gaussians for each pixel. One, with no labels, is the baseline TNP-D.
            checkpoint: A file from which the same call goes on after a break.
            device: Where to train.
            seed: Fixes the training. Without it, `torch.manual_seed` governs.
            progress: Whether to show a progress bar.

        Returns:
            The trained model.
        """
        steps = None if steps is None else as_count(steps, "steps")
        components = as_count(components, "components")
        pixels, names = read_pixels(images), Labels.found_in(labels)
        if len(pixels) < 2:
            raise ValueError("Training needs at least two images, and should have thousands.")
        indices = names.encode(labels, len(pixels), share=False)
        task = ImageTask(pixels, names.latents(indices), indices, components)
        settings = task.settings if steps is None else replace(task.settings, steps=steps)
        network, history = fit(
            task, settings, checkpoint=checkpoint, device=device, seed=seed, progress=progress
        )
        return cls(network, names, history)

    @property
    def classes(self) -> dict[str, list[Any]]:
        """Each label's classes, in the order of the columns that `classify` returns."""
        return {name: list(classes) for name, classes in self._labels.classes.items()}

    def complete(
        self, images: Any, observed: Any = None, labels: Any = None, *, return_std: bool = False
    ) -> Any:
        """Fill in the hidden pixels with their predictive means.

        Args:
            images: (N, H, W) or (N, H, W, 3), or one image alone.
            observed: True where a pixel was seen, (N, H, W) or (H, W); by default all but NaN.
            labels: What is known of the labels: a row for each image, or one for all.
            return_std: Whether to return the standard deviations too.

        Returns:
            The means, in the shape of `images` and on 0..255, or the pair of means and deviations.

        Example:
            >>> mean, deviation = model.complete(images, observed, return_std=True)
        """
        pixels = read_pixels(images, observed, self._size)
        parts = [moments(belief).float() for _, belief in self._beliefs(pixels, labels)]
        mean, deviation = torch.cat(parts, 1).view(2, *pixels.shape)
        return (mean, deviation) if return_std else mean

    def sample(
        self, images: Any, observed: Any = None, labels: Any = None, *, seed: int | None = None
    ) -> Tensor:
        """Fill in the hidden pixels of each image with one joint draw.

        Args:
            images: (N, H, W) or (N, H, W, 3), or one image alone.
            observed: True where a pixel was seen, (N, H, W) or (H, W); by default all but NaN.
            labels: What is known of the labels: a row for each image, or one for all.
            seed: Fixes the draws.

        Returns:
            Images in uint8, in the shape of `images`, with the observed pixels unchanged.
        """
        pixels = read_pixels(images, observed, self._size)
        return self._draw(pixels, labels, seed).view(pixels.shape)

    def generate(
        self, labels: Any = None, *, count: int | None = None, seed: int | None = None
    ) -> Tensor:
        """Draw new images.

        Args:
            labels: A row for each image to draw. Labels that are left out are drawn too.
            count: How many images to draw for one row of labels, or for none.
            seed: Fixes the draws.

        Returns:
            Images (N, H, W) or (N, H, W, 3), in uint8.

        Example:
            >>> model.generate([3, 1, 4], seed=0)
        """
        count = None if count is None else as_count(count, "count")
        shape = len(self._labels.encode(labels, count)), *self._size
        blank = torch.zeros((), dtype=torch.uint8).expand(shape)
        return self._draw(Pixels(blank, blank.bool(), shape), labels, seed).squeeze(3)

    def classify(self, images: Any, observed: Any = None, labels: Any = None) -> dict[str, Tensor]:
        """Infer the labels from the observed pixels, and from any labels that are known.

        Args:
            images: (N, H, W) or (N, H, W, 3), or one image alone.
            observed: True where a pixel was seen, (N, H, W) or (H, W); by default all but NaN.
            labels: What is known of the labels: a row for each image, or one for all.

        Returns:
            For each label's name, probabilities (N, classes) in the order of `classes`.
        """
        if not self._labels.classes:
            raise ValueError("This model was trained without labels, so it cannot classify.")
        pixels = read_pixels(images, observed, self._size)
        count = len(self._labels.classes)
        parts = [class_probabilities(belief, count) for _, belief in self._beliefs(pixels, labels)]
        columns = map(torch.cat, zip(*parts, strict=True))
        return dict(zip(self._labels.classes, columns, strict=True))

    def log_predictive(self, images: Any, observed: Any, labels: Any = None) -> Tensor:
        """Score the true level of each hidden pixel on its own.

        Args:
            images: (N, H, W) or (N, H, W, 3), or one image alone.
            observed: True where a pixel was seen, (N, H, W) or (H, W).
            labels: What is known of the labels: a row for each image, or one for all.

        Returns:
            Log-probabilities in the shape of `images`, with NaN for the observed pixels.
        """
        pixels, truth = (
            read_pixels(images, observed, self._size),
            read_pixels(images, None, self._size),
        )
        parts = [
            belief.log_predictive(truth.values(rows)).float()
            for rows, belief in self._beliefs(pixels, labels)
        ]
        return torch.cat(parts).view(pixels.shape)

    def plot(
        self,
        images: Any,
        observed: Any,
        labels: Any = None,
        *,
        samples: int = 3,
        seed: int | None = 0,
    ) -> Any:
        """Show up to 32 images, each with its observed pixels, mean, samples and uncertainty.

        Args:
            images: (N, H, W) or (N, H, W, 3), or one image alone.
            observed: True where a pixel was seen, (N, H, W) or (H, W).
            labels: What is known of the labels: a row for each image, or one for all.
            samples: How many joint draws to show.
            seed: Fixes the draws.

        Returns:
            A matplotlib figure, with a row for each image.
        """
        from ..plots import plot_images

        pixels = read_pixels(images, observed, self._size)
        if len(pixels) > MOST_PLOTTED:
            raise ValueError(
                f"{len(pixels)} images are too many to plot. Pick at most {MOST_PLOTTED}."
            )
        shape, generator = pixels.levels.shape, generator_for(seed)
        mean, deviation = self.complete(images, observed, labels, return_std=True)
        columns = {
            "original": pixels.levels,
            "observed": pixels.values(slice(None)),
            "mean": mean.view(shape),
        }
        for number in range(1, samples + 1):
            columns[f"sample {number}"] = self._draw(pixels, labels, draw_seed(generator))
        return plot_images(columns, {"uncertainty": deviation.view(shape).mean(-1)})

    def to(self, device: Device) -> "ImageModel":
        """Move the network to `device`, and return the model. Results come back on the CPU."""
        self.network.to(as_device(device))
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to the file `path`, which `ace_sbi.load` opens."""
        description, tensors = pack(self.network)
        _files.write(path, self.KIND, description | {"classes": self._labels.classes}, tensors)

    @classmethod
    def restore(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "ImageModel":
        """Rebuild a model from the contents of its file."""
        return cls(unpack(description, tensors), Labels(description["classes"]))

    def _draw(self, pixels: Pixels, labels: Any, seed: int | None) -> Tensor:
        beliefs, generator = self._beliefs(pixels, labels), generator_for(seed)
        draws = (belief.predict(1, seed=draw_seed(generator))[0] for _, belief in beliefs)
        return torch.cat([images.to(torch.uint8) for images in draws])

    def _beliefs(self, pixels: Pixels, labels: Any) -> Iterator[tuple[slice, Belief]]:
        """Yield rows and the belief about them, in parts that bound the memory."""
        indices = self._labels.encode(labels, len(pixels))
        size = max(1, VALUES_AT_ONCE // pixels.levels[0].numel())
        for start in range(0, len(pixels), size):
            rows = slice(start, start + size)
            yield rows, Belief(self.network, Data(pixels.values(rows), latents=indices[rows]))
