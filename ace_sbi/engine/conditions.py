"""What is known about the latents, apart from the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._arrays import as_array
from ..priors import Marginal, as_marginal, judge_overlap
from ..variables import BINS, Batch, Latent, Schema

RETRAIN = "train with a prior that covers it"


@dataclass(frozen=True)
class Conditions:
    """Fixed values and new priors, by the latents' positions.

    Attributes:
        given: The values of fixed latents.
        priors: New priors. The network reads them as histograms.
        joint_ratio: For priors that are no product of marginals, log(new / training prior) at
            values (..., L). `priors` then only guide the draws.
        corrected: Whether importance weights correct the network's reading of all this.
        least_evidence: The Bayes factor against the training prior below which the answer would
            rest on the network's stray mass. Under a true prior, that has less than this chance.
    """

    schema: Schema
    given: Mapping[int, float] = field(default_factory=dict)
    priors: Mapping[int, Marginal] = field(default_factory=dict)
    joint_ratio: Callable[[Tensor], Tensor] | None = None
    corrected: bool = True
    least_evidence: float = 1e-4

    def __post_init__(self) -> None:
        for i, value in self.given.items():
            latent = self.schema.latents[i]
            if self.fixed[i].isnan():
                raise ValueError(
                    f"{latent.name!r} cannot be fixed at {value}, which its training prior, "
                    f"{latent.prior}, rules out."
                )

    def with_given(self, values: Mapping[Any, Any]) -> "Conditions":
        """Return these conditions with more latents fixed, by name or number."""
        given = dict(self.given)
        for i, value in self.by_position(values).items():
            number = as_array(value, f"The value of {self.schema.names[i]!r}")
            if number.numel() != 1:
                raise ValueError(
                    f"Fix {self.schema.names[i]!r} at one number, not {number.numel()}."
                )
            # A bound such as 0.1 may have been rounded to float32, and the value not.
            prior = self.schema.latents[i].prior
            inside = number.clamp(prior.low, prior.high)
            given[i] = inside.where(inside.float() == number.float(), number).item()
        return replace(self, given=given)

    def with_priors(self, priors: Mapping[Any, Any]) -> "Conditions":
        """Return these conditions with other new priors, by name or number."""
        marginals = {i: as_marginal(prior) for i, prior in self.by_position(priors).items()}
        for i, marginal in marginals.items():
            _check_overlap(self.schema.latents[i], marginal)
        return replace(self, priors=marginals)

    def by_position(self, entries: Mapping[Any, Any]) -> dict[int, Any]:
        """Key a user's dict by the latents' positions."""
        if not hasattr(entries, "items"):
            raise TypeError(f"Expected a dict by parameter name, not a {type(entries).__name__}.")
        found = {self.schema.position(key): entry for key, entry in entries.items()}
        if len(found) < len(entries):
            raise ValueError("A parameter is given twice, by its name and by its number.")
        return found

    @property
    def needs_weights(self) -> bool:
        """Whether draws from the network must be weighted."""
        return self.corrected and bool(self.given or self.priors or self.joint_ratio)

    @cached_property
    def fixed(self) -> dict[int, Tensor]:
        """The given values in the network's space."""
        values = {i: torch.tensor(value, dtype=torch.float64) for i, value in self.given.items()}
        return {i: self.schema.latents[i].encode(value) for i, value in values.items()}

    @cached_property
    def free_priors(self) -> dict[int, Marginal]:
        """The new priors of latents that are not fixed."""
        return {i: prior for i, prior in self.priors.items() if i not in self.given}

    @property
    def movable(self) -> Tensor:
        """Which latents (L,) are neither discrete nor fixed."""
        latents = enumerate(self.schema.latents)
        return torch.tensor([not v.num_classes and i not in self.given for i, v in latents])

    def tell(self, batch: Batch) -> Batch:
        """Return the batch with these conditions in its latent tokens."""
        if not (self.given or self.priors):
            return batch
        latents, histograms = (row.expand(len(batch), *row.shape) for row in self._tokens)
        return replace(batch, latents=latents, known=~latents.isnan(), histograms=histograms)

    def decode(self, z: Tensor) -> Tensor:
        """Map latents (..., L) to the user's units, with the given ones exactly as given."""
        return self.fix(self.schema.decode_latents(z))

    def fix(self, values: Tensor) -> Tensor:
        """Write the given values into latents (..., L), and return those."""
        for i, value in self.given.items():
            values[..., i] = value
        return values

    def log_ratio(self, values: Tensor) -> Tensor:
        """Return log(new / training prior) at values (..., L)."""
        if self.joint_ratio is not None:
            ratio = self.joint_ratio(values)
        else:
            ratio = values.new_zeros(values.shape[:-1])
            for i, prior in self.free_priors.items():
                old = self.schema.latents[i].prior
                ratio = ratio + prior.log_prob(values[..., i]) - old.log_prob(values[..., i])
        covered = ratio < torch.inf
        for i in self.free_priors:
            low, high = self.schema.latents[i].reach
            covered &= (low <= values[..., i]) & (values[..., i] <= high)
        return ratio.where(covered, -torch.inf)

    @cached_property
    def _tokens(self) -> tuple[Tensor, Tensor]:
        count = len(self.schema.latents)
        latents = torch.full((count,), torch.nan, dtype=torch.float32)
        histograms = torch.full((count, BINS), 1 / BINS, dtype=torch.float32)
        for i, z in self.fixed.items():
            latents[i] = z
        for i, prior in self.free_priors.items():
            if not self.schema.latents[i].num_classes:
                histograms[i] = self.schema.latents[i].histogram(prior)
        return latents, histograms


def _check_overlap(latent: Latent, new: Marginal) -> None:
    """Refuse a prior that lies where the network has learnt nothing."""
    if (new.classes is None) != (latent.prior.classes is None):
        kind = "discrete" if latent.num_classes else "continuous"
        raise ValueError(
            f"{latent.name!r} is {kind}, so its new prior must be too. To fix it, use `given`."
        )
    low, high = latent.reach
    if new.classes is None:
        inside = float(new.cdf(torch.tensor([low, high], dtype=torch.float64)).diff())
    else:
        inside = float(new.log_prob(new.classes).exp()[latent.prior.covers(new.classes)].sum())
    where = f"the training prior, which covers [{low:.6g}, {high:.6g}]"
    judge_overlap(inside, f"the new prior of {latent.name!r}", where, RETRAIN)
