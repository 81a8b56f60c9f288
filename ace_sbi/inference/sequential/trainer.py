"""`RoundTrainer`: `ACE` for the rounds of `infer`, of which all but the last are drafts."""

import copy
from dataclasses import replace
from typing import Any

import torch

from ...priors import Prior
from ...variables import Data, Region
from ..ace import ACE
from ..data import DataFormat, Simulations, read_simulations
from ..estimator import ACEEstimator
from ..fitting import DRAFT, FOCUSED, Effort, empty_summary

HELD_OUT_OF_DRAFTS = 0.15  # They have few simulations, and must still choose a strength.


class RoundTrainer(ACE):
    """Trains around one observation. `infer` reports failed runs, and shows the progress."""

    _draft = False

    @property
    def prior(self) -> Prior:
        """The prior, with the parameters' names."""
        assert self._prior is not None
        return self._prior

    @property
    def usable(self) -> int:
        """The number of simulations that did not fail."""
        return 0 if self._simulations is None else int((~self._simulations.failed).sum())

    def format_of(self, x: Any, count: int, locations: Any) -> DataFormat:
        """Return the format of the simulations so far and `count` more, without adding them."""
        return read_simulations(
            torch.zeros(count, self.prior.dimension),
            x,
            locations,
            (self._format, 0) if self._format else None,
            exchangeable=self._exchangeable,
            spatial_dims=self._spatial_dims,
            any_shape=self._module is not None,
        )[1]

    def read(self, x: Any, locations: Any) -> Data:
        """Return an observation in the form of the simulations."""
        return self._appended()[1].read(x, locations)

    def fit(self, x: Any, locations: Any, draft: bool) -> tuple[ACEEstimator, Data]:
        """Train afresh, and return the observation too. A draft need only show where to look."""
        observation = self.read(x, locations)
        self._rounds, self._draft = replace(self._rounds, observation=observation), draft
        fraction = HELD_OUT_OF_DRAFTS if draft else None
        return self.train(retrain_from_scratch=True, validation_fraction=fraction), observation

    def last_series(self) -> Simulations | None:
        """Return the last round's simulations, unless they are trials or fields."""
        simulations = self._simulations
        if simulations is None or simulations.x.ndim != 3 or self._exchangeable:
            return None
        last = simulations.offset == simulations.offset.max()
        return simulations[last] if simulations.proposed.any() else simulations

    def before_last_round(self) -> "RoundTrainer":
        """Return a trainer that lacks the last round's simulations."""
        other, simulations = copy.copy(self), self._appended()[0]
        other._simulations = simulations[simulations.offset < simulations.offset.max()]
        other.summary = empty_summary()
        return other

    def _effort(self, region: Region | None) -> Effort | None:
        return None if self._rounds.observation is None else DRAFT if self._draft else FOCUSED

    def _report_failures(self, *_: Any) -> None:
        pass

    def _check_count(self, count: int) -> None:
        if not self._draft:
            super()._check_count(count)
