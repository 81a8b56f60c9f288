"""`infer`: from a simulator and one observation to its posterior."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from tqdm.auto import tqdm

from ..._arrays import as_array, as_count, refuse_infinite
from ..._warnings import warn
from ...priors import Prior
from ..estimator import ACEEstimator
from ..posterior import ACEPosterior
from .job import Job
from .journal import Journal
from .simulator import Simulator
from .trainer import RoundTrainer


def infer(
    simulator: Callable[..., Any],
    prior: Any,
    x: Any = None,
    num_simulations: int = 10_000,
    *,
    vectorized: bool = True,
    simulations: tuple[Any, Any] | None = None,
    locations: Any = None,
    workers: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    seed: int | None = None,
    allow_changed: bool = False,
    show_progress_bars: bool = True,
    **options: Any,
) -> ACEPosterior:
    """Run a simulator in rounds that close in on an observation, and return its posterior.

    It warns if the rounds do not settle, or if the simulator never comes near the observation.

    Args:
        simulator: Takes parameters (n, D) as a tensor, in float64 if the prior is SciPy's, and then
            `locations` if there are any. It returns n rows of data. A row of NaN, or an exception,
            is a failed run, which the posterior rules out. It gets `seed=` if it takes one.
        prior: As for `ACE`.
        x: One observation, with NaN for what is missing. Without it, all simulations come from the
            prior, and the posterior serves any observation.
        num_simulations: The most rows to run the simulator on.
        vectorized: If false, the simulator takes one row (D,), and returns one data set.
        simulations: Earlier `(theta, x)` from the prior. They do not count towards the budget.
        locations: The times or covariates of the T points of x: (T,) or (T, K).
        workers: The number of processes that simulate. By default `joblib.parallel_config` decides.
        checkpoint: A folder that keeps each finished shard. The same call goes on from it after a
            kill, and so does one with a larger budget.
        seed: Fixes the result. By default it is the checkpoint's, or `torch.manual_seed` governs.
        allow_changed: Keep the checkpoint's simulations although the simulator has changed since.
        show_progress_bars: Whether to show one bar over the whole job.
        options: Keywords of `ACE`, such as `exchangeable=True` for independent trials.

    Returns:
        The posterior, with x as its default observation. Its `report` shows the rounds.

    Example:
        >>> posterior = infer(simulator, prior, x_o, num_simulations=10_000, seed=0)
        >>> draws = posterior.sample((1000,))
        >>> print(posterior.report)
    """
    if prior is None:
        raise ValueError("`infer` draws its parameters from the prior, so it needs one.")
    if simulations is not None and (
        not isinstance(simulations, tuple | list) or len(simulations) != 2
    ):
        raise TypeError("simulations must be a pair (theta, x) of earlier runs from the prior.")
    budget = (
        0 if simulations and num_simulations == 0 else as_count(num_simulations, "num_simulations")
    )
    observed = None if x is None else as_array(x, "x", ragged=True, allow_complex=True)
    if observed is not None:
        refuse_infinite(observed, "x")
        if observed.isnan().all():
            raise ValueError("x holds no value. For a posterior that serves any x, leave it out.")
    own_names, parsed = getattr(simulator, "parameter_names", None), Prior.of(prior)
    if own_names and len(own_names) == parsed.dimension and not isinstance(prior, Mapping | Prior):
        options.setdefault("parameter_names", own_names)

    inputs = {"x": x, "locations": locations, "simulations": simulations and simulations[0]}
    journal = Journal(checkpoint, parsed, inputs, seed, budget)
    trainer = RoundTrainer(prior, seed=journal.seed, show_progress_bars=False, **options)
    calling = {"vectorized": vectorized, "workers": workers, "allow_changed": allow_changed}
    runs = Simulator(simulator, prior, trainer.prior, locations, **calling)
    with tqdm(desc="Inferring", total=budget, unit="run", disable=not show_progress_bars) as bar:
        estimator, report = Job(runs, trainer, journal, x, budget, bar).run(simulations)
    for problem in report.problems:
        warn(problem)
    posterior = ACEPosterior(ACEEstimator(estimator.net, replace(estimator.record, report=report)))
    return posterior if x is None else posterior.set_default_x(x, locations=locations)
