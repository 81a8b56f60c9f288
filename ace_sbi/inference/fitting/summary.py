"""The loss curves and other facts of each training, under sbi's keys."""

from typing import Any

from ...training import History, Settings
from ..correction import Correction

Summary = dict[str, list[Any]]

CURVES = "training_loss", "validation_loss", "epoch_durations_sec"


def empty_summary() -> Summary:
    """Return the summary before any training."""
    return {
        k: []
        for k in (
            "epochs_trained",
            "best_validation_loss",
            "converged",
            "likelihood_strength",
            "steps",
            *CURVES,
        )
    }


def extend_summary(
    summary: Summary,
    history: History,
    settings: Settings,
    epochs: int,
    correction: Correction | None,
) -> None:
    """Add one call to `train`."""
    summary["epochs_trained"].append(epochs)
    summary["best_validation_loss"].append(min(history.validation_loss))
    summary["converged"].append(history.step < settings.max_steps or history.settled(settings))
    summary["likelihood_strength"].append(correction.strengths[0] if correction else 0.0)
    summary["epoch_durations_sec"] += history.seconds
    for key in ("steps", "training_loss", "validation_loss"):
        summary[key] += getattr(history, key)
