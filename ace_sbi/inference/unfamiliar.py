"""Notice observations of a kind that the network was not trained on."""

from torch import Tensor

from .._warnings import warn
from ..variables import Points, Schema

FAR_LOCATION = 1.2  # The simulations' locations span -1 to 1.
MORE_POINTS = 1.5


def warn_if_unfamiliar(
    schema: Schema, x: Tensor, locations: Tensor | None, most_points: int, narrowed: bool
) -> None:
    """Warn about the plainest faults of x (B, T, C). This is quick; `check` is thorough."""
    layout, far = schema.layout, schema.is_far(x)
    if far.any():
        row, place, channel = far.nonzero()[0].tolist()
        entry = f"{place}, {channel}" if x.shape[2] > 1 else place
        _warn(
            f"x[{entry}] = {x[row, place, channel]:g}{f' in observation {row}' * (len(x) > 1)} "
            "lies far outside them. Check its units, and see `posterior.check(x)`"
        )
    elif narrowed and not isinstance(layout, Points) and x.isnan().any():
        _warn(
            "it has gaps, and the prior was truncated around one observation. Unless that had the "
            "same gaps, train again with `proposal=` and without `force_first_round_loss`"
        )
    elif isinstance(layout, Points) and locations is not None:
        seen = ~x.isnan().all(-1)
        if (layout.standardize(locations)[seen].abs() > FAR_LOCATION).any():
            _warn(f"it has locations outside theirs, {layout.bounds}. Simulate at such locations")
        elif not layout.independent and seen.sum(1).max() > MORE_POINTS * most_points:
            _warn(f"they had at most {most_points} points. Simulate as many as x has")


def _warn(reason: str) -> None:
    warn(f"x is unlike every simulation, so its posterior cannot be trusted: {reason}.")
