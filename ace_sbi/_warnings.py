"""Warnings that point at the user's own line."""

import inspect
import warnings

_OURS = "ace_sbi.", "torch.", "contextlib", "functools"  # The others wrap our calls.


def warn(message: str) -> None:
    """Warn from the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
