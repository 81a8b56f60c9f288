"""Checks that simulated parameters follow the prior, and that a new prior lies in range."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._warnings import warn
from .marginals import Marginal

MOST_ROWS = 20_000
# The chance that true draws from the prior set off a warning, and an error.
_WARNING_RATE, _ERROR_RATE = 1e-6, 1e-9
REMEDY = (
    "Draw theta from the prior, keeping the rows whose simulation failed (as NaN in x), and check "
    "the order of its columns. If it came from another distribution, pass that as `proposal=`."
)


class _Gap(NamedTuple):
    """A difference from the prior, its noise as a sub-Gaussian scale, and the sizes that matter."""

    text: str
    size: float
    noise: float
    mild: float
    plain: float


def compare_draws(names: Sequence[str], theta: Tensor, draw: Callable[..., Tensor]) -> None:
    """Raise if `theta` (N, D) is plainly unlike the prior's `draw`, and warn if it seems so.

    A difference counts only if it is both beyond chance and large enough to matter, so that
    neither twenty rows nor a million rows of rounded values raise a false alarm.
    """
    generator = torch.Generator().manual_seed(0)
    theta = theta[torch.randperm(len(theta), generator=generator)[:MOST_ROWS]]
    reference = draw(min(MOST_ROWS, 1000 + 4 * len(theta)), generator)
    gaps = list(_gaps(names, theta.T.contiguous(), reference.T.contiguous()))

    def chance(gap: _Gap, rate: float) -> float:
        return gap.noise * math.sqrt(2 * math.log(2 * len(names) ** 2 / rate))

    plain = [gap.text for gap in gaps if gap.size > max(gap.plain, chance(gap, _ERROR_RATE))]
    mild = [gap.text for gap in gaps if gap.size > max(gap.mild, chance(gap, _WARNING_RATE))]
    if plain:
        raise ValueError(f"theta does not follow the prior: {'; '.join(plain[:3])}. {REMEDY}")
    if mild:
        warn(f"theta seems not to follow the prior: {'; '.join(mild[:3])}. {REMEDY}")


def check_marginals(
    names: Sequence[str], marginals: Sequence[Marginal], theta: Tensor, remedy: str
) -> None:
    """Raise if a column of `theta` (N, D) holds values that its marginal rules out."""
    for name, marginal, column in zip(names, marginals, theta.T, strict=True):
        outside = ~marginal.covers(column)
        support = f"lies in [{marginal.low:.9g}, {marginal.high:.9g}]"
        if marginal.classes is not None:
            support = (
                f"has {len(marginal.classes)} values from {marginal.low:g} to {marginal.high:g}"
            )
        if outside.any():
            row = int(outside.nonzero()[0])
            raise ValueError(
                f"{name!r} is outside its prior, which {support}, in {int(outside.sum())} of "
                f"{len(theta)} simulations: row {row} has {column[row]:.9g}. {remedy}"
            )


def judge_overlap(
    inside: float, what: str, where: str, remedy: str, *, least: float = 0.05, enough: float = 0.99
) -> None:
    """Raise if under `least` of a prior's mass lies inside a range, and warn under `enough`."""
    message = f"{1 - inside:.1%} of {what} lies outside {where}"
    if inside < least:
        raise ValueError(f"{message}. Check its units, or {remedy}.")
    if inside < enough:
        warn(f"{message}, and is cut off.")


def _gaps(names: Sequence[str], theta: Tensor, reference: Tensor) -> Iterator[_Gap]:
    """Compare columns (D, N) with the prior's own (D, M): each alone, then the worst pair."""
    noise = math.sqrt(1 / theta.shape[1] + 1 / reference.shape[1])
    for name, ours, theirs in zip(names, theta, reference, strict=True):
        text = f"{name!r} has {_quantiles(ours)}, where the prior has {_quantiles(theirs)}"
        yield _Gap(text, _distance(ours, theirs), noise / 2, mild=0.02, plain=0.1)

    ours, theirs = _rank_covariance(theta), _rank_covariance(reference)
    difference = (ours - theirs).abs().triu(1)
    i, j = divmod(int(difference.argmax()), len(names))
    text = (
        f"{names[i]!r} and {names[j]!r} have a rank correlation of {ours[i, j]:.2f}, where the "
        f"prior has {theirs[i, j]:.2f}"
    )
    yield _Gap(text, difference[i, j].item(), 1.1 * noise, mild=0.05, plain=0.25)


def _distance(ours: Tensor, theirs: Tensor) -> float:
    """Return the Kolmogorov-Smirnov distance, forgiving what float32 does to either sample."""
    ours, theirs = ours.sort().values, theirs.sort().values
    rounded = any(torch.equal(values.float().double(), values) for values in (ours, theirs))
    slack = (ours.abs() * 2**-22 + 2**-125) * rounded
    steps = torch.arange(len(ours) + 1, dtype=torch.float64) / len(ours)
    most = torch.searchsorted(theirs, ours + slack, right=True) / len(theirs)
    least = torch.searchsorted(theirs, ours - slack) / len(theirs)
    return max((steps[1:] - most).max().item(), (least - steps[:-1]).max().item())


def _rank_covariance(columns: Tensor) -> Tensor:
    """Return Spearman's correlations. Ties shrink them, which keeps rare classes from alarming."""
    ordered = columns.sort().values
    twice = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    centred = twice.double() / columns.shape[1] - 1
    return 3 * centred @ centred.T / columns.shape[1]


def _quantiles(values: Tensor) -> str:
    low, high = values.quantile(values.new_tensor([0.05, 0.95])).tolist()
    return f"mean {values.mean():.3g} and 90% within [{low:.3g}, {high:.3g}]"
