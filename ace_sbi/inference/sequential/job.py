"""`Job`: the loop of `infer`, which simulates, trains, and plans the next round."""

import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from tqdm.auto import tqdm

from ..._arrays import as_array
from ..._random import draw_seed, generator_for
from ..._warnings import warn
from ...likelihood.events import failed
from ...shards import Shard
from ..data import Simulations
from ..estimator import ACEEstimator
from ..report import AGREEMENT, Report, Round
from .journal import Journal
from .misfit import misfit
from .plan import Plan, draw_round, first_size, next_size, search_size
from .simulator import Simulator, labelled
from .stability import calmest, nearly_all_explode
from .survey import Survey, relative_width, survey
from .trainer import RoundTrainer

FEWEST_USABLE = 60  # With fewer runs that did not fail, the next round is from the prior again.


@dataclass
class Job:
    """The parts of one call to `infer`."""

    simulator: Simulator
    trainer: RoundTrainer
    journal: Journal
    x: Any
    budget: int
    bar: tqdm
    _seconds: float = 0.0  # Of the last training.

    def run(self, earlier: tuple[Any, Any] | None) -> tuple[ACEEstimator, Report]:
        """Run the rounds that the journal holds, and then new ones until the budget is spent."""
        if earlier is not None:
            places = self.simulator.places(len(as_array(earlier[0], "theta")))
            self.trainer.append_simulations(*earlier, locations=places)
        if not self.journal.plans:
            whole = self.x is None
            size = first_size(self.budget, self.trainer.prior.dimension, self.trainer.usable)
            self.journal.add(self._from_prior(self.budget if whole else size))
        shards: list[Shard] = []
        while True:
            shards += map(self._simulate, range(len(shards), len(self.journal.plans)))
            if not self._left:
                break
            self.journal.add(self._next_plan(shards[-1]))
        self._report_failures(shards)
        simulations = self.trainer.get_simulations()[:2]
        if self.x is None:
            self.bar.set_postfix_str("training")
            return self.trainer.train(), Report((), simulations=simulations)
        estimator, report = self._finish(shards[-1])
        return estimator, replace(report, simulations=simulations)

    @property
    def _left(self) -> int:
        return self.budget - sum(len(plan.theta) for plan in self.journal.plans)

    def _generator(self, purpose: int, number: int) -> torch.Generator:
        return generator_for(self.journal.seed, purpose, number)

    def _from_prior(self, count: int) -> Plan:
        theta = self.trainer.prior.draw(count, self._generator(0, len(self.journal.plans)))
        return Plan(self.simulator.rounded(theta))

    def _simulate(self, number: int) -> Shard:
        plan, seed = self.journal.plans[number], draw_seed(self._generator(1, number))
        if not len(plan.theta):
            return Shard(torch.empty(0, 1), {})
        self.bar.set_postfix_str(f"round {number + 1}, simulating")
        folder = self.journal.folder_of(number)
        shard = self.simulator.run(plan.theta, folder, seed, self.bar, self._check_shape)
        if shard.x.isnan().all() and self.trainer.usable:  # Only the others show the shape.
            model = self.trainer.get_simulations()[1]
            shard = shard._replace(x=model.new_full((len(shard.x), *model.shape[1:]), torch.nan))
        if self.trainer.usable or not shard.x.isnan().all():
            x, places = labelled(shard.x, shard.labels), self.simulator.places(len(shard.x))
            self.trainer.append_simulations(plan.theta, x, plan.proposal, locations=places)
        return shard

    def _check_shape(self, shard: Shard) -> None:
        x = labelled(shard.x, shard.labels)
        try:
            form = self.trainer.format_of(x, len(shard.x), self.simulator.places(len(shard.x)))
            if self.x is not None:
                form.read_one(self.x, self.simulator.locations, "`infer` takes one.")
        except ValueError as error:
            raise ValueError(
                f"The simulator gives data of shape {tuple(shard.x.shape[1:])} for each row of "
                f"theta, which does not fit: {error}"
            ) from None

    def _next_plan(self, last: Shard) -> Plan:
        if self.x is None:
            return self._from_prior(self._left)
        plans, prior = self.journal.plans, self.trainer.prior
        generator = self._generator(0, len(plans))
        if (series := self._exploding()) is not None:
            found, scores = calmest(prior, series.theta, series.x, plans[-1].proposal, generator)
            row = _row(last, len(scores), 0.0, relative_width(prior, scores, generator), None, 0.0)
            plan, size = (
                Plan(plans[-1].theta, before=row),
                search_size(self.budget, self._left, prior.dimension),
            )
        elif self.trainer.usable < FEWEST_USABLE:
            return self._from_prior(min(self._left, max(FEWEST_USABLE, len(last.x))))
        else:
            draft = self._train(self.trainer, -1, draft=True)
            plan = Plan(
                plans[-1].theta, None, draft.zooming, self._row(last, draft), draft.quantiles
            )
            found, size = draft.proposal, next_size(self.budget, self._left, plans[-1], plan)
        theta, proposal = draw_round(prior, found, size, generator)
        return replace(plan, theta=self.simulator.rounded(theta), proposal=proposal)

    def _exploding(self) -> Simulations | None:
        """Return the last round, if nearly all its series explode and the observed one does not."""
        series = self.trainer.last_series()
        if series is None or not nearly_all_explode(series.x):
            return None
        return (
            None
            if nearly_all_explode(self.trainer.read(self.x, self.simulator.locations).x)
            else series
        )

    def _finish(self, last: Shard) -> tuple[ACEEstimator, Report]:
        found = self._train(self.trainer, -1, draft=False)
        row, rows = self._row(last, found), [p.before for p in self.journal.plans if p.before]
        if row.change is not None and row.change > AGREEMENT:
            # The round before had only a draft, which may be all that differs.
            before = self._train(self.trainer.before_last_round(), -2, draft=False)
            row = replace(row, change=found.change(before.quantiles))
        fault = misfit(found) if self._exploding() is None else "nearly all its series explode"
        return found.estimator, Report((*rows, row), fault)

    def _train(self, trainer: RoundTrainer, round_: int, draft: bool) -> Survey:
        """Train on the rounds up to one that is counted from the end, and survey the posterior."""
        number, start = len(self.journal.plans) + round_, time.perf_counter()
        self.bar.set_postfix_str(f"round {number + 1}, training")
        estimator, observation = trainer.fit(self.x, self.simulator.locations, draft)
        last, generator = self.journal.plans[number].proposal, self._generator(2, number)
        found = survey(estimator, observation, last, generator)
        self._seconds = time.perf_counter() - start
        return found

    def _row(self, shard: Shard, found: Survey) -> Round:
        strength = self.trainer.summary["likelihood_strength"][-1]
        used, change = found.estimator.record.count, found.change(self.journal.plans[-1].quantiles)
        return _row(shard, used, strength, found.width, change, self._seconds)

    def _report_failures(self, shards: list[Shard]) -> None:
        if not self.trainer.usable:
            raise RuntimeError(
                f"Each of the {self.budget} simulations was all NaN or held inf. Check the "
                "simulator on one draw from the prior."
            )
        errors = [text for shard in shards for text in shard.failures.values()]
        if errors:
            warn(
                f"{len(errors)} of {self.budget} runs raised, the first with {errors[0]}. The "
                "posterior rules out the parameters for which that happens."
            )


def _row(shard: Shard, *figures: Any) -> Round:
    return Round(len(shard.x), int(failed(shard.x[..., None]).sum()), *figures)
