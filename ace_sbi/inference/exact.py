"""`ExactLikelihood`: a user's own likelihood as a factor, in place of the learned one."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays import as_array
from .._random import generator_for, uniform
from ..engine import Draws, LikelihoodFactor
from ..variables import Data, Schema
from .design import real_points
from .record import Record

ROWS_AT_ONCE, VALUES_AT_ONCE = 4096, 2**23  # Of parameters, and of parameters × data, in one call.
STEP = 1e-4  # Of finite differences, in standard deviations of the prior.


class ExactLikelihood(LikelihoodFactor):
    """Makes the posterior prior × likelihood, so that the network only proposes.

    The function is called only where the priors have mass, and is never asked for gradients, so it
    may be written in NumPy.

    Args:
        function: As in `ACEPosterior.with_likelihood`.
        schema, record: The variables of the network, and the facts of its training.
    """

    is_costly = True

    def __init__(self, function: Callable[..., Any], schema: Schema, record: Record) -> None:
        if not callable(function):
            raise TypeError(
                "The likelihood must be a function f(x, theta), such as "
                f"`simulator.log_likelihood`, not a {type(function).__name__}."
            )
        super().__init__(record.prior)
        self.function, self.schema, self.format = function, schema, record.format

    def log_likelihood(self, draws: Draws) -> Tensor:
        priors = (factor for factor in draws.product.factors if factor.is_prior)
        log_prior = sum((f.log_weight(draws) for f in priors), self.prior.log_prob(draws.theta))
        allowed = log_prior > -torch.inf
        scores = torch.full_like(log_prior, -torch.inf)
        for i, rows in enumerate(allowed):
            theta, z, one = draws.theta[i, rows], draws.z[i, rows], draws.data[i : i + 1]
            scores[i, rows] = self._total(one, theta, z, draws.product.movable)
        return scores

    def log_prob(self, data: Data) -> Tensor:
        """Return log p(x | latents), (B,), in one call if all the data sets are the same."""
        theta, bare = data.latents, Data(data.x, data.locations)
        assert theta is not None
        z = self.schema.encode_latents(theta)
        free = torch.tensor([not latent.num_classes for latent in self.schema.latents])
        bits = [part.view(torch.int64) for part in bare.tensors.values()]
        if all((part == part[:1]).all() for part in bits):
            return self._total(bare[:1], theta, z, free)
        rows = (slice(i, i + 1) for i in range(len(data)))
        return torch.cat([self._total(bare[i], theta[i], z[i], free) for i in rows])

    def pointwise(self, data: Data, theta: Tensor) -> Tensor:
        """Return each point's term (n, *sides) of one data set, or (n,) if there is only a sum."""
        options = {"pointwise": True} if _takes(self.function, "pointwise") else {}
        return self._evaluate(data, theta, **options)

    def _total(self, data: Data, theta: Tensor, z: Tensor, free: Tensor) -> Tensor:
        """Return the log-likelihood (n,), with gradients along the `free` columns of z."""
        if not len(theta) or not data.present.any():
            return theta.new_zeros(len(theta))
        total = _by_row(self._evaluate(data, theta.detach()))
        if not (z.requires_grad and torch.is_grad_enabled() and free.any()):
            return total
        steps = STEP * torch.eye(len(free), dtype=z.dtype)[free]  # In z, none leaves the box.
        start, decode = z.detach()[:, None], self.schema.decode_latents
        moves = decode(start + torch.cat([steps, -steps])) - decode(start)
        near = theta.detach()[:, None] + moves
        inside = self.prior.log_prob(near) > -torch.inf
        values = torch.full(inside.shape, torch.nan, dtype=z.dtype)
        if inside.any():
            values[inside] = _by_row(self._evaluate(data, near[inside]))
        ahead, behind = values.chunk(2, 1)
        slopes = ((ahead - behind) / (2 * STEP)).nan_to_num(0.0, 0.0, 0.0)
        return total + (slopes * (z - z.detach())[:, free.clone()]).sum(1)

    def _evaluate(self, data: Data, theta: Tensor, **options: Any) -> Tensor:
        """Call the function in parts that bound its memory."""
        size = max(1, min(ROWS_AT_ONCE, VALUES_AT_ONCE // data.x.numel()))
        return torch.cat([self._call(data, part, **options) for part in theta.split(size)])

    @torch.inference_mode(False)
    @torch.no_grad()
    def _call(self, data: Data, theta: Tensor, **options: Any) -> Tensor:
        """Return the function's checked result for one data set: (n,), or (n, *sides) by point."""
        kept = real_points(self.schema, data)[0]
        x = self.format.as_simulated(data.x[:, kept])[0]
        if data.locations is not None:
            options["locations"] = data.locations[0, kept].squeeze(-1)
        try:
            output = self.function(x.clone(), theta.clone(), **options)
        except Exception as error:
            raise ValueError(
                f"The likelihood raised {type(error).__name__}: {error}\nIt was called as f(x, "
                f"theta{', locations=locations' * (data.locations is not None)}), with float64 "
                f"tensors x of shape {tuple(x.shape)} and theta of shape {tuple(theta.shape)}. It "
                "must take all the rows of theta at once. For NumPy arrays, call `.numpy()`."
            ) from error
        terms = self._read(output, x, data.present[0, kept], len(theta))
        self._refuse_undefined(terms, theta, x)
        if terms.ndim == 1:
            return terms
        whole = terms.new_zeros(len(theta), *data.x.shape[1:-1])
        whole[:, kept] = terms
        return whole

    def _read(self, output: Any, x: Tensor, present: Tensor, count: int) -> Tensor:
        """Return what the function gave as (n,) or (n, *sides). A missing value's NaN counts 0."""
        if output is None:
            raise ValueError("The likelihood returned None. Return log p(x | theta) for each row.")
        terms = as_array(output, "The likelihood's result")
        if terms.shape == (count,) or (terms.shape == () and count == 1):
            return terms.reshape(count)
        if terms.shape == (count, *present.shape):
            return terms.masked_fill(terms.isnan() & ~present, 0.0)
        if terms.shape == (count, *x.shape):
            terms = terms.masked_fill(terms.isnan() & x.isnan(), 0.0)
            terms = terms.movedim(1, -1) if self.format.channels_first else terms
            return terms.reshape(count, *present.shape, -1).sum(-1)
        raise ValueError(
            f"The likelihood returned shape {tuple(terms.shape)} for {count} rows of theta and x "
            f"of shape {tuple(x.shape)}. Return ({count},), or {(count, *present.shape)} with a "
            "term for each point."
        )

    def _refuse_undefined(self, terms: Tensor, theta: Tensor, x: Tensor) -> None:
        total = _by_row(terms)
        if (wrong := ~(total < torch.inf)).any():
            row = int(wrong.nonzero()[0])
            values = zip(self.prior.names, theta[row].tolist(), strict=True)
            where = ", ".join(f"{name} = {value:.6g}" for name, value in values)
            missing = " x has missing values: leave them out, or return a term for each point."
            raise ValueError(
                f"The likelihood returned {'NaN' if total[row].isnan() else '+inf'} at {where}, "
                f"which the prior allows ({int(wrong.sum())} of {len(wrong)} rows are not "
                "defined). Return -inf where the data are impossible."
                + missing
                * bool(x.isnan().any())
            )


def some_trials(data: Data, most: int) -> Data:
    """Return at most `most` trials of each data set, from which the network proposes."""
    lots = uniform(generator_for(0), data.x.shape[1]) + ~data.present
    return data.map(lambda part: part.take_along_dim(lots.argsort(1)[:, :most, None], 1))


def _by_row(terms: Tensor) -> Tensor:
    return terms.reshape(len(terms), -1).sum(1)


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    try:
        return keyword in inspect.signature(function).parameters
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        return False
