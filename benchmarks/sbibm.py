"""The nine tasks of the SBI benchmark, beside the best published amortised figures and NSF.

A part is one method on one task and budget, such as `ACE/slcp/1000`. `totals` sums the stored ones.
"""

import os
from functools import cache, partial
from pathlib import Path

import pandas as pd
import torch
from sbi.utils.metrics import c2st

from .comparison.tasks import SBIBM, SET_ASIDE, task_named
from .methods import train_ace, train_peer
from .report import RESULTS, Report, run

BUDGETS, OBSERVATIONS, DRAWS = (1000, 10_000), 5, 5000


@cache
def best_published(among: str = "amortised") -> pd.DataFrame:
    """Return the best C2ST and its classifier, among "amortised" methods or "any"."""
    table = pd.read_csv(Path(os.environ["ACE_SBI_DATA"], "sbibm", "best_published_c2st.csv"))
    return table[table.among == among].set_index(["task", "simulations"])


def score(method: str, name: str, budget: int, report: Report) -> None:
    """Train with default settings, and score with the classifier of the published figure."""
    task = task_named(f"sbibm/{name}")
    simulations = task.prior, *task.training(budget)
    if method == "ACE":
        posterior, seconds = train_ace(f"{name}_{budget}", *simulations)
    else:
        posterior, seconds = train_peer(*simulations, density_estimator="nsf")
    classifier, scores = best_published().classifier[name, budget], []
    for i in range(OBSERVATIONS):
        x, reference = (task.published[key][i] for key in ("observation", "reference_samples"))
        draws = posterior.sample((DRAWS,), x=x[None], show_progress_bars=False)
        scores.append(c2st(reference[:DRAWS], draws, classifier=classifier))
    report.add("C2ST", torch.stack(scores).mean())
    report.add("training seconds", seconds)


def totals(report: Report) -> None:
    """Compare the sums of C2ST above 0.5, and each task with NSF."""
    stored = pd.read_csv(RESULTS / "sbibm.csv").query("figure == 'C2ST'").set_index("part").value
    for budget in BUDGETS:
        table = pd.DataFrame(
            {m: {n: stored.get(f"{m}/{n}/{budget}") for n in SBIBM} for m in ("ACE", "NSF")}
        ).astype(float)
        table["published"] = best_published().c2st.xs(budget, level="simulations")
        print(table.round(3))
        excess, aside = table - 0.5, ("sbibm/" + table.index).isin(SET_ASIDE)
        for what, rows in (
            ("all", excess),
            ("tuned on", excess[~aside]),
            ("set aside", excess[aside]),
        ):
            most = 0.75 * rows.published.sum() if what == "all" else None
            report.add(f"{budget}, {what}: ACE", rows.ACE.sum(skipna=False), at_most=most)
            report.add(f"{budget}, {what}: NSF", rows.NSF.sum(skipna=False))
            report.add(f"{budget}, {what}: published", rows.published.sum())
        report.add(
            f"{budget}, most above NSF", (table.ACE - table.NSF).max(skipna=False), at_most=0
        )


if __name__ == "__main__":
    cases = [(m, name, budget) for m in ("ACE", "NSF") for budget in BUDGETS for name in SBIBM]
    parts = {"/".join(map(str, case)): partial(score, *case) for case in cases}
    run("sbibm", parts | {"totals": totals})
