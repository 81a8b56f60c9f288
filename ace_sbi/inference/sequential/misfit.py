"""`misfit`: whether the simulator comes near the observation for any parameters."""

from ..unfamiliar import plain_fault
from .survey import Survey

# Real data fit no model exactly, so it takes residuals several times the usual to count.
WORST_SCORE = 3.0


def misfit(found: Survey) -> str | None:
    """Say how the observation differs from the data that its posterior gives, if it does."""
    estimator, observation, record = found.estimator, found.observation, found.estimator.record
    try:
        fault = plain_fault(estimator.net.schema, observation, record.format, record.familiar)
    except ValueError as error:
        return str(error).split(". ")[0]
    if fault or record.correction is None:
        return fault

    own, usual = record.correction.scatter(observation, found.draws, record.held_out)
    if (best := own.min()) > WORST_SCORE and best > usual.max():
        return f"at best, its values lie {best:.1f} deviations of the noise from the simulated ones"
    if own.median() * WORST_SCORE < usual.quantile(0.05) and observation.x.isfinite().sum() > 4:
        return "its values scatter far less than the simulated ones"
    return None
