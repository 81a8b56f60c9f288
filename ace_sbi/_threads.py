"""Limits torch's threads for a while.

They spin while they wait for each other, after every operation. As soon as another program wants a
core, a small network therefore runs many times slower than on one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_LOCK = threading.Lock()
_inside: list[int] = []  # The user's setting, once for each limit that is in force.
_here = threading.local()


def available_threads() -> int:
    """Return the number of threads that the user allows torch, whatever limit is in force."""
    with _LOCK:
        return _inside[0] if _inside else torch.get_num_threads()


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Give torch from 1 to `count` threads, and then restore the user's setting. It also decorates.

    Several Python threads may be inside at once, and may leave in any order.
    """
    with _LOCK:
        # A new Python thread inherits the last setting made by any other, which may be a limit.
        own, nested = torch.get_num_threads(), getattr(_here, "limited", False)
        allowed = _inside[0] if _inside else own
        _inside.append(allowed)
        _set(max(1, min(count, allowed)))
    _here.limited = True
    try:
        yield
    finally:
        _here.limited = nested
        with _LOCK:
            _inside.pop()
            if nested:
                _set(own)
            elif allowed > 1:
                torch.set_num_threads(allowed)


def one_thread() -> Any:
    """Return `limit_threads(1)`, which suits all small work."""
    return limit_threads(1)


def _set(count: int) -> None:
    if count != torch.get_num_threads():  # Setting it clears torch's caches.
        torch.set_num_threads(count)
