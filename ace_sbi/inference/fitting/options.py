"""sbi's keywords: those that ACE honours, and why the others do not apply."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sbi.inference.posteriors.posterior_parameters import DirectPosteriorParameters

from ...training import Settings

_NO_SAMPLER = (
    "ACE draws directly, and never outside the prior. For MCMC or importance sampling, pass "
    "`posterior.posterior_estimator` to sbi's `posterior_estimator_based_potential`"
)
_REASONS = {
    "density_estimator": "ACE is its own density estimator, and sizes its network to the data",
    "logging_level": "ACE logs nothing; `inference.summary` holds the loss curves",
    "summary_writer": "ACE writes no logs; `inference.summary` holds the loss curves",
    "tracker": "ACE writes no logs; `inference.summary` holds the loss curves",
    "num_atoms": "ACE sets the number of atoms in its loss for rounds itself",
    "use_combined_loss": "simulations from the prior always keep their likelihood loss",
    "calibration_kernel": "ACE weighs all simulations alike; use rounds to focus on one x",
    "dataloader_kwargs": "ACE keeps the simulations in memory, and has no data loader",
    "sample_with": _NO_SAMPLER,
    "mcmc_method": _NO_SAMPLER,
    "vi_method": _NO_SAMPLER,
}


def refuse(call: str, keywords: Mapping[str, Any]) -> None:
    """Raise for any keyword that ACE does not take, with the reason if it is one of sbi's."""
    for name, value in keywords.items():
        reason = _REASONS.get(name, _NO_SAMPLER if name.endswith("_parameters") else None)
        if reason is None:
            raise TypeError(f"{call} got an unexpected keyword argument {name!r}.")
        direct = isinstance(value, DirectPosteriorParameters) or (name, value) == (
            "sample_with",
            "direct",
        )
        if value is not None and not direct:
            raise TypeError(f"{call} does not take `{name}`: {reason}. Leave it out.")


@dataclass(frozen=True)
class TrainOptions:
    """The arguments of `ACE.train` that shape the optimisation. None leaves the choice to ACE."""

    training_batch_size: int | None
    learning_rate: float | None
    stop_after_epochs: int | None
    max_num_epochs: int | None
    clip_max_norm: float | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value}.")

    def apply(self, settings: Settings, rows: int, epochs_done: int) -> tuple[Settings, int]:
        """Return the settings with these options, and the number of steps in an epoch."""
        batch_size = int(self.training_batch_size or min(settings.batch_size, rows))
        epoch = math.ceil(rows / batch_size)
        settings = replace(
            settings,
            batch_size=batch_size,
            learning_rate=self.learning_rate or settings.learning_rate,
            clip_norm=self.clip_max_norm,
            check_every=min(max(25, 2 * epoch), 200),
        )
        if self.stop_after_epochs is not None:
            settings = replace(settings, patience=self.stop_after_epochs * epoch, check_every=epoch)
        if self.max_num_epochs is not None:
            if self.max_num_epochs <= epochs_done:
                raise ValueError(
                    f"{epochs_done} epochs are done already. With `resume_training`, "
                    f"max_num_epochs counts them too, so raise it above {self.max_num_epochs}."
                )
            most = min(settings.max_steps, int(self.max_num_epochs - epochs_done) * epoch)
            settings = replace(settings, max_steps=most, check_every=epoch)
        return settings, epoch
