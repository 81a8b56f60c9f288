"""After rounds, the checks that a question stays within the region that was simulated."""

import torch
from torch import Tensor

from .._random import generator_for
from .._warnings import warn
from ..engine import Belief
from ..variables import Latents, Schema

DRAWS, LINES, DIRECTIONS = 200, 12, 3
ALONG = torch.linspace(-6, 6, 25, dtype=torch.float64)  # In deviations of the region.
FARTHEST_Z = 4.0  # Among many parameters, the region reaches further than the simulations do.
EDGE, MOST_OUTSIDE = 1.5, 0.04  # The depth of the edge in nats, and the share allowed there.
FAR_OUTSIDE = 5.0  # In nats. The region's edge is soft, so a posterior's own draws may cross it.
REMEDY = (
    "Rounds simulate only near the posterior of one observation. Run them for this case, or use a "
    "posterior that was trained on simulations from the prior alone."
)


def share_outside(belief: Belief) -> Tensor:
    """Return the share (B,) of each posterior that lies at the edge of the region, or beyond.

    The network seldom proposes a draw that far out, even where the posterior is flat. So the
    posterior is also traced along lines, in the directions in which it is widest.
    """
    schema = belief.network.schema
    z = schema.encode_latents(belief.draw(DRAWS, generator_for(0), distinct=False).values)
    directions = _widest_directions(belief, z.transpose(0, 1))
    lines = z[:LINES, :, None, None] + ALONG[:, None] * directions[:, :, None]
    lines = lines.transpose(0, 1)  # (B, line, direction, point, L)
    points = belief.score(lines.flatten(1, 3))
    log_prob = points.log_posterior + belief.product.log_weight(points)
    masses = log_prob.nan_to_num(-torch.inf).view(lines.shape[:-1]).softmax(-1)
    traced = (masses * _at_edge(schema, lines)).sum(-1).nanmean(1)
    return torch.cat([traced, _at_edge(schema, z).double().mean(0)[:, None]], 1).amax(1)


def check_posterior(belief: Belief, own: bool) -> None:
    """Raise if a posterior leaves the region, or warn if it is the rounds' `own`."""
    share, row = share_outside(belief).max(0)
    if share <= MOST_OUTSIDE:
        return
    which = f" of observation {row}" * (len(belief) > 1)
    message = f"The posterior{which} presses against the edge of the region that was simulated"
    if not own:
        raise ValueError(f"{message}, so it would be wrong. {REMEDY}")
    warn(f"{message}, so it may be cut off. Run another round.")


def check_parameters(schema: Schema, theta: Tensor) -> None:
    """Raise if any parameters (N, D) lie far outside the region, if there is one."""
    if schema.region is None:
        return
    far = schema.region.overshoot(schema.scores(schema.encode_latents(theta))) > FAR_OUTSIDE
    if far.any():
        raise ValueError(
            f"Row {int(far.byte().argmax())} of theta lies outside the region that was simulated, "
            f"so nothing is known of its data. {REMEDY}"
        )


def _at_edge(schema: Schema, z: Tensor) -> Tensor:
    assert schema.region is not None
    continuous = z[..., [not latent.num_classes for latent in schema.latents]]
    far = (continuous.abs() > FARTHEST_Z).any(-1)
    return far | (schema.region.overshoot(schema.scores(z)) > -EDGE)


def _widest_directions(belief: Belief, z: Tensor) -> Tensor:
    """Return the directions (B, K, L) in which draws (B, S, L) fill most of the region's width."""
    schema, free = belief.network.schema, belief.product.movable
    assert schema.region is not None
    window = Latents(schema.latents).from_scores(schema.region.window.draw(2000, generator_for(0)))
    window = (window - window.mean(0))[:, free]
    root = torch.linalg.cholesky(window.T @ window / len(window))
    white = (z - z.mean(1, keepdim=True))[..., free] @ root.inverse().T
    axes = root @ torch.linalg.eigh(white.mT @ white).eigenvectors[..., -DIRECTIONS:]
    directions = z.new_zeros(len(z), max(1, axes.shape[-1]), len(free))
    directions[:, : axes.shape[-1], free] = axes.mT
    return directions
