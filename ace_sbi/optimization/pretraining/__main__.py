"""Train the optimiser's network. After a break, the same command goes on where it stopped."""

import argparse
from dataclasses import replace
from pathlib import Path

from torch import distributed

from ...engine import Engine
from ...training import fit
from .task import SearchTask


def main() -> None:
    """Run the command line."""
    task = SearchTask()
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("output", type=Path, help="the file to write; a checkpoint lies beside it")
    parser.add_argument("--steps", type=int, default=task.settings.steps)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    checkpoint = options.output.with_name(f"{options.output.name}.checkpoint")
    settings = replace(task.settings, steps=options.steps)
    together = distributed.is_torchelastic_launched()
    fitted = fit(
        task,
        settings,
        checkpoint=checkpoint,
        device=options.device,
        distributed=together,
        seed=options.seed,
    )
    if not together or distributed.get_rank() == 0:
        Engine(fitted.network).save(options.output)
        checkpoint.unlink()


if __name__ == "__main__":
    main()
