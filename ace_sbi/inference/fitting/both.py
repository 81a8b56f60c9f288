"""`train_both`: the transformer, the likelihood, and the strength with which they combine."""

from dataclasses import dataclass, replace
from typing import Any

from ...likelihood import has_likelihood, learn_likelihood
from ...network import Network
from ...priors import Prior
from ...training import History, Settings, fit
from ...variables import Data
from ..correction import Correction
from ..data import Simulations
from .task import SimulationTask

SMALLEST_BATCH, LARGEST_BATCH = 32, 64  # In a brief training.


@dataclass(frozen=True)
class Effort:
    """Limits on the steps of training. None lets the validation loss decide.

    Attributes:
        brief_steps: Those of a network that need only propose, for the likelihood to correct.
        network_steps: Those of one that has no likelihood, or a weak one.
        likelihood_steps: Those of each of the likelihood's trainings.
        weak: Below this strength, the likelihood counts as weak.
    """

    brief_steps: int | None = None
    network_steps: int | None = None
    likelihood_steps: int | None = None
    weak: float = 0.0


DRAFT, FOCUSED = Effort(200, 500, 300, weak=0.2), Effort(800, 2500, weak=0.6)


def train_both(
    task: SimulationTask,
    prior: Prior,
    simulations: Simulations,
    effort: Effort,
    settings: Settings,
    observation: Data | None,
    **options: Any,
) -> tuple[Network, History, Correction | None]:
    """Train both, for an `observation` if rounds are about one. `options` are those of `fit`."""
    schema, rows = task.schema, (task.training_rows, task.validation_rows)
    full = replace(settings, max_steps=min(settings.max_steps, effort.network_steps or 2**62))
    brief = effort.brief_steps if has_likelihood(simulations, len(rows[0])) else None
    if brief:
        task.predicts_data = False
        batch_size = max(SMALLEST_BATCH, min(LARGEST_BATCH, settings.batch_size // 2))
        settings = replace(settings, max_steps=brief, batch_size=batch_size, check_every=100)
    network, history = fit(task, settings if brief else full, **options)
    task.finish(network)
    likelihood = learn_likelihood(
        schema,
        simulations.data,
        *rows,
        gap_columns=schema.gap_columns,
        max_steps=effort.likelihood_steps,
        seed=history.seed,
        progress=options["progress"],
    )
    if likelihood is None:
        return network, history, None
    held_out = simulations[rows[1]]
    correction = Correction.choose(network, prior, likelihood, held_out, task.gaps, observation)
    if brief and correction.strengths[0] < effort.weak:
        network, history = fit(task, full, **options | {"start": network, "checkpoint": None})
        correction = Correction.choose(network, prior, likelihood, held_out, task.gaps, observation)
    return network, history, correction
