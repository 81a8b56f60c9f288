"""A fingerprint of a user's function, and the random generators that the function holds."""

import hashlib
import inspect
import io
import sys
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from queue import Queue
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.distributions.utils import lazy_property
from tqdm import tqdm

from ._bytecode import Access, accesses, instructions
from ._random import GLOBAL_GENERATORS, AnyGenerator

_PLAIN = {type(None), bool, int, float, complex, str, bytes, range}
_STATEFUL = Iterator, io.IOBase, Queue, tqdm  # Only their type counts.
_CONTAINERS = list, dict, set, deque
_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"}


def fingerprint(function: Any) -> str:
    """Return a hash of all that decides what a function, or any other callable, computes.

    It covers the code, and the defaults, closure, globals, attributes and helpers that the code
    reads. It leaves out comments, the state of random generators, and whatever the function itself
    writes to, such as a counter, a log or a cache. Installed libraries count by name alone, and
    files are not read. The hash is the same in every process of one Python version.
    """
    walk, digest = _Walk(), hashlib.sha256()
    deque(walk.leaves(function), 0)  # The first pass finds what the function writes to.
    for leaf in walk.leaves(function):
        if isinstance(leaf, np.ndarray):
            digest.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
        elif not isinstance(leaf, AnyGenerator):
            digest.update(repr(leaf).encode())
    return digest.hexdigest()


def generators_of(function: Any) -> list[AnyGenerator]:
    """Return the random generators that a function holds, in a fixed order, but no global one."""
    found = (leaf for leaf in _Walk().leaves(function) if isinstance(leaf, AnyGenerator))
    return [generator for generator in found if generator not in GLOBAL_GENERATORS]


class _Walk:
    """Takes a callable apart into plain values, arrays and generators."""

    def __init__(self) -> None:
        # The id of a namespace with one of its keys, or of a container with None.
        self.written: set[tuple[int | None, Hashable]] = set()

    def leaves(self, root: Any) -> Iterator[Any]:
        stack: list[Any] = [root]
        visited: dict[Hashable, tuple[int, Any]] = {}  # Holding an object keeps its id taken.
        while stack:
            value = stack.pop()
            # Each lookup of a method makes a new object.
            key = (id(value.__self__), id(value.__func__)) if inspect.ismethod(value) else id(value)
            if type(value) in _PLAIN:
                yield value
            elif key in visited:
                if not isinstance(visited[key][1], AnyGenerator):
                    yield "again", visited[key][0]
            elif (id(value), None) not in self.written:
                visited[key] = len(visited), value
                if _is_leaf(value):
                    yield value
                else:
                    parts = self._parts(value)
                    yield type(value).__qualname__, len(parts)
                    stack += reversed(parts)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple | deque):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=_rank)
        if isinstance(value, dict):
            return self._entries(value, value)
        if isinstance(value, torch.Tensor):
            dense = value.detach().to_dense().cpu()
            return [(dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)]
        if isinstance(value, np.ndarray | np.generic | pd.Index):
            return [value.tolist()]
        if isinstance(value, pd.DataFrame | pd.Series):
            return [value.to_numpy(), *value.axes]
        if isinstance(value, ModuleType):
            held = [v for v in vars(value).values() if isinstance(v, AnyGenerator)]
            return [value.__name__, *held]
        if isinstance(value, type):
            own = [base for base in value.__mro__ if not _is_installed(base.__module__)]
            members = [item for base in own for item in vars(base).items()]
            kept = [v for k, v in members if inspect.isroutine(v) or not k.startswith("__")]
            return [value.__qualname__, *kept]
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, torch.jit.ScriptFunction):
            return [value.code]
        if isinstance(value, partial):
            return self._call(value.func, value.args, value.keywords)
        if inspect.ismethod(value):
            return self._call(value.__func__, (value.__self__,), {})
        if _is_users(value):
            return self._call(value, (), {})
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return [getattr(value, "__wrapped__", wrapped)]
        if isinstance(value, FunctionType):
            cells = inspect.getclosurevars(value).nonlocals
            return [value.__qualname__, sys.modules.get(value.__module__), cells]
        if inspect.isroutine(value) or isinstance(value, np.ufunc):
            name = getattr(value, "__name__", "")
            return [name, None if name in _MUTATORS else getattr(value, "__self__", None)]
        return [] if isinstance(value, _STATEFUL) else self._instance(value)

    def _instance(self, value: Any) -> list[Any]:
        parts: list[Any] = [type(value)]
        if not _is_installed(type(value).__module__):
            parts += [getattr(value, m) for m in ("__call__", "forward") if hasattr(type(value), m)]
        with suppress(Exception):  # What cannot be pickled, such as a lock, counts by its type.
            recipe = value.__reduce_ex__(4)
            for part in [recipe] if isinstance(recipe, str) else recipe[1:3]:
                if isinstance(part, dict) and hasattr(value, "__dict__"):
                    stored = {k: v for k, v in part.items() if not _is_cached(value, k)}
                    part = self._entries(stored, vars(value))
                parts.append(part)
        return parts

    def _entries(self, entries: dict[Any, Any], owner: dict[Any, Any]) -> list[Any]:
        keys = sorted((k for k in entries if (id(owner), k) not in self.written), key=_rank)
        return [part for key in keys for part in (key, entries[key])]

    def _call(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """Return a function's code and all that it reads, given some of its arguments."""
        if inspect.ismethod(function):
            function, args = function.__func__, (function.__self__, *args)
        function = inspect.unwrap(function, stop=_is_users)
        if not _is_users(function):
            return [function, *args, keywords]
        code, space = function.__code__, function.__globals__
        try:
            bound = inspect.signature(function, follow_wrapped=False).bind_partial(
                *args, **keywords
            )
        except TypeError:  # A library's wrapper changes the arguments.
            return [function, *args, keywords]
        bound.apply_defaults()
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        uses = accesses(code)
        rebound = {use.name for use in uses if use.assigns and not use.path}
        parts: list[Any] = [instructions(code)]
        for use in uses:
            if use.is_global:
                parts.append(self._follow(use, id(space), space))
            elif use.name in cells:
                with suppress(ValueError):  # The cell is still empty.
                    cell = cells[use.name]
                    parts.append(self._follow(use, id(cell), {use.name: cell.cell_contents}))
            elif use.name in rebound:
                parts.append(bound.arguments.get(use.name))
            elif use.name in bound.arguments:
                parts.append(self._follow(use, None, bound.arguments))
        return parts

    def _follow(self, use: Access, owner: int | None, space: dict[Any, Any]) -> Any:
        """Return the value that an expression reads, as far as plain lookups lead, or note a write.

        `space` holds the expression's variable, and `owner` is its id, or None for arguments.
        """
        key: Hashable = use.name
        path = deque(use.path)
        while (owner, key) not in self.written:
            value = space.get(key)
            inner = _namespace(value)
            if not (path and path[0] is not None and inner is not None):
                break
            if _is_computed(value, str(path[0])):
                break
            owner, space, key = id(inner), inner, path.popleft()
        else:
            return None
        grows = _MUTATORS.intersection(path) and (
            isinstance(value, _CONTAINERS) or key not in space
        )
        if use.assigns or grows:
            if path and isinstance(value, (*_CONTAINERS, np.ndarray, torch.Tensor)):
                self.written |= {(owner, key), (id(value), None)} - {(None, key)}
            elif path and inner is not None:
                self.written.add((id(inner), path[0]))
            elif owner is not None:
                self.written.add((owner, key))
            return None
        method = inspect.getattr_static(type(value), str(path[0]), None) if path else None
        if isinstance(method, FunctionType) and _is_users(inspect.unwrap(method)):
            return method.__get__(value)
        return value


def _namespace(value: Any) -> dict[Any, Any] | None:
    """Return the dict in which a value's keys or attributes are looked up, if they are plain."""
    if isinstance(value, dict):
        return value
    if isinstance(value, ModuleType) and _is_installed(value.__name__):
        return None
    return None if isinstance(value, type) else getattr(value, "__dict__", None)


def _is_computed(value: Any, name: str) -> bool:
    """Tell whether code, and not a lookup in `_namespace`, gives an attribute or a key."""
    if isinstance(value, dict):
        return name not in value and hasattr(value, name)
    hooks = name, "__getattr__", "__getitem__"
    by_class = name not in vars(value) and any(hasattr(type(value), hook) for hook in hooks)
    return by_class or _is_cached(value, name)


def _is_leaf(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    plain = type(value) in (list, tuple) and set(map(type, value)) <= _PLAIN
    return plain or isinstance(value, AnyGenerator)


def _is_cached(value: Any, name: str) -> bool:
    member = inspect.getattr_static(type(value), name, None)
    return isinstance(member, cached_property | lazy_property)


def _is_users(value: Any) -> bool:
    return isinstance(value, FunctionType) and not _is_installed(value.__globals__.get("__name__"))


@cache
def _is_installed(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    in_library = package != "__main__" and bool({"site-packages", "dist-packages"} & set(folders))
    return in_library or package in sys.stdlib_module_names or package == __package__


def _rank(value: Any) -> str:
    """Return a key to sort by that is the same in every process."""
    return repr(value) if type(value) in _PLAIN or _is_leaf(value) else type(value).__qualname__
