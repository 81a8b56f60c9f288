"""`FieldStatistics`: fixed summaries of a field, such as its power spectrum and its peaks."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ..masks import clear_wrapped, true_rows

TINY = 1e-10  # A power below this is rounding error.
BANDS_IN_OCTAVE = 3
COARSE_WAVES = 64
PAIRED_CHANNELS = 3  # Each channel is correlated with this many of the next.


class Waves(nn.Module):
    """An orthonormal basis: Fourier's along periodic axes, and cosines along the others.

    Either way the field has no jump at its edge, whose power would leak into every band.

    Attributes:
        number: The wavenumber of each coefficient, in radians per pixel, in the field's shape.
        curvature: The eigenvalue of the lattice's Laplacian for each, about `number` squared.
    """

    number: Tensor
    curvature: Tensor

    def __init__(self, shape: Sequence[int], periodic: Sequence[bool]) -> None:
        super().__init__()
        self.shape, numbers = tuple(shape), []
        for axis, (size, wraps) in enumerate(zip(shape, periodic, strict=True)):
            index = torch.arange(size, dtype=torch.float64)
            number = math.pi / size * (index + index % 2 if wraps else index)
            phase = math.pi / 2 * ((index % 2 == 0) & (index > 0)) if wraps else -number / 2
            basis = (number[:, None] * index - phase[:, None]).cos()
            self.register_buffer(f"basis{axis}", nn.functional.normalize(basis), persistent=False)
            numbers.append(number)
        vectors = torch.stack(torch.meshgrid(*numbers, indexing="ij"))
        self.register_buffer("number", vectors.norm(dim=0), persistent=False)
        self.register_buffer("curvature", (2 - 2 * vectors.cos()).sum(0), persistent=False)

    def forward(self, x: Tensor, inverse: bool = False) -> Tensor:
        """Map fields (..., *shape) to their coefficients, or back."""
        for axis, size in enumerate(self.shape):
            basis = self.get_buffer(f"basis{axis}")
            basis, later = basis.T if inverse else basis, math.prod(self.shape[axis + 1 :])
            y = basis @ x.reshape(-1, size, later) if later > 1 else x.reshape(-1, size) @ basis.T
            x = y.view(x.shape)
        return x

    def blur(self, width: float) -> Tensor:
        """Return the gain on each coefficient of a blur that is `width` pixels wide.

        It is diffusion on the lattice. A Gaussian in the wavenumber would have negative weights.
        """
        return (-self.curvature * width**2 / 2).clamp_min(-30).exp()  # Denormals are slow.


class FieldStatistics(nn.Module):
    """Statistics of fields (B, C, *shape) at every scale. Nothing here is trained.

    Args:
        shape: The size of each axis.
        periodic: Whether each axis wraps around.
    """

    kernel: Tensor  # The gains that fill gaps, with weights that fall as distance ** -4.
    bands: Tensor  # Which band each coefficient belongs to.
    slopes: Tensor  # The exponents among which a power law is fitted.
    tilts: Tensor  # Each coefficient's wavenumber to each of those powers.
    filters: Tensor  # A difference of Gaussians for each octave.

    def __init__(self, shape: Sequence[int], periodic: Sequence[bool]) -> None:
        super().__init__()
        self.shape, self.periodic = tuple(shape), tuple(periodic)
        self.waves = waves = Waves(shape, periodic)
        log_number = waves.number.flatten()[1:].log()
        octaves = (log_number - log_number.min()) / math.log(2)
        _, band = (BANDS_IN_OCTAVE * octaves + 0.01).long().unique(return_inverse=True)
        slopes = torch.arange(-16, 49, dtype=torch.float64) / 8
        widths = [2.0**i / 2 for i in range(max(2, max(shape).bit_length() - 2))]
        constants = {
            "kernel": sum(waves.blur(w) / w**2 for w in (0.6, 1.2, 2.4, 4.8, 9.6)),
            "bands": one_hot(band),
            "slopes": slopes,
            "tilts": ((log_number - log_number.mean())[:, None] * slopes).exp(),
            "filters": torch.stack([waves.blur(w) - waves.blur(3 * w) for w in widths]),
        }
        for name, value in constants.items():
            self.register_buffer(name, torch.as_tensor(value).float(), persistent=False)

    def fill(self, x: Tensor, seen: Tensor) -> Tensor:
        """Replace the hidden pixels of x (..., B, C, *shape) by means of those seen nearby."""
        axes, batch_axis = tuple(range(-len(self.shape), 0)), x.ndim - seen.ndim
        rows = true_rows(seen.flatten(1).amin(1) == 0)
        if not len(rows):
            return x
        seen = seen[rows]
        part = x.index_select(batch_axis, rows) * seen
        mean = part.sum(axes, keepdim=True) / seen.sum(axes, keepdim=True).clamp_min(1)
        total, weight = (
            self.waves(self.waves(y) * self.kernel, inverse=True)
            for y in (part - mean * seen, seen)
        )
        nearby = total.div_(weight.clamp_min_(0) + 1e-3).add_(mean)
        return x.index_copy(batch_axis, rows, part.addcmul_(nearby, 1 - seen))

    def forward(self, x: Tensor, scores: Tensor, seen: Tensor) -> Tensor:
        """Return statistics (B, F) of filled values and their normal scores. `seen` is 0 or 1."""
        count = seen.flatten(2).sum(-1, keepdim=True).clamp_min(1)
        weights = (seen.flatten(2) / count)[:, :, None]
        coefficients = self.waves(torch.stack([x, scores], 2))
        power = coefficients.flatten(3)[..., 1:].square() / count[..., None]
        side = round(COARSE_WAVES ** (1 / len(self.shape)))
        coarse = coefficients[:, :, 0][(..., *[slice(side)] * len(self.shape))]
        parts = [
            (power @ self.bands + TINY).log().flatten(2),
            self._power_law(power).flatten(2),
            coarse.flatten(2),
            self._histogram(x.flatten(2), scores.flatten(2), weights),
            self._variogram(x, seen),
            self._scales(coefficients[:, :, :1], weights),
        ]
        return torch.cat(parts, -1).flatten(1)

    def gaps(self, seen: Tensor) -> Tensor:
        """Return (B, 4 C): how much of each channel is hidden, and how finely it is scattered."""
        share = seen.flatten(2).mean(-1)
        jumps = [seen.diff(dim=axis).abs().flatten(2).mean(-1) for axis in range(2, seen.ndim)]
        grain = torch.stack(jumps).mean(0)
        parts = (1 - share).sqrt(), -(share + 0.01).log() / 2, grain / (share + 0.01), grain.sqrt()
        return 2 * torch.cat(parts, 1)

    def _power_law(self, power: Tensor) -> Tensor:
        """Return the slope and the log level of the power law that fits best, after Whittle."""
        levels = (power @ self.tilts + TINY).log()
        weights = (-100 * levels).softmax(-1)
        return torch.stack([weights @ self.slopes, (weights * levels).sum(-1)], -1)

    def _histogram(self, x: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
        """Return the means of the values and the scores, and the shares above five scores."""
        steps = [(4 * (scores - level)).sigmoid() for level in range(-2, 3)]
        means = (weights @ torch.stack([x, scores, *steps], 2).mT)[:, :, 0]
        return torch.cat([means, means[..., :1].asinh()], -1)

    def _variogram(self, x: Tensor, seen: Tensor) -> Tensor:
        """Return log mean squared differences of seen pairs, along the axes and the diagonals."""
        axes, parts = tuple(range(2, x.ndim)), []
        steps = [s for s in product((-1, 0, 1), repeat=len(axes)) if s > (0,) * len(axes)]
        for step, lag in product((s for s in steps if sum(map(abs, s)) <= 2), (1, 3)):
            shifts = [lag * s for s in step]
            pairs = seen * seen.roll(shifts, axes)
            clear_wrapped(pairs, shifts, self.periodic)
            squares = (x - x.roll(shifts, axes)).square_().mul_(pairs)
            parts.append(squares.sum(axes) / pairs.sum(axes).clamp_min(1))
        logs = (torch.stack(parts, -1) + TINY).log()
        return torch.cat([logs, logs - logs.mean(-1, keepdim=True)], -1)

    def _scales(self, coefficients: Tensor, weights: Tensor) -> Tensor:
        """Return each octave's size, sparsity, skew, extremes and ties to other channels."""
        maps = self.waves(coefficients * self.filters, inverse=True).flatten(3)

        def mean(values: Tensor) -> Tensor:
            return (weights @ values.mT)[..., 0, :]

        squares = maps.square()
        size = (mean(squares) + TINY).sqrt()
        parts = [size.log(), mean(maps.abs()) / size, (mean(squares * maps) / size**3).asinh()]
        for sign in (1, -1):
            height, *place = self._peak(maps * sign if sign < 0 else maps)
            parts += [height, (height / size).asinh(), *place]
        for shift in range(1, min(PAIRED_CHANNELS, maps.shape[1] // 2) + 1):
            correlation = mean(maps * maps.roll(shift, 1)) / (size * size.roll(shift, 1))
            parts.append((0.999 * correlation.clamp(-1, 1)).atanh())
        return torch.cat(parts, -1)

    def _peak(self, maps: Tensor) -> list[Tensor]:
        """Return each map's maximum, and its coordinates to a fraction of a pixel."""
        lines = maps.unflatten(-1, (self.shape[0], -1))  # `amax` is far faster than `argmax`.
        line = lines.amax(-1).argmax(-1)
        height, index = lines.take_along_dim(line[..., None, None], -2)[..., 0, :].max(-1)
        index, places = line * lines.shape[-1] + index, [height]
        for axis, size in enumerate(self.shape):
            stride = math.prod(self.shape[axis + 1 :])
            at = index // stride % size
            sides = torch.stack([at - 1, at + 1], -1).clamp(0, size - 1) - at[..., None]
            before, after = maps.gather(-1, index[..., None] + sides * stride).unbind(-1)
            offset = (after - before) / (2 * (2 * height - before - after))
            places.append(at + offset.nan_to_num().clamp(-0.5, 0.5))
        return places
