"""Runs torch on one thread for a while.

torch's threads spin while they wait for each other, after every operation. As soon as another
program wants a core, a small network then runs many times slower than on one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LOCK = threading.Lock()
_inside: list[int] = []  # The user's setting, once for each Python thread within `one_thread`.
_here = threading.local()


def available_threads() -> int:
    """Return the number of threads that the user allows torch, also within `one_thread`."""
    with _LOCK:
        return _inside[0] if _inside else torch.get_num_threads()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit torch to one thread, and then restore the user's setting. It also decorates.

    Several Python threads may be inside at once, and may leave in any order.
    """
    if getattr(_here, "inside", False):
        yield
        return
    with _LOCK:
        # A new Python thread inherits the last setting made by any other, which may be ours.
        # Asking makes it do so now, and not later, over what is set here.
        own = torch.get_num_threads()
        allowed = _inside[0] if _inside else own
        _inside.append(allowed)
        torch.set_num_threads(1)
    _here.inside = True
    try:
        yield
    finally:
        _here.inside = False
        with _LOCK:
            torch.set_num_threads(allowed)
            _inside.pop()
