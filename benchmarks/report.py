"""Time calls, and record each figure beside its target."""

import argparse
import operator
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from filelock import FileLock

RESULTS = Path(__file__).parent / "results"
FIGURES = Path(__file__).parents[1] / "docs"
T = TypeVar("T")


class Report:
    """Prints figures as they come, and keeps those of one part of a benchmark."""

    def __init__(self, part: str) -> None:
        self.part, self.device, self.rows = part, "cpu", list[dict[str, Any]]()

    def add(
        self, figure: str, value: Any, at_least: float | None = None, at_most: float | None = None
    ) -> None:
        """Record a figure, and whether it meets its target if it has one."""
        bounds = [(">=", operator.ge, at_least), ("<=", operator.le, at_most)]
        bounds = [bound for bound in bounds if bound[2] is not None]
        target = " and ".join(f"{sign} {limit:.4g}" for sign, _, limit in bounds)
        met = all(compare(float(value), limit) for _, compare, limit in bounds)
        verdict = ("met" if met else "MISSED") if bounds else ""
        row = {"part": self.part, "figure": figure, "value": float(f"{float(value):.5g}")}
        self.rows.append(
            row | {"target": target, "verdict": verdict, "setting": _setting(self.device)}
        )
        print(
            f"{self.part:<12} {figure:<68} {float(value):>10.4g}  {target:<20} {verdict}",
            flush=True,
        )


def run(name: str, parts: dict[str, Callable[[Report], None]]) -> None:
    """Run the parts named on the command line, or all, and replace their rows in a CSV file."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    print(_setting())
    path, commit = RESULTS / f"{name}.csv", _commit()
    for part in chosen:
        torch.manual_seed(0)
        parts[part](report := Report(part))
        if report.rows:
            with FileLock(path.with_suffix(".lock")):  # Several runners may share the parts.
                tables = [pd.read_csv(path).query("part != @part")] if path.exists() else []
                rows = pd.DataFrame(report.rows).assign(commit=commit)
                pd.concat([*tables, rows]).to_csv(path, index=False)


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """Return a call's result, and the seconds that it took."""
    start, result = time.perf_counter(), call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def median_times(calls: dict[str, Callable[[Any], Any]], inputs: Iterable[Any]) -> dict[str, float]:
    """Return each call's median seconds. Calls take turns, so that they share any disturbance."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    inputs = list(inputs)
    for part in (inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]):
        for name, call in calls.items():
            times[name] += [timed(lambda: call(entry))[1] for entry in part]  # noqa: B023
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def hardware(device: str = "cpu") -> str:
    """Name what a figure was measured on."""
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {torch.get_num_threads()} threads"


def _commit() -> str:
    """Return the last commit that changed the package."""
    command = "git", "log", "-1", "--format=%h", "--", "ace_sbi"
    return subprocess.check_output(command, cwd=RESULTS.parents[1], text=True).strip()


def _setting(device: str = "cpu") -> str:
    return ", ".join([hardware(device), *(f"{name} {version(name)}" for name in ("torch", "sbi"))])
