"""Accuracy, calibration and speed of the posterior, beside sbi's NPE and the exact answer."""

from functools import partial
from typing import Any

import torch
from sbi.utils import BoxUniform
from torch import Tensor

from .methods import train_ace, train_peer
from .problems import BUDGET, SIMULATORS, pairs, public_data
from .report import Report, median_times, run

GAP_TO_EXACT = {"oup": 0.04, "sir": 0.17}
ON_PAPER_SETS = {"oup": 1.20, "sir": 7.25, "turin": 3.35}


def fresh(name: str, report: Report) -> None:
    """Train all methods on the same fresh simulations, and score them on others."""
    simulator = SIMULATORS[name]
    prior, (theta, x) = simulator.prior, pairs(simulator, BUDGET, seed=1)
    test_theta, test_x = pairs(simulator, 4000, seed=2)
    if name == "turin":  # On the unit cube, as in the paper.
        prior = BoxUniform(torch.zeros(4), torch.ones(4))
        theta, test_theta = (simulator.theta_to_paper(t).float() for t in (theta, test_theta))
    trained = {"ACE": train_ace(name, prior, theta, x)}
    trained |= {f.upper(): train_peer(prior, theta, x, density_estimator=f) for f in ("maf", "nsf")}
    posteriors = {method: posterior for method, (posterior, _) in trained.items()}

    cases = test_theta[:2000], test_x[:2000]
    scores = {method: mean_log_prob(posterior, *cases) for method, posterior in posteriors.items()}
    for method, score in scores.items():
        report.add(f"log-probability, {method}", score)
    if name in GAP_TO_EXACT:
        exact = [simulator.exact_posterior(x).log_prob(t) for t, x in zip(*cases, strict=True)]
        report.add("log-probability, exact", best := torch.cat(exact).mean())
        report.add("gap to exact, ACE", best - scores["ACE"], at_most=GAP_TO_EXACT[name])
    else:
        report.add("gain over NSF, ACE", scores["ACE"] - scores["NSF"], at_least=1.0)

    for method, (_, seconds) in trained.items():
        limit = 180 if name == "turin" else trained["NSF"][1]
        report.add(
            f"training seconds, {method}", seconds, at_most=limit if method == "ACE" else None
        )
    sampling_speed(posteriors, test_x, report)
    coverage(posteriors["ACE"], test_theta, test_x, report)


def on_paper_sets(name: str, report: Report) -> None:
    """Train and score on the paper's own simulations."""
    train, test = (public_data(f"paper/{name}_{part}.npz") for part in ("train", "eval"))
    if train and test:
        prior = BoxUniform(*train["theta_bounds"].T)
        posterior, _ = train_ace(f"paper_{name}", prior, train["theta"], train["x"])
        score = mean_log_prob(posterior, test["theta"], test["x"])
        report.add("log-probability, ACE", score, at_least=ON_PAPER_SETS[name])


def mean_log_prob(posterior: Any, theta: Tensor, x: Tensor) -> float:
    """Return the mean joint log-probability of true parameters. NPE's is corrected for leakage."""
    leakage = {"num_rejection_samples": 500}
    parts = zip(theta.split(100), x.split(100), strict=True)
    scores = [
        posterior.log_prob_batched(t[None], x, leakage_correction_params=leakage) for t, x in parts
    ]
    return float(torch.cat(scores, 1).mean())


def sampling_speed(posteriors: dict[str, Any], x: Tensor, report: Report) -> None:
    """Time 1,000 draws, on observations that are new at each call."""
    for call, inputs, target in (
        ("sample", x[:200], 5),
        ("sample_batched", x[:600].split(100), 10),
    ):
        calls = {
            method: partial(getattr(posterior, call), (1000,), show_progress_bars=False)
            for method, posterior in posteriors.items()
        }
        times = median_times(calls, inputs)
        for method, seconds in times.items():
            report.add(f"{call} milliseconds, {method}", 1000 * seconds)
        report.add(f"{call}, times faster than NSF", times["NSF"] / times["ACE"], at_least=target)


def coverage(posterior: Any, theta: Tensor, x: Tensor, report: Report) -> None:
    """Report how far the coverage of the worst parameter's central intervals is from its level."""
    diagnosis = posterior.diagnose(theta, x, num_samples=1000, seed=0)
    for level in (0.5, 0.9):
        error = (diagnosis.coverage(level) - level).abs().max()
        report.add(f"worst error of {level:.0%} coverage, in points", 100 * error, at_most=4)


if __name__ == "__main__":
    parts = {name: partial(fresh, name) for name in SIMULATORS}
    run("posterior", parts | {f"paper_{name}": partial(on_paper_sets, name) for name in SIMULATORS})
