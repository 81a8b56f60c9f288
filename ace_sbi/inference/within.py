"""After rounds, the checks that a question stays within the region that was simulated."""

from torch import Tensor

from .._random import generator_for
from .._warnings import warn
from ..engine import Belief
from ..variables import Schema

DRAWS = 200
FARTHEST_Z = 4.0  # Among many parameters, the region reaches further than the simulations do.
EDGE, MOST_OUTSIDE = 1.5, 0.04  # The depth of the edge in nats, and the share allowed there.
FAR_OUTSIDE = 5.0  # In nats. The region's edge is soft, so a posterior's own draws may cross it.
REMEDY = (
    "Rounds simulate only near the posterior of one observation. Run them for this case, or use a "
    "posterior that was trained on simulations from the prior alone."
)


def share_outside(belief: Belief) -> Tensor:
    """Return the share (B,) of each posterior that lies at the edge of the region, or beyond."""
    schema = belief.network.schema
    assert schema.region is not None
    z = schema.encode_latents(belief.draw(DRAWS, generator_for(0), distinct=False).values)
    continuous = z[..., [not latent.num_classes for latent in schema.latents]]
    far = (continuous.abs() > FARTHEST_Z).any(-1)
    return (far | (schema.region.overshoot(schema.scores(z)) > -EDGE)).double().mean(0)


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
