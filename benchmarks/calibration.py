"""Whether the posterior's intervals hold the truth as often as they claim."""

from functools import partial

from .comparison.tasks import PAPER, task_named
from .methods import ace
from .problems import BUDGET
from .report import Report, run


def coverage(name: str, report: Report) -> None:
    """Report how far the coverage of the worst parameter's central intervals is from its level."""
    task = task_named(name)
    posterior = ace(f"paper_{name}", task.prior, *task.training(BUDGET))
    diagnosis = posterior.diagnose(*task.simulate(4000, 2), num_samples=1000, seed=0)
    for level in (0.5, 0.9):
        error = (diagnosis.coverage(level) - level).abs().max()
        report.add(f"worst error of {level:.0%} coverage, in points", 100 * error, at_most=4)


if __name__ == "__main__":
    run("calibration", {name: partial(coverage, name) for name in PAPER})
