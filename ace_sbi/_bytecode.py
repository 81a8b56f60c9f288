"""Which outside names a function reads and writes, read off its bytecode."""

import dis
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from types import CodeType


@dataclass
class Access:
    """An expression such as `config.rates["beta"]`, or `self.calls += 1`.

    Attributes:
        name: The variable at its start.
        is_global: Whether that is a global, and not an argument or part of a closure.
        path: The attributes and constant keys that follow. None is any other subscript.
        assigns: Whether the end of the path is assigned to.
    """

    name: str
    is_global: bool
    path: list[Hashable] = field(default_factory=list)
    assigns: bool = False


def instructions(code: CodeType) -> list[str]:
    """Return what the code does, without its names of files, line numbers and docstrings."""
    return [
        f"{step.opname} {_constant(step.argval)}"
        for part in _nested(code)
        for step in dis.get_instructions(part)
    ]


def accesses(code: CodeType) -> list[Access]:
    """Return every use of a variable in the code, and in the functions defined within it."""
    found: list[Access] = []
    for part in _nested(code):
        # The instructions of one expression all start at the same place in the source.
        by_start: dict[Hashable, Access] = {}
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            verb, _, kind = step.opname.partition("_")
            if verb in ("LOAD", "STORE") and kind.startswith(("GLOBAL", "DEREF", "FAST")):
                # Python 3.13 fuses two of these into one, which has the place of the first.
                names = step.argval if isinstance(step.argval, tuple) else [step.argval]
                verbs = re.findall("LOAD|STORE", step.opname)
                for name, verb, place in zip(names, verbs, steps[i : i + 2], strict=False):
                    found.append(Access(name, kind == "GLOBAL", assigns=verb == "STORE"))
                    by_start[_start(place)] = found[-1]
            elif (access := by_start.get(_start(step))) is None:
                continue
            elif kind in ("ATTR", "METHOD", "SUBSCR") or step.opname == "STORE_SLICE":
                access.assigns |= verb == "STORE"
                if verb == "STORE" and steps[i - 1].opname == "SWAP" and access.path:
                    continue  # `+=` has named its target already, to read it.
                named = kind in ("ATTR", "METHOD")
                access.path.append(step.argval if named else _key(steps[:i], _start(step)))
    return found


def _key(before: list[dis.Instruction], start: Hashable) -> str | None:
    """Return the text by which a subscript indexes, if it is a constant."""
    inside = list(dropwhile(lambda step: _start(step) == start, reversed(before)))
    constant = len(inside) > 1 and inside[0].opname == "LOAD_CONST" and _start(inside[1]) == start
    return inside[0].argval if constant and isinstance(inside[0].argval, str) else None


def _start(step: dis.Instruction) -> Hashable:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _constant(value: object) -> str:
    if isinstance(value, frozenset):  # Its order differs from one process to the next.
        return str(sorted(map(repr, value)))
    return "code" if isinstance(value, CodeType) else repr(value)
