"""Translates Optuna's trials, with their categories and conditions, to evaluations in a box."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor

from .evaluations import Evaluations
from .evidence import merits
from .space import Space

MOST_INITIAL = 20
Distributions = Mapping[str, BaseDistribution]


class Condition(NamedTuple):
    """A column exists only where its parent does, with a value in `span` that is not `excluded`."""

    column: int
    parent: int
    excluded: Tensor
    span: tuple[float, float]


class TrialSpace(Space):
    """A box for Optuna's parameters.

    A parameter with a step counts its steps. A category is its rank by the best trial that chose
    it. A parameter that a trial lacks has its value in the best trial that had it.

    Args:
        distributions: The parameters by name, parents before their children.
        table: The trials' numbers (N, D) from `_numbers`, best first, with NaN for those they lack.

    Attributes:
        initial: The number of trials that fill the space before a model is asked.
    """

    def __init__(self, distributions: Distributions, table: Tensor) -> None:
        self.distributions, self.orders = distributions, dict[int, Tensor]()
        choices = max(len(getattr(one, "choices", ())) for one in distributions.values())
        self.initial = min(2 * choices + len(distributions), MOST_INITIAL) if choices else 3
        bounds, integer, log = [], [], []
        for i, one in enumerate(distributions.values()):
            if isinstance(one, CategoricalDistribution):
                # The initial points cover the choices evenly only while their order stands still.
                ranking = table[: len(table) * (len(table) >= self.initial), i]
                self.orders[i] = _ranked_choices(ranking, len(one.choices))
                bounds.append((0.0, len(one.choices) - 1.0))
            else:
                assert isinstance(one, FloatDistribution | IntDistribution)
                bounds.append(tuple(_column(one, [one.low, one.high])))
            integer += [i] * (getattr(one, "step", 1) is not None)
            log += [i] * getattr(one, "log", False)
        super().__init__(bounds, integer, log)
        x = self.ranked(table)
        middle = super().decode(x.new_zeros(1, len(self.free)))
        known = torch.cat([x.clamp(self.low, self.high), middle])
        self.defaults = known.gather(0, known.isnan().byte().argmin(0, keepdim=True))[0]
        self.conditions = list(self._conditions(x))

    def ranked(self, table: Tensor) -> Tensor:
        """Replace the categories in numbers (N, D) by their ranks."""
        x = table.clone()
        for i, order in self.orders.items():
            known = ~table[:, i].isnan()
            x[known, i] = order.argsort()[table[known, i].long()].double()
        return x

    def points(self, table: Tensor) -> Tensor:
        """Return the points (N, D) in the box of trials with these numbers."""
        return self.ranked(table).where(~table.isnan(), self.defaults)

    def decode(self, unit: Tensor) -> Tensor:
        """Return the nearest allowed points, with defaults for the parameters that they lack."""
        x = super().decode(unit)
        lacking = torch.zeros_like(x, dtype=torch.bool)
        for column, parent, excluded, (low, high) in self.conditions:
            value = x[..., parent]
            outside = torch.isin(value, excluded) | (value < low) | (value > high)
            lacking[..., column] = lacking[..., parent] | outside
        return self.defaults.where(lacking, x)

    def params(self, point: Tensor) -> dict[str, Any]:
        """Return Optuna's values, by name, of a point (D,)."""
        params = {}
        for i, (name, one) in enumerate(self.distributions.items()):
            number = float(self.orders[i][int(point[i])] if i in self.orders else point[i])
            if isinstance(one, FloatDistribution | IntDistribution) and _is_stepped(one):
                number = min(one.low + number * (one.step or 1), one.high)
            params[name] = one.to_external_repr(number)
        return params

    def _conditions(self, x: Tensor) -> Iterator[Condition]:
        """Find, for each column that some trials lack, an earlier one whose value says which."""
        present = ~x.isnan()
        parents = sorted(
            range(len(self)), key=lambda i: (i not in self.orders, not self.integer[i])
        )
        for column in (present.any(0) & ~present.all(0)).nonzero()[:, 0].tolist():
            for parent in (i for i in parents if i < column):
                has, lacks = x[present[:, column], parent], x[~present[:, column], parent]
                lacks = lacks[~lacks.isnan()]
                if has.isnan().any() or not len(lacks):
                    continue
                if parent in self.orders:
                    if not torch.isin(lacks, has).any():
                        yield Condition(column, parent, lacks, (-math.inf, math.inf))
                        break
                elif lacks.max() < has.min():
                    yield Condition(column, parent, lacks, (float(lacks.max()), math.inf))
                    break
                elif lacks.min() > has.max():
                    yield Condition(column, parent, lacks, (-math.inf, float(lacks.min())))
                    break


def search_space(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Return each parameter that can vary, in the order in which they first came up."""
    seen = defaultdict(list)
    for trial in trials:
        for name, distribution in list(trial.distributions.items()):
            seen[name].append(distribution)
    spanned = {name: _span(distributions) for name, distributions in seen.items()}
    return {name: one for name, one in spanned.items() if not one.single()}


def read_trials(
    distributions: Distributions,
    finished: Sequence[FrozenTrial],
    running: Sequence[Mapping[str, Any]],
    direction: StudyDirection,
) -> Evaluations:
    """Return finished trials as evaluations, and the parameters of running ones as pending."""
    table = _numbers(distributions, [trial.params for trial in finished])
    pending = _numbers(distributions, running)
    y, constraints = _values(finished, direction), _constraints(finished)
    order = merits(y, constraints).nan_to_num(math.inf).argsort(stable=True)
    space = TrialSpace(distributions, table[order])
    x, pending = space.points(table), space.points(pending[~pending.isnan().all(1)])
    # Trials from before a range was changed may lie outside it.
    told, waiting = (((space.low <= p) & (p <= space.high)).all(1) for p in (x, pending))
    return Evaluations(space, x[told], y[told], pending[waiting], constraints[told])


def _ranked_choices(ranking: Tensor, count: int) -> Tensor:
    """Order a category's indices as they come up in `ranking`, with the untried after the first."""
    tried = ranking[~ranking.isnan()].long().tolist()
    untried = [i for i in range(count) if i not in tried]
    return ranking.new_tensor(list(dict.fromkeys(tried[:1] + untried + tried)))


def _span(distributions: list[Any]) -> BaseDistribution:
    """Return the last range if the user has moved to it for good, or else one that spans all."""
    last = distributions[-1]
    same = [vars(one) == vars(last) for one in distributions]  # Far faster than their own ==.
    settled = sum(same) > 1 and all(same[same.index(True) :])
    if settled or isinstance(last, CategoricalDistribution):
        return last
    low, high = min(one.low for one in distributions), max(one.high for one in distributions)
    on_grid = last.step and all(
        one.step == last.step and (one.low - low) % last.step == 0 for one in distributions
    )
    step = {"step": last.step} if on_grid else {}
    return type(last)(low, high, log=last.log, **step)


def _is_stepped(one: FloatDistribution | IntDistribution) -> bool:
    return one.step is not None and not one.log


def _column(one: BaseDistribution, values: list[Any]) -> np.ndarray:
    """Return categories' indices, the counts of steps to values, or else the values themselves."""
    if not isinstance(one, FloatDistribution | IntDistribution):
        return np.array([one.to_internal_repr(value) for value in values])
    numbers = np.array(values, dtype=float)
    return np.round((numbers - one.low) / one.step) if _is_stepped(one) else numbers


def _numbers(distributions: Distributions, rows: Sequence[Mapping[str, Any]]) -> Tensor:
    """Return `_column` for each parameter, (N, D), with NaN where a row lacks it."""
    table = np.full((len(rows), len(distributions)), np.nan)
    for column, (name, one) in zip(table.T, distributions.items(), strict=True):
        having = [i for i, row in enumerate(rows) if name in row]
        column[having] = _column(one, [rows[i][name] for i in having])
    return torch.from_numpy(table)


def _values(trials: Sequence[FrozenTrial], direction: StudyDirection) -> Tensor:
    """Return values to minimise. A pruned trial's last one counts as the worst, or worse."""
    sign = -1 if direction == StudyDirection.MAXIMIZE else 1
    values = [math.nan if trial.value is None else sign * trial.value for trial in trials]
    y = torch.tensor(values, dtype=torch.float64)
    pruned = _in_state(trials, TrialState.PRUNED)
    y = y.where(y.isfinite(), math.nan)
    complete = y[~pruned & ~y.isnan()]
    return y.clamp_min(complete.max()).where(pruned, y) if len(complete) else y


def _constraints(trials: Sequence[FrozenTrial]) -> Tensor:
    """Return the constraints (N, K). As for Optuna, one that a complete trial lacks is met."""
    given = [trial.constraints for trial in trials]
    names = sorted(set().union(*given))
    table = np.array([[row.get(name, math.nan) for name in names] for row in given], dtype=float)
    g = torch.from_numpy(table.reshape(len(given), len(names)))
    met = g.where(g <= 0, math.nan).nanmedian(0).values.nan_to_num() if g.numel() else g
    return met.where(g.isnan() & _in_state(trials, TrialState.COMPLETE)[:, None], g)


def _in_state(trials: Sequence[FrozenTrial], state: TrialState) -> Tensor:
    return torch.tensor([trial.state == state for trial in trials], dtype=torch.bool)
