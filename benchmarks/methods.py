"""Train ACE and its peers with their default settings."""

import contextlib
import io
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from sbi.inference import NPE
from torch import Tensor

from ace_sbi import ACE, ACEPosterior, load

from .report import timed

MODELS = Path(__file__).parent / ".models"


def train_ace(
    name: str, prior: Any, theta: Tensor, x: Tensor, locations: Tensor | None = None, **options: Any
) -> tuple[ACEPosterior, float]:
    """Return ACE's posterior and the seconds that it took, and keep it under `name`."""
    inference = ACE(prior, seed=0, show_progress_bars=False, **options)
    _, seconds = timed(lambda: inference.append_simulations(theta, x, locations=locations).train())
    posterior = inference.build_posterior()
    keep(name, posterior)
    return posterior, seconds


def keep(name: str, posterior: ACEPosterior) -> None:
    """Save a posterior, for other benchmarks to reuse."""
    MODELS.mkdir(exist_ok=True)
    posterior.save(MODELS / f"{name}.safetensors")


def ace(name: str, prior: Any, theta: Tensor, x: Tensor, **options: Any) -> ACEPosterior:
    """Return ACE's posterior. With ACE_SBI_REUSE set, one kept by an earlier run will do."""
    path = MODELS / f"{name}.safetensors"
    if os.environ.get("ACE_SBI_REUSE") and path.exists():
        return load(path)
    return train_ace(name, prior, theta, x, **options)[0]


def train_peer(
    prior: Any, theta: Tensor, x: Tensor, method: Any = NPE, **options: Any
) -> tuple[Any, float]:
    """Return the posterior of one of sbi's methods, and the seconds that it took."""
    torch.manual_seed(0)
    with quietly():
        inference = method(prior, show_progress_bars=False, **options)
        _, seconds = timed(lambda: inference.append_simulations(theta, x).train())
    return inference.build_posterior(), seconds


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """sbi prints and warns as it trains, and leaves logs in the working folder."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
