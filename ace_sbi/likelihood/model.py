"""`LearnedLikelihood`, and `learn_likelihood`, which trains one on simulations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._random import seed_or_draw, seeded
from ..variables import Data, Schema
from .density import Density
from .events import binary_schema, failed, gaps, informative_gaps
from .law import Structure
from .regressors import Regressors
from .selection import select
from .warp import Warp

MOST_VALUES, MOST_CHANNELS = 20_000, 64  # In one data set.
MOST_VALUES_USED = 20_000_000  # In all training rows. Further rows are left out.
FEWEST_ROWS = 30
EVENT_STEPS = 800


class LearnedLikelihood(nn.Module):
    """The likelihood of a simulator: P(no failure | θ) P(gaps | θ) p(values | θ).

    It follows the protocol `engine.Likelihood`. NaN in the data is integrated out. It lives on
    the CPU, where so small a model is fastest.

    Args:
        values: The density of the values.
        success: That of whether a run succeeds, if any failed.
        gaps: That of the gaps which depend on the parameters, if any do.
        gap_columns: Their numbers: among the entries of a grid, or the channels of points.
    """

    def __init__(
        self,
        values: Density,
        success: Density | None = None,
        gaps: Density | None = None,
        gap_columns: list[int] | None = None,
    ) -> None:
        super().__init__()
        self.schema, self.gap_columns = values.schema, gap_columns or []
        self.values, self.success, self.gaps = values, success, gaps

    def log_prob(self, data: Data) -> Tensor:
        """Return log p(x | latents), (B,), of the values that are not NaN, in the user's units.

        It is a mass on a lattice, takes the gaps and the success of the run as given, and has
        gradients with respect to `data.latents`.
        """
        impossible = self.schema.is_impossible(data.x).flatten(1).any(1)
        return self.values.log_probs(data).sum((1, 2)).masked_fill(impossible, -torch.inf)

    def evaluator(self, data: Data, pointwise: bool = False) -> Callable[[Tensor], Tensor]:
        """Encode B observations once, for the likelihood of many parameters.

        Args:
            data: The observations. A plain NaN counts as data in `gap_columns`, and one that a
                masked array hid never does.
            pointwise: Whether to give a term for each point, given the points before it. These
                leave out the chance of success, and on a grid that of the gaps.

        Returns:
            A function from encoded latents (B, S, L) to float64 log-likelihoods in the user's
            units, (B, S) or with `pointwise` (B, S, N).

        Example:
            >>> log_likelihood = likelihood.evaluator(Data(x))
            >>> log_weights = log_likelihood(torch.randn(len(x), 1000, len(schema.latents)))
        """
        factors = [self.values.evaluator(data, pointwise)]
        if self.gaps is not None and not (pointwise and self.schema.layout.ordered):
            pattern = gaps(self.schema, data, torch.tensor(self.gap_columns))
            factors.append(self.gaps.evaluator(pattern, pointwise))
        if self.success is not None and not pointwise:
            factors.append(self.success.evaluator(Data(data.x.new_ones(len(data), 1, 1))))
        return lambda z: torch.stack([factor(z.cpu()) for factor in factors]).sum(0).to(z.device)

    @torch.no_grad()
    def sample(self, data: Data, generator: torch.Generator) -> Tensor:
        """Return x with its NaN filled in by a joint draw, given the rest and `data.latents`."""
        x = self.values.sample(data, generator)
        if data.locations is None:
            return x
        return x.masked_fill(data.locations.isnan().any(-1, keepdim=True), torch.nan)

    @torch.no_grad()
    def residuals(self, data: Data) -> Tensor:
        """Return each value's normal score (B, ..., C), given the latents and the values before.

        Under the model they are independent and standard normal, or nearer to 0 on a lattice.
        """
        return self.values.residuals(data)

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the description and the tensors from which `unpack` rebuilds the likelihood."""
        parts = {
            name: {
                "structure": asdict(part.structure),
                "knots": part.regressors.table.shape[1],
                "edges": len(part.edges),
            }
            for name, part in self.named_children()
            if isinstance(part, Density)
        }
        tensors = {name: tensor.contiguous() for name, tensor in self.state_dict().items()}
        return {"parts": parts, "gap_columns": self.gap_columns}, tensors

    @classmethod
    def unpack(
        cls, schema: Schema, description: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> Self:
        """Undo `pack`, given the schema that the likelihood was trained with."""
        columns, parts = list(description["gap_columns"]), {}
        for name, part in description["parts"].items():
            structure = Structure(**part["structure"])
            regressors = Regressors(structure.regressors, part["knots"], schema.region is not None)
            with seeded(0):
                own = _schema(name, schema, columns)
                parts[name] = Density(
                    own, regressors, Warp(structure.columns), structure, part["edges"]
                )
        likelihood = cls(**parts, gap_columns=columns)
        likelihood.load_state_dict({name: tensors[name] for name in likelihood.state_dict()})
        return likelihood.requires_grad_(False).eval()


@torch.inference_mode(False)
def learn_likelihood(
    schema: Schema,
    data: Data,
    training_rows: Tensor,
    validation_rows: Tensor,
    *,
    gap_columns: Sequence[int] | None = None,
    max_steps: int | None = None,
    seed: int | None = None,
    progress: bool = False,
) -> LearnedLikelihood | None:
    """Learn the likelihood from simulations, whatever distribution their parameters came from.

    Args:
        schema: The variables.
        data: The simulations, with their parameters as `latents`. Every failed run in it counts
            towards the chance of failure, whether or not the rows name it.
        training_rows: The rows to train on.
        validation_rows: The rows that choose the model, and say when to stop.
        gap_columns: The columns whose gaps are data; by default `informative_gaps` finds them.
        max_steps: A cap on the steps of each of the few calls of `fit`.
        seed: Fixes the result.
        progress: Whether to show progress bars.

    Returns:
        The likelihood. None for a field, for over 20,000 values or 64 channels in a data set, and
        for under 30 rows to train on.

    Example:
        >>> rows = torch.arange(len(theta))
        >>> likelihood = learn_likelihood(schema, Data(x, latents=theta), rows[100:], rows[:100])
    """
    lost, size = failed(data.x), data.x[0].numel()
    training, held_out = (rows[~lost[rows]] for rows in (training_rows, validation_rows))
    if not has_likelihood(data, len(training)) or not len(held_out):
        return None
    learn = partial(select, seed=seed_or_draw(seed), progress=progress)
    event_steps = min(max_steps or EVENT_STEPS, EVENT_STEPS)
    rows = training[: MOST_VALUES_USED // size], held_out[: MOST_VALUES_USED // size // 10]
    parts = {"values": learn(schema, data, *rows, max_steps=max_steps)}

    if gap_columns is None:
        gap_columns = informative_gaps(schema, data[rows[0]]).tolist()
    if columns := list(gap_columns):
        pattern = gaps(schema, data, torch.tensor(columns))
        parts["gaps"] = learn(_schema("gaps", schema, columns), pattern, *rows, event_steps)
    if lost.any():
        # Failed runs are held out in the same share as the others.
        (extra,), share = lost.nonzero().T, len(held_out) / (len(training) + len(held_out))
        aside = (torch.arange(len(extra) + 1) * share).floor().diff() > 0
        outcomes = Data((~lost).double()[:, None, None], latents=data.latents)
        rows = torch.cat([training, extra[~aside]]), torch.cat([held_out, extra[aside]])
        parts["success"] = learn(_schema("success", schema, columns), outcomes, *rows, event_steps)
    return LearnedLikelihood(**parts, gap_columns=columns)


def has_likelihood(data: Data, training_rows: int) -> bool:
    """Tell whether `learn_likelihood` takes data of this shape, with so many rows to train on."""
    x = data.x
    small = x.ndim == 3 and x[0].numel() <= MOST_VALUES and x.shape[-1] <= MOST_CHANNELS
    return small and training_rows >= FEWEST_ROWS


def _schema(part: str, schema: Schema, gap_columns: list[int]) -> Schema:
    """Return the variables of one of a likelihood's densities."""
    if part == "values":
        return schema
    return binary_schema(schema, len(gap_columns) if part == "gaps" else 1, part == "gaps")
