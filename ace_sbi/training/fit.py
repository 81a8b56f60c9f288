"""`fit`: the training loop of every task."""

import math
import time
from os import PathLike
from typing import Any, NamedTuple

import torch
from torch import nn
from tqdm.auto import tqdm

from .._devices import Device, as_device
from .._random import generator_for, seed_or_draw, seeded
from .._threads import one_thread
from ..variables import Rows
from .checkpoint import Checkpoint
from .learner import Learner
from .precision import precision
from .processes import ProcessGroup
from .schedule import History, Settings
from .source import Source

VALUES_AT_ONCE = 2**20


class Fitted(NamedTuple):
    """What `fit` returns.

    Attributes:
        network: The running average of the weights that had the lowest validation loss.
        history: The loss curves.
    """

    network: Any
    history: History


@torch.inference_mode(False)
@torch.enable_grad()
@one_thread()
def fit(
    task: Source,
    settings: Settings | None = None,
    *,
    start: nn.Module | None = None,
    checkpoint: str | PathLike[str] | None = None,
    device: Device = "cpu",
    distributed: bool = False,
    seed: int | None = None,
    progress: bool | str = True,
) -> Fitted:
    """Train a network on a task.

    Args:
        task: A `Task`, or any other `ace_sbi.training.Source`.
        settings: The length and rate of training; by default the task's own.
        start: A network to go on from, which is left unchanged.
        checkpoint: A file that is rewritten at each validation. Calling again with the same
            arguments goes on from it, to the result of an unbroken run.
        device: Where to train.
        distributed: Share each batch among the processes of `torchrun`, which all return the
            same network. They must all see the checkpoint's folder.
        seed: Fixes the first weights and every batch.
        progress: Whether to show a progress bar, or its label.

    Returns:
        The trained `network`, which `Engine` takes, and its `history`.

    Example:
        >>> from ace_sbi.tasks import gaussian_process_task
        >>> network, history = fit(gaussian_process_task(), Settings(steps=500), seed=0)
    """
    settings, group = settings or task.settings, ProcessGroup(distributed, as_device(device))
    validation = task.validation()
    saved = Checkpoint(checkpoint, task, settings, validation, start, seed)
    seed = group.broadcast(seed_or_draw(saved.seed))
    with seeded(seed):
        network = task.build() if start is None else task.resume(start)
    # Stored examples move to the device once, and their batches are then drawn there.
    home = (
        group.device
        if group.device.type == "cuda" and task.draws_on_device
        else torch.device("cpu")
    )
    task, validation = task if home.type == "cpu" else task.to(home), validation.to(group.device)
    learner = Learner(task, network, settings, group)
    history = saved.restore(learner) or History(settings.steps or settings.max_steps, seed)
    size, quiet = -(-settings.batch_size // group.size), group.rank > 0 or not progress
    label = progress if isinstance(progress, str) else "Training"

    bar = tqdm(desc=label, unit="step", initial=history.step, disable=quiet)
    with bar, learner.running(task, validation[torch.arange(size) % len(validation)]):
        while history.step < history.end:
            began = time.perf_counter()
            steps = range(history.step, min(history.step + settings.check_every, history.end))
            for step in steps:
                batch = task.batch(size, generator_for(seed, step, *group.stream, device=home))
                rate = settings.learning_rate * history.rate(step)
                learner.descend(batch, rate, history.weight_decay(settings), step)
                task.after_step(network, step, history)
                bar.update()
            score = group.broadcast(_validate(task, learner, validation))
            history.record(steps.stop, learner.collect_loss() / len(steps), score, settings)
            history.seconds.append(time.perf_counter() - began)
            if history.best_step == history.step:
                learner.keep_as_best()
            if group.rank == 0:
                saved.write(learner, history)
            # The length is unknown until the gains run out.
            bar.total = history.end if history.end != settings.max_steps else None
            bar.set_postfix_str(f"validation loss {score:.3f}")
    return Fitted(learner.best.requires_grad_(False), history)


@torch.no_grad()
def _validate(task: Source, learner: Learner, batch: Rows) -> float:
    largest = max(tensor[0].numel() for tensor in batch.tensors.values())
    rows, network = max(32, min(512, VALUES_AT_ONCE // max(1, largest))), learner.averaged()
    with precision(learner.settings, learner.device):
        losses = [task.loss(network, batch[i : i + rows]) for i in range(0, len(batch), rows)]
    score = float(torch.cat(losses).mean())
    if math.isnan(score):
        raise FloatingPointError("The loss became NaN. Train again with a lower learning rate.")
    return score
