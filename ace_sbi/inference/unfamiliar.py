"""The quick warning about an observation that is unlike the simulations."""

from .._warnings import warn
from ..variables import Data, Schema

FAR_LOCATION = 1.2  # The simulations' locations span -1 to 1.
MORE_POINTS = 1.5


def warn_if_unfamiliar(schema: Schema, data: Data, most_points: int, narrowed: bool) -> None:
    """Warn about the plainest faults of observations. This is quick; `check` is thorough."""
    layout, x, far = schema.layout, data.x, schema.is_far(data.x)
    if far.any():
        row, *place = far.nonzero()[0].tolist()
        entry = ", ".join(map(str, place if x.shape[-1] > 1 else place[:-1]))
        _warn(
            f"x[{entry}] = {x[row, *place]:g}{f' in observation {row}' * (len(x) > 1)} "
            "lies far outside them. Check its units, and see `posterior.check(x)`"
        )
    elif narrowed and layout.ordered and x.isnan().any():
        _warn(
            "it has gaps, and the prior was truncated around one observation. Unless that had the "
            "same gaps, train again with `proposal=` and without `force_first_round_loss`"
        )
    elif (locations := layout.encode_locations(x, data.locations)) is not None:
        seen = ~x.isnan().all(-1)
        if (locations[seen].abs() > FAR_LOCATION).any():
            _warn("it has locations outside theirs. Simulate at such locations")
        elif not layout.independent and seen.sum(1).max() > MORE_POINTS * most_points:
            _warn(f"they had at most {most_points} points. Simulate as many as x has")


def _warn(reason: str) -> None:
    warn(f"x is unlike every simulation, so its posterior cannot be trusted: {reason}.")
