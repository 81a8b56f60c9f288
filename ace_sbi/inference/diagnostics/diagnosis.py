"""`Diagnosis`: calibration and recovery on simulations that were not trained on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from scipy import stats
from torch import Tensor

from ..._arrays import as_array
from ..._random import uniform
from ..._threads import one_thread
from ...engine.factors.region import ProposalsAsPrior
from ...variables import Data
from ..estimator import ACEEstimator
from .neighbours import nearest_parameters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_CASES = 20
SIGNIFICANCE = 0.01
LEVELS = 0.5, 0.9
TOO_WIDE = 2.0


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """How the posterior fares on N simulations whose parameters are known. All arrays are (N, D).

    Attributes:
        names: The parameters that are not fixed.
        ranks: The share of draws below the truth, which is uniform if the posterior is calibrated.
        truth, estimate, spread: The true values, and the posterior means and standard deviations.
        excess_width: (D,), how many times nearer than the draws the truth lies to the parameters of
            the most similar simulation. It is 1 for an exact posterior, and where nothing shows.
    """

    names: tuple[str, ...]
    ranks: Tensor
    truth: Tensor
    estimate: Tensor
    spread: Tensor
    excess_width: Tensor | None = None

    def coverage(self, level: float) -> Tensor:
        """Return how often (D,) each central interval of mass `level` holds the truth."""
        return ((self.ranks - 0.5).abs() <= level / 2).double().mean(0)

    @property
    def explained(self) -> Tensor:
        """The share of each parameter's variance that the posterior mean recovers."""
        return 1 - (self.estimate - self.truth).square().mean(0) / self.truth.var(0)

    @property
    def findings(self) -> tuple[str, ...]:
        """For each parameter: "calibrated", or what is wrong with it."""
        findings = [_finding(ranks, SIGNIFICANCE / len(self.names)) for ranks in self.ranks.T]
        for i in self._too_wide:
            findings[i] += ", but much wider than the data allow"
        return tuple(findings)

    @property
    def _too_wide(self) -> list[int]:
        excess = [] if self.excess_width is None else self.excess_width.tolist()
        return [i for i, factor in enumerate(excess) if factor > TOO_WIDE]

    def plot(self) -> "Figure":
        """Draw ranks, coverage and recovery, with a row for each parameter."""
        from ...plots import plot_calibration

        return plot_calibration(self.names, self.ranks, self.truth, self.estimate, self.spread)

    def __repr__(self) -> str:
        lines = [f"On {len(self.ranks)} simulations that the network was not trained on:"]
        half, most = (self.coverage(level) for level in LEVELS)
        for i, (name, finding) in enumerate(zip(self.names, self.findings, strict=True)):
            lines.append(
                f"  {name} is {finding}. Its 50% and 90% intervals hold the truth in {half[i]:.0%} "
                f"and {most[i]:.0%} of cases, and the data explain "
                f"{max(0, self.explained[i]):.0%} of its variance."
            )
        if self._too_wide and self.excess_width is not None:
            lines.append(
                "The most similar simulation alone is up to "
                f"{self.excess_width.max():.1f} times more precise, so the network misses a part "
                "of the data. Give it summaries that show the effect (such as a spectrum, for a "
                "frequency) or an `embedding_net`, or narrow the prior and simulate again."
            )
        elif set(self.findings) != {"calibrated"}:
            lines.append("Train on more simulations.")
        return "\n".join(lines)


def diagnose(
    estimator: ACEEstimator,
    cases: Data | None,
    missing: Any,
    num_samples: int,
    generator: torch.Generator,
) -> Diagnosis:
    """Rank true parameters among posterior draws, after hiding the `missing` share or entries.

    Without `cases`, the simulations that training held out serve. After rounds they follow
    the proposals, which are then the prior of the test.
    """
    record, schema = estimator.record, estimator.net.schema
    if cases is None:
        kept = _held_out_rows(estimator, generator)
        data, neighbours = record.held_out[kept], record.neighbours
        neighbours = None if neighbours is None else neighbours[kept]
    else:
        data, neighbours = cases, nearest_parameters(schema, cases, record.held_out)
    theta, hidden = data.latents, as_array(missing, "missing")
    assert theta is not None
    shape = estimator.record.format.shaped(data.x[0]).shape
    if hidden.shape not in ((), shape) or not ((hidden >= 0) & (hidden <= 1)).all():
        raise ValueError(
            f"missing must be a share between 0 and 1, or a mask of shape {tuple(shape)} that is "
            "true for the entries to hide."
        )
    hidden = uniform(generator, len(data), *shape) < hidden
    observed = Data(data.x, data.locations).hide(estimator.record.format.arranged(hidden))
    if cases is None and schema.region is not None:
        estimator = estimator.under(factors=[ProposalsAsPrior()])
    belief = estimator.condition(observed, simulated=cases is None)
    with one_thread():
        draws = belief.draw(num_samples, generator, estimator.dtype, distinct=False).values
    # Ties, as between draws of a discrete parameter, are broken at random.
    below, tied = (draws < theta.to(draws)).sum(0), (draws == theta.to(draws)).sum(0)
    ranks = (below + uniform(generator, *theta.shape) * (tied + 1)) / (num_samples + 1)
    free = [i for i in range(theta.shape[1]) if i not in belief.product.fixed]
    columns = (part[:, free].double() for part in (ranks, theta, draws.mean(0), draws.std(0)))
    # Neighbours were found by all the entries, so with some hidden they would know more.
    excess = None if neighbours is None or hidden.any() else _excess_width(draws, theta, neighbours)
    names = tuple(estimator.prior.names[i] for i in free)
    return Diagnosis(names, *columns, excess_width=None if excess is None else excess[free])  # type: ignore[misc]


def _excess_width(draws: Tensor, truth: Tensor, reference: Tensor) -> Tensor:
    """Compare the distances of draws (S, N, D) and of the truth (N, D) from a reference (N, D).

    Under an exact posterior they follow one law, whatever function of the data the reference is
    (Lemos et al., 2023). The result is the geometric mean of their ratio, if it is beyond chance.
    """
    far, near = ((values.double() - reference).abs() for values in (draws, truth))
    floor = 1e-3 * far.mean(0) + 1e-300
    gains = ((far + floor).log().mean(0) - (near + floor).log()).nan_to_num()
    sure = gains.mean(0) > stats.norm.isf(SIGNIFICANCE / 100) * gains.std(0) / len(gains) ** 0.5
    return gains.mean(0).exp().where(sure, 1.0)


def _held_out_rows(estimator: ACEEstimator, generator: torch.Generator) -> Tensor:
    """Return a mask that thins the held-out simulations, so that they follow the prior in force."""
    record = estimator.record
    assert record.held_out.latents is not None
    ratio = estimator.prior_ratio.log_ratio(record.held_out.latents)
    kept = uniform(generator, len(ratio)) < (ratio - ratio.max()).exp()
    unknown = record.had_rounds and estimator.net.schema.region is None
    if unknown or estimator.fixed or estimator.factors or kept.sum() < FEWEST_CASES:
        raise ValueError(
            "Too few held-out simulations follow this posterior's prior, because it is narrow, has "
            "fixed parameters or other factors, or was trained in rounds or on few simulations. "
            "Simulate a few hundred from it, and call `diagnose(theta, x)`."
        )
    return kept


def _finding(ranks: Tensor, significance: float) -> str:
    centred = (ranks - 0.5).numpy()
    if stats.kstest(2 * abs(centred), "uniform").pvalue < significance / 2:
        faults = ["overconfident" if abs(centred).mean() > 0.25 else "underconfident"]
    else:
        faults = []
    if abs(centred.mean()) * (12 * len(centred)) ** 0.5 > stats.norm.isf(significance / 4):
        faults.append("biased low" if centred.mean() > 0 else "biased high")
    return " and ".join(faults) or "calibrated"
