"""A trust-region step on local quadratic models of the objective and the constraints."""

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from .evidence import Evidence

MOST_POINTS = 150
CURVATURE = 0.1  # The prior variance of the quadratic terms, beside 1 for the linear ones.
REMAINDERS = 1e-12, 1e-7, 1e-4, 1e-2  # Variances of what a quadratic misses at distance 1.
NEGLIGIBLE = 1e-13  # A gain, as a share of the large gaps to the best value.
# In standard errors: the least gain without and with constraints, and the distance from those.
CONFIDENCE, CONSTRAINED_CONFIDENCE, MARGIN = 1.5, 0.5, 0.7


class Quadratic:
    """Bayesian regression of values (N,) on offsets (N, D), whose error grows as their cube.

    The size of that error is the one of `REMAINDERS` that makes the values likeliest.
    """

    def __init__(self, offsets: np.ndarray, values: np.ndarray) -> None:
        self.offsets = offsets
        gram, cubes = self._kernel(offsets, offsets), (offsets**2).sum(1) ** 3
        noise = np.outer(REMAINDERS, cubes + 1e-3) + 1e-14 * gram.diagonal()
        factors, failed = torch.linalg.cholesky_ex(
            torch.from_numpy(gram) + torch.from_numpy(noise).diag_embed()
        )
        white = torch.linalg.solve_triangular(factors, torch.tensor(values)[:, None], upper=False)
        variances = white.square().mean((1, 2))
        losses = variances.log() + 2 * factors.diagonal(dim1=1, dim2=2).log().mean(1)
        chosen = int(losses.masked_fill(failed > 0, torch.inf).argmin())
        self.factor, self.variance = factors[chosen], float(variances[chosen])
        self.remainder = REMAINDERS[chosen]
        weights = torch.cholesky_solve(torch.tensor(values)[:, None], self.factor).numpy()
        self.gradient = offsets.T @ weights[:, 0]
        self.hessian = 2 * CURVATURE * offsets.T @ (weights * offsets)

    def change(self, step: np.ndarray) -> float:
        """Return the predicted change of the value over a step (D,) from offset 0."""
        return step @ (self.gradient + self.hessian @ step / 2)

    def slope(self, step: np.ndarray) -> np.ndarray:
        """Return the gradient of `change`."""
        return self.gradient + self.hessian @ step

    def error(self, step: np.ndarray) -> float:
        """Return the standard error of `change`."""
        cross = torch.from_numpy(self._kernel(self.offsets, step[None]))
        explained = torch.linalg.solve_triangular(self.factor, cross, upper=False).square().sum()
        unexplained = max(0, self._kernel(step, step) - float(explained))
        return (self.variance * (unexplained + self.remainder * (step @ step) ** 3)) ** 0.5

    @staticmethod
    def _kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        products = left @ right.T
        return products + CURVATURE * products**2


def quadratic_step(evidence: Evidence, movable: Tensor, reach: float) -> Tensor | None:
    """Return the models' constrained minimum near the best point, or None if it is in doubt.

    Args:
        evidence: The evaluations.
        movable: Which coordinates (D,) may change.
        reach: The trust region's radius, over that of the leading points.
    """
    center = evidence.take(evidence.best)
    evidence = evidence.take((evidence.values + evidence.constraints.sum(1)).isfinite())
    if len(evidence.x) < len(movable) + 3 or not movable.any() or center.values.isnan():
        return None
    nearest, widths = _neighbourhood(evidence, center.x)
    offsets = ((evidence.x[nearest] - center.x) / widths).numpy()
    here = torch.cat([center.values[None], center.constraints])
    changes = torch.column_stack([evidence.values, evidence.constraints])[nearest] - here
    scales = changes[: len(movable) + 2].abs().mean(0)
    scales = scales.where(scales > 0, 1.0)
    changes = (changes / scales).nan_to_num().clamp(-1e12, 1e12)
    objective, *constraints = (Quadratic(offsets, column) for column in changes.T.numpy())
    slack = (-here / scales)[1:].numpy()
    walls = (torch.tensor([[-1.0], [1.0]]) - center.x) / widths
    box = optimize.Bounds(*(walls.clamp(-reach, reach) * movable).numpy())

    if (step := _solve(objective, constraints, slack, box)) is None:
        return None
    if constraints:
        margins = np.array([MARGIN * model.error(step) + 1e-9 for model in constraints])
        safer = _solve(objective, constraints, slack - margins, box)
        step = step if safer is None else safer
    large = float((evidence.values - center.values).abs().quantile(0.9) / scales[0])
    doubt = (CONSTRAINED_CONFIDENCE if constraints else CONFIDENCE) * objective.error(step)
    if -objective.change(step) > max(doubt, NEGLIGIBLE * large) or (slack < 0).any():
        return center.x + widths * torch.from_numpy(step)
    return None


def _neighbourhood(evidence: Evidence, center: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows nearest to the center, in order, and a unit (D,) for each coordinate.

    The units follow the spread of the leading points, and D + 1 points lie within distance 1.
    """
    offsets, size = evidence.x - center, len(center)
    widths = offsets[evidence.leaders(2 * size + 2)].square().mean(0).sqrt()
    widths = widths + 0.1 * widths.mean() + 1e-9
    distances, rows = (offsets / widths).norm(dim=1).sort(stable=True)
    count = min(MOST_POINTS, (size + 1) * (size + 2) + 5)  # Twice a quadratic's coefficients.
    return rows[1:count], widths * distances[size + 1].clamp_min(1e-3)


def _solve(
    objective: Quadratic, constraints: list[Quadratic], slack: np.ndarray, box: optimize.Bounds
) -> np.ndarray | None:
    """Minimise a model where the others rise by at most their slack, if there is such a step."""

    def room(step: np.ndarray) -> np.ndarray:
        return slack - [model.change(step) for model in constraints]

    limits = {
        "type": "ineq",
        "fun": room,
        "jac": lambda step: -np.array([model.slope(step) for model in constraints]),
    }
    result = optimize.minimize(
        objective.change,
        np.zeros(len(box.lb)),
        method="SLSQP",
        jac=objective.slope,
        bounds=box,
        constraints=limits if constraints else (),
        options={"ftol": 1e-13, "maxiter": 30},
    )
    sound = np.isfinite(result.x).all() and (room(result.x) > -1e-7).all()
    return result.x if sound else None
