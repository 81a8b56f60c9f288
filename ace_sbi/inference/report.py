"""`Report`: what each round of `infer` did, and whether the result can be trusted."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from torch import Tensor

AGREEMENT = 0.75  # In posterior deviations.


@dataclass(frozen=True)
class Round:
    """One round of simulating and training.

    Attributes:
        simulations: How many were run in this round.
        failed: How many of those gave no data.
        used: How many, of this round and the earlier ones, were near enough to train on.
        strength: The power of the learned likelihood, from 0 to 1.
        width: The posterior's width over the prior's, as a geometric mean over the parameters.
        change: How far the quantiles lie from those of the round before, on average, in posterior
            deviations, for the parameter that moved most. None in the first round.
        seconds: The time that training took.
    """

    simulations: int
    failed: int
    used: int
    strength: float
    width: float
    change: float | None
    seconds: float


@dataclass(frozen=True, repr=False)
class Report:
    """How `infer` came to its posterior. Print it for a table and the verdict.

    Attributes:
        rounds: Each round, in order. There is none without an observation.
        misfit: How the observation differs from all that the simulator gave, if it does.
        simulations: All parameters (N, D) and data (N, ...), those that you passed first, with NaN
            for a failed run. A posterior's file leaves them out, so this is None after `load`.

    Example:
        >>> print(posterior.report)
        >>> theta, x = posterior.report.simulations
    """

    rounds: tuple[Round, ...]
    misfit: str | None = None
    simulations: tuple[Tensor, Tensor] | None = None

    @property
    def settled(self) -> bool:
        """Whether the last two rounds agree."""
        changes = (last.change for last in self.rounds[-1:])
        return all(change is not None and change <= AGREEMENT for change in changes)

    @property
    def problems(self) -> list[str]:
        """Each reason not to trust the posterior, with its remedy."""
        found = []
        if not self.settled:
            change = self.rounds[-1].change
            cause = (
                "the last has none before it to compare with"
                if change is None
                else f"the last one moved the posterior by {change:.1f} deviations"
            )
            found.append(
                f"The rounds have not settled: {cause}. Raise `num_simulations`. With the same "
                "`checkpoint`, the simulations so far are kept."
            )
        if self.misfit:
            found.append(
                f"No parameters were found for which the simulator comes near x: {self.misfit}. "
                "The posterior describes the best of these poor fits. Check the units and the "
                "order of x, and whether the prior and the simulator allow for it."
            )
        return found

    def to_json(self) -> dict[str, Any]:
        """Return all but the simulations as plain data."""
        return {"rounds": list(map(asdict, self.rounds)), "misfit": self.misfit}

    @classmethod
    def from_json(cls, description: Mapping[str, Any]) -> Self:
        """Undo `to_json`."""
        return cls(tuple(Round(**row) for row in description["rounds"]), description["misfit"])

    def __repr__(self) -> str:
        if not self.rounds:
            return "Without x there were no rounds, and the posterior serves any observation."
        lines = ["round  simulations  failed    used  strength    width  change  seconds"]
        for number, r in enumerate(self.rounds, 1):
            moved = "" if r.change is None else f"{r.change:.2f}"
            lines.append(
                f"{number:>5}{r.simulations:>13}{r.failed:>8}{r.used:>8}{r.strength:>10.2f}"
                f"{r.width:>9.2g}{moved:>8}{r.seconds:>9.0f}"
            )
        if (change := self.rounds[-1].change) is not None and self.settled:
            lines.append(f"The rounds settled: the last two agree to {change:.2f} deviations.")
        return "\n".join(lines + self.problems)
