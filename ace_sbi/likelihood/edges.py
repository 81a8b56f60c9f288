"""`Edges`: hard bounds on the data that move with the parameters, such as a delay."""

import torch
from scipy.optimize import linprog
from torch import Tensor, nn

SOFTNESS = 0.02  # In deviations of the extreme values: a value this far beyond costs one nat.
FARTHEST = 1e3  # In their interquartile ranges. A column with tails as long has no edge.


class Edges(nn.Module):
    """K bounds of the form sign * x[column] >= weights @ (1, regressors).

    A smooth density leaks a little mass over an edge. That costs next to nothing in training, but
    among many trials it is the extreme one that says most about the parameters.

    Args:
        count: The number K of edges.
        regressors: The number of regressors.
    """

    column: Tensor  # (K,)
    sign: Tensor  # (K,): 1 for a lower bound, and -1 for an upper one
    softness: Tensor  # (K,)
    weights: Tensor  # (K, 1 + regressors)

    def __init__(self, count: int, regressors: int) -> None:
        super().__init__()
        self.register_buffer("column", torch.zeros(count, dtype=torch.long))
        for name, shape in (("sign", ()), ("softness", ()), ("weights", (1 + regressors,))):
            self.register_buffer(name, torch.zeros(count, *shape, dtype=torch.float64))

    def __len__(self) -> int:
        return len(self.column)

    @classmethod
    def fit(cls, x: Tensor, draws: Tensor, regressors: Tensor, columns: list[int]) -> "Edges":
        """Find the tightest bounds on the simulations, and keep those that a model oversteps.

        Args:
            x: The simulations (B, N, M).
            draws: The model's draws for the same parameters, with NaN in the same places.
            regressors: Those of the parameters, (F, B).
            columns: Where to look.
        """
        design, found = _with_ones(regressors).T, []
        for column, sign in ((column, sign) for column in columns for sign in (1, -1)):
            least, drawn = (
                (sign * v[..., column]).nan_to_num(torch.inf).amin(1) for v in (x, draws)
            )
            seen = least < 1e300
            if (weights := _envelope(design[seen], least[seen])) is None:
                continue
            # A true model oversteps the bound about once for each of its weights.
            if (drawn < design @ weights).sum() > 10 + 4 * len(weights):
                softness = SOFTNESS * (least - design @ weights)[seen].std().clamp_min(1e-300)
                found.append((column, sign, softness, weights))
        edges = cls(len(found), len(regressors))
        for i, edge in enumerate(found):
            edges.column[i], edges.sign[i], edges.softness[i], edges.weights[i] = edge
        return edges

    def forward(self, x: Tensor, regressors: Tensor) -> Tensor:
        """Return the log factors (B, N, M, S) of values (B, N, M), for regressors (F, B, S)."""
        factors = x.new_zeros(*x.shape, regressors.shape[-1])
        excess = self._excess(x, regressors) / self.softness[:, None]
        return factors.index_add(2, self.column, -(excess.clamp_max(1e4) ** 1.5))

    def reflect(self, x: Tensor, regressors: Tensor) -> Tensor:
        """Fold values (B, N, M) that lie beyond an edge back inside, for regressors (F, B)."""
        excess = self._excess(x, regressors[..., None])[..., 0]
        return x.index_add(2, self.column, 2 * self.sign * excess)

    def _excess(self, x: Tensor, regressors: Tensor) -> Tensor:
        bounds = torch.einsum("kf,fbs->bks", self.weights, _with_ones(regressors))
        signed = (self.sign * x[..., self.column]).nan_to_num(torch.inf)
        return (bounds[:, None] - signed[..., None]).relu()


def _with_ones(regressors: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(regressors[:1]), regressors]).double()


def _envelope(design: Tensor, values: Tensor) -> Tensor | None:
    """Return the weights of the highest plane below all values, if there is a plain one."""
    if len(values) < 20 * design.shape[1]:
        return None
    low, center, high = values.quantile(values.new_tensor([0.25, 0.5, 0.75]))
    standard = (values - center) / (high - low)
    if not standard.abs().max() < FARTHEST:
        return None
    result = linprog(-design.mean(0).numpy(), design.numpy(), standard.numpy(), bounds=(None, None))
    if not result.success:
        return None
    weights = torch.from_numpy(result.x) * (high - low)
    weights[0] += center
    return weights
