"""Priors that reach beyond the range where they can act."""

from .._warnings import warn


def judge_overlap(
    inside: float, what: str, where: str, remedy: str, *, least: float = 0.05, enough: float = 0.99
) -> None:
    """Raise if under `least` of a prior's mass lies inside a range, and warn under `enough`."""
    message = f"{1 - inside:.1%} of {what} lies outside {where}"
    if inside < least:
        raise ValueError(f"{message}. Check its units, or {remedy}.")
    if inside < enough:
        warn(f"{message}, and is cut off.")
