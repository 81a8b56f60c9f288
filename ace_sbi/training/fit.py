"""The one trainer."""

import math
from os import PathLike
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from .._random import generator_for, seed_or_draw, seeded
from ..network import Network
from ..variables import Batch
from .checkpoint import Checkpoint
from .learner import Learner
from .loss import loss
from .schedule import History, Settings
from .source import Source
from .team import Team

VALUES_AT_ONCE = 2**19


class Fitted(NamedTuple):
    """The network with the lowest validation loss, and the loss curves."""

    network: Network
    history: History


@torch.inference_mode(False)
@torch.enable_grad()
def fit(
    task: Source,
    settings: Settings | None = None,
    *,
    start: Network | None = None,
    checkpoint: str | PathLike[str] | None = None,
    device: str | torch.device = "cpu",
    distributed: bool = False,
    seed: int | None = None,
    progress: bool = True,
) -> Fitted:
    """Train a network on a task.

    Args:
        task: A `Task`, or anything else that supplies batches.
        settings: The length and rate of training; by default the task's own.
        start: A network to go on from, which is left unchanged.
        checkpoint: A file that is rewritten at each validation. Calling again with the same
            arguments goes on from it, to the result of an unbroken run.
        device: Where to train.
        distributed: Share each batch among the processes of `torchrun`, which all return the
            same network. They must all see the checkpoint's folder.
        seed: Fixes the first weights and every batch.
        progress: Whether to show a progress bar.
    """
    settings, team = settings or task.settings, Team(distributed, device)
    validation = task.validation()
    saved = Checkpoint(checkpoint, task, settings, validation, start, seed)
    seed = team.agree(seed_or_draw(saved.seed))
    learner = Learner(_first_network(task, start, seed), settings, team)
    # Stored examples move to the device once, and their batches are then drawn there.
    source, home = task, torch.device("cpu")
    if team.device.type == "cuda" and hasattr(task, "to"):
        source, home = task.to(team.device), team.device
    validation = validation.to(team.device)
    quiet = team.rank > 0 or not progress
    history = saved.restore(learner) or History(end=settings.steps or settings.max_steps)

    with tqdm(desc="Training", unit="step", initial=history.step, disable=quiet) as bar:
        while history.step < history.end:
            steps = range(history.step, min(history.step + settings.check_every, history.end))
            for step in steps:
                size = -(-history.batch_size(step, settings) // team.size)
                batch = source.batch(size, generator_for(seed, step, *team.stream, device=home))
                rate = settings.learning_rate * history.rate(step)
                learner.descend(batch, rate, history.weight_decay(settings), step)
                if start is None and history.keeps_even(step, settings):
                    learner.network.latent_head.mixture.even_out()
                bar.update()
            score = team.agree(_validate(learner.average, validation, settings))
            history.record(steps.stop, learner.collect_loss() / len(steps), score, settings)
            if history.best_step == history.step:
                learner.keep_as_best()
            if team.rank == 0:
                saved.write(learner, history, seed)
            # The length is unknown until the gains run out.
            bar.total = history.end if history.end != settings.max_steps else None
            bar.set_postfix_str(f"validation loss {score:.3f}")
    return Fitted(learner.best.requires_grad_(False), history)


def _first_network(task: Source, start: Network | None, seed: int) -> Network:
    with seeded(seed):
        network = Network(task.schema, start.architecture if start else task.architecture)
    if start is not None:
        network.load_state_dict(start.state_dict())
    return network


@torch.no_grad()
def _validate(network: Network, batch: Batch, settings: Settings) -> float:
    rows = max(32, min(512, VALUES_AT_ONCE // max(1, batch.seen[0].numel())))
    parts = (batch[i : i + rows] for i in range(0, len(batch), rows))
    score = float(torch.cat([loss(network, part, settings) for part in parts]).mean())
    if math.isnan(score):
        raise FloatingPointError("The loss became NaN. Train again with a lower learning rate.")
    return score
