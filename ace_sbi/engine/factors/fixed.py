"""`FixedValues`: the factor that fixes some latents."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..._arrays import as_array
from ...priors import Remainder
from ...variables import Schema
from .base import Draws, Factor


class FixedValues(Factor):
    """Conditions on the values of some latents, given by name or column number."""

    is_prior = True

    def __init__(self, schema: Schema, values: Mapping[Any, Any]) -> None:
        self.schema, fixed = schema, {}
        for i, value in schema.by_position(values).items():
            latent = schema.latents[i]
            number = as_array(value, f"The value of {latent.name!r}")
            if number.numel() != 1:
                raise ValueError(f"Fix {latent.name!r} at one number, not {number.numel()}.")
            # A bound such as 0.1 may have been rounded to float32, and the value not.
            inside = number.clamp(latent.prior.low, latent.prior.high)
            number = inside.where(inside.float() == number.float(), number)
            fixed[i] = number.item()
            if latent.encode(number).isnan():
                raise ValueError(
                    f"{latent.name!r} cannot be fixed at {fixed[i]}, which its training prior, "
                    f"{latent.prior}, rules out."
                )
        self.fixed = fixed
        for i, latent in enumerate(schema.latents):
            if isinstance(latent.prior, Remainder):
                _check_shares(schema.names, range(i - latent.prior.count, i + 1), fixed)

    def log_weight(self, draws: Draws) -> Tensor:
        # A constant, which makes the normaliser the Bayes factor of the values (Savage-Dickey).
        terms = (self.schema.latents[i].log_prior(draws.z[..., i]) for i in self.fixed)
        return -sum(terms, draws.z.new_zeros(draws.z.shape[:2]))


def _check_shares(names: tuple[str, ...], columns: range, fixed: Mapping[int, float]) -> None:
    """Refuse fixed shares of a simplex that cannot be, or that the network cannot hold fixed."""
    shares = {names[i]: fixed[i] for i in columns if i in fixed}
    if columns[-1] in fixed and len(shares) < len(columns):
        raise ValueError(
            f"{names[columns[-1]]!r} is one minus the other shares, so it can be fixed only with "
            "them all. To fix it alone, train with the shares in another order."
        )
    total = sum(shares.values())
    if total > 1 + 1e-6 or (len(shares) == len(columns) and total < 1 - 1e-6):
        raise ValueError(f"All the shares must sum to one, which {shares} rules out.")
