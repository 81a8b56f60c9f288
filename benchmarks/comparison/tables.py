"""The stored figures as tables, and the targets that they are held to."""

import pandas as pd

from ..report import Report
from . import store
from .metrics import C2ST_OBSERVATIONS
from .tasks import FRESH

ORDER = ["exact", "ACE", "ACE+trials", "NSF", "NSF+embedding", "MAF", "NRE", "Simformer"]
NPE = ["NSF", "NSF+embedding", "MAF"]


def table(
    metric: str, cases: int, simulations: int = 10_000, over_seeds: str = "mean"
) -> pd.DataFrame:
    """Return one metric, with a row for each task and a column for each method."""
    rows = store.read()
    rows = rows[(rows.metric == metric) & (rows.cases == cases)]
    rows = rows[(rows.simulations == simulations) | (rows.method == "exact")]
    values = rows.pivot_table("value", "task", "method", over_seeds)
    return values[[method for method in ORDER if method in values]]


def gaps() -> pd.DataFrame:
    """Return how far below the exact log-probability each method lies, where that is known."""
    values = table("log-probability", FRESH).dropna(subset="exact")
    return values.rsub(values.pop("exact"), axis=0).dropna(axis=1, how="all")


def c2st(simulations: int = 10_000) -> pd.DataFrame:
    """Return the mean C2ST against the reference posteriors."""
    return table("C2ST", C2ST_OBSERVATIONS, simulations)


def targets(report: Report) -> None:
    """Hold ACE to its targets."""
    for task, gap in gaps().iterrows():
        report.add(f"{task}: gap over the best NPE's", gap.ACE / gap[NPE].min(), at_most=0.5)
    excess = c2st() - 0.5
    report.add(
        "mean C2ST above 0.5, over NSF's", excess.ACE.mean() / excess.NSF.mean(), at_most=0.5
    )
    report.add("largest C2ST less NSF's", (excess.ACE - excess.NSF).max(), at_most=0.01)
