"""Regret, speed, priors and calibration of the optimiser, beside its peers."""

import warnings
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import stats

from ace_sbi import Optimizer, minimize
from ace_sbi.optimization import ACESampler
from ace_sbi.optimization.pretraining.functions import BatchGenerator, Functions
from ace_sbi.optimization.pretraining.searches import search as imitate_search
from ace_sbi.plots import plot_regret

from ..report import FIGURES, RESULTS, Report, run, timed
from .objectives import DESIGN, FOUR, HELD_OUT, OBJECTIVES, PRIOR_WIDTH
from .runs import MARKS, PEERS, SEEDS, peer_searches, peer_studies, search, study
from .tuning import CONSTRAINED, LARGE, MIXED, PROBLEMS

FLOOR = 1e-3
RIVALS = "BoTorch LogEI", "Optuna GP", "warped GP", "COBYQA"
TIMED = RIVALS[:2]


def ace(dimension: int, seed: int, acquisition: str = "ei", center=None) -> Optimizer:
    """Return the optimiser on the unit cube, with a Gaussian prior if there is a center."""
    prior = (
        None if center is None else {i: stats.norm(c, PRIOR_WIDTH) for i, c in enumerate(center)}
    )
    return Optimizer([(0, 1)] * dimension, acquisition, prior, seed=seed)


@cache
def searches(method: str, name: str, prior: str = "none") -> np.ndarray:
    """Return the best values (seeds, marks) of a peer, or of one of our acquisitions."""
    if method in PEERS:
        return peer_searches(method, name, prior)
    ours = partial(ace, acquisition=method.removeprefix("ACE-").lower())
    return np.array([search(ours, OBJECTIVES[name], seed, prior) for seed in SEEDS])


def least(name: str) -> float:
    """Return the known minimum, or the best value that any method found."""
    if (known := OBJECTIVES[name].least) is not None:
        return known
    return min(searches(method, name).min() for method in ("ACE-EI", *RIVALS, "random"))


def regret(method: str, name: str, prior: str = "none", steps: int = 50) -> float:
    """Return the median regret over the seeds."""
    values = searches(method, name, prior)[:, MARKS.index(steps)]
    return max(FLOOR, float(np.median(values)) - least(name))


def regrets(report: Report) -> None:
    """Compare the default acquisition with the peers on every function."""
    methods = "ACE-EI", *RIVALS, "random"
    figure, axes = plt.subplots(4, 4, figsize=(12, 9.5), layout="constrained")
    for name, ax in zip(OBJECTIVES, axes.flat, strict=False):
        for method in methods:
            report.add(f"{name}: {method}", regret(method, name))
        plot_regret({m: searches(m, name) for m in methods}, least(name), evaluations=MARKS, ax=ax)
        ax.set(title=name, xlabel="further steps")
        ax.get_legend().remove()
    for ax in axes.flat[len(OBJECTIVES) :]:
        ax.set_axis_off()
    axes.flat[len(OBJECTIVES)].legend(axes.flat[0].lines, methods, loc="center", frameon=False)
    figure.savefig(RESULTS / "regret.png", dpi=70)
    for group, names in ("design", DESIGN), ("held out", HELD_OUT), ("all", OBJECTIVES):
        for rival in RIVALS:
            ratios = [regret("ACE-EI", name) / regret(rival, name) for name in names]
            target = 0.5 if group == "all" and rival in TIMED else None
            report.add(f"{group}: ratio to {rival}", stats.gmean(ratios), at_most=target)
            report.add(f"{group}: median ratio to {rival}", np.median(ratios))


def studies(name: str, peers: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return each sampler's best values and seconds a step, (seeds, 2)."""
    with warnings.catch_warnings(action="ignore"):  # Some settings keep a model from converging.
        ours = np.array([study(ACESampler, PROBLEMS[name], seed) for seed in SEEDS])
    return {"ACE": ours} | {peer: peer_studies(peer, name) for peer in peers}


def study_regrets(report: Report, name: str, results: dict[str, np.ndarray]) -> dict[str, float]:
    """Record median regrets, from the known minimum or else the best that any sampler found."""
    lowest = PROBLEMS[name].least
    lowest = min(rows[:, 0].min() for rows in results.values()) if lowest is None else lowest
    medians = {key: max(FLOOR, np.median(rows[:, 0]) - lowest) for key, rows in results.items()}
    for method, median in medians.items():
        report.add(f"{name}: {method}", median)
    return medians


def add_ratios(report: Report, figure: str, ratios: dict[str, float]) -> None:
    """Record the geometric means of ratios: on all problems, and apart on the held-out ones."""
    for group, kept in ("design", [False]), ("held out", [True]), ("all", [False, True]):
        ratio = stats.gmean([r for name, r in ratios.items() if PROBLEMS[name].held_out in kept])
        report.add(f"{group}: {figure}", ratio, at_most=0.5 if group == "all" else None)


def mixed(report: Report) -> None:
    """Compare the sampler with Optuna's own on categories and conditions."""
    peers = "TPE", "GPSampler"
    medians = {name: study_regrets(report, name, studies(name, peers)) for name in MIXED}
    for peer in peers:
        ratios = {name: median["ACE"] / median[peer] for name, median in medians.items()}
        add_ratios(report, f"ratio to {peer}", ratios)


def constrained(report: Report) -> None:
    """Count the searches that end feasible, and measure how far above the optimum they end."""
    for name, problem in CONSTRAINED.items():
        for method, rows in studies(name, ("TPE",)).items():
            ours, excess = method == "ACE", rows[:, 0] / problem.least - 1
            report.add(
                f"{name}: feasible, {method}", np.isfinite(excess).sum(), 9 if ours else None
            )
            report.add(
                f"{name}: median excess, {method}", np.median(excess), None, 0.1 if ours else None
            )
            report.add(f"{name}: worst excess, {method}", excess.max())


def large(report: Report) -> None:
    """Compare the sampler with the best of three peers in 20 and 50 dimensions."""
    peers, ratios = ("TPE", "GPSampler", "CMA-ES"), {}
    for name in LARGE:
        medians = study_regrets(report, name, results := studies(name, peers))
        ratios[name] = medians["ACE"] / min(medians[peer] for peer in peers)
        report.add(f"{name}: ratio to the best peer", ratios[name], at_most=0.5)
        for method, rows in results.items():
            step, target = 1000 * np.median(rows[:, 1]), 50 if method == "ACE" else None
            report.add(f"{name}: milliseconds, {method}", step, at_most=target)
    add_ratios(report, "ratio to the best peer", ratios)


def traps(report: Report) -> None:
    """Measure the escape from a prior on a local minimum, and the precision on a plain bowl."""

    def styblinski_tang(x: np.ndarray) -> float:
        return (x**4 - 16 * x**2 + 5 * x).sum() / 2 + 2 * 39.166166

    def bowl(x: np.ndarray) -> float:
        return ((x - np.linspace(-0.5, 0.7, 5)) ** 2).sum()

    def found(f, bounds, budget: int, **options) -> np.ndarray:
        search = partial(minimize, f, bounds, budget, progress=False, **options)
        return np.array([search(seed=seed).fun for seed in SEEDS])

    for share in 0.01, 0.1:
        prior = dict.fromkeys((0, 1), stats.norm(2.7468, 10 * share))
        values = found(styblinski_tang, [(-5, 5)] * 2, 100, prior=prior)
        report.add(f"share trapped by a prior of {share:.0%}", np.mean(values > 1), at_most=1 / 8)
    report.add("bowl in 5 dimensions", np.median(found(bowl, [(-2, 2)] * 5, 60)), at_most=1e-10)


def acquisitions(report: Report) -> None:
    """Compare the paper's acquisitions with their Gaussian-process forms."""
    for name in FOUR:
        for method in "ACE-TS", "GP-TS", "ACE-MES", "GP-MES":
            report.add(f"{name}: {method}", regret(method, name))


def priors(report: Report) -> None:
    """Measure what a strong prior gains and a wrong one costs, beside πBO."""
    for prior, steps, limit in ("strong", 10, 0.5), ("wrong", 50, 2):
        for method, title, names in ("ACE-EI", "ACE", DESIGN | HELD_OUT), (RIVALS[0], "πBO", FOUR):
            ratios = {}
            for name in names:
                plain, guided = (regret(method, name, p, steps) for p in ("none", prior))
                report.add(f"{name}, {steps} steps: {title}, no prior", plain)
                report.add(f"{name}, {steps} steps: {title}, {prior} prior", guided)
                ratios[name] = guided / plain
            figure = f"{title}: ratio of a {prior} prior to none"
            report.add(f"{figure}, on four", stats.gmean([ratios[name] for name in FOUR]))
            if title == "ACE":
                report.add(f"{figure}, on all", stats.gmean(list(ratios.values())), at_most=limit)


def speed(report: Report) -> None:
    """Time the steps that each method takes at 58 to 62 points of its own search."""
    ratios = {rival: [] for rival in TIMED}
    methods = {"ACE": ace} | {rival: PEERS[rival][1] for rival in TIMED}
    for name in "Branin 2", "Rosenbrock 4", "Hartmann 6", "Levy 10":
        objective, times = OBJECTIVES[name], {method: [] for method in methods}
        for seed in range(3):
            box = [(0, 1)] * objective.dimension
            history = minimize(objective, box, 57, seed=seed, progress=False)
            for method, make in methods.items():
                optimizer = make(objective.dimension, seed)
                for x, y in zip(history.x_iters, history.func_vals, strict=True):
                    optimizer.tell(x, y)
                for step in range(6):  # The first step has no earlier fit to start from.
                    with warnings.catch_warnings(action="ignore"):
                        x, seconds = timed(optimizer.ask)
                    optimizer.tell(x, objective(x))
                    times[method] += [seconds] * (step > 0)
        medians = {method: np.median(seconds) for method, seconds in times.items()}
        for method, seconds in medians.items():
            report.add(f"{name}: milliseconds, {method}", 1000 * seconds)
        for rival in TIMED:
            ratios[rival].append(medians[rival] / medians["ACE"])
    for rival, target in zip(TIMED, (10, 3), strict=True):
        report.add(f"times faster than {rival}", stats.gmean(ratios[rival]), at_least=target)


def calibration(report: Report) -> None:
    """Count how often 90% intervals hold a coordinate of the optimum, on fresh functions."""
    for design, count in ("imitated", 1000), ("uniform", 500), ("own", 150):
        covered = []
        for seed in range(count):
            functions = Functions(BatchGenerator(1, torch.Generator().manual_seed(seed)))
            size, points = int(functions.active.sum()), 10 + seed % 51
            optimizer = Optimizer([(-1, 1)] * size, seed=seed)
            if design == "own":
                for _ in range(points):
                    x = torch.nn.functional.pad(torch.tensor(optimizer.ask()), (0, 10 - size))
                    optimizer.tell(x[:size], functions.evaluate(x.float()[None, None])[1])
            else:
                x = functions.random.signed(points, 10) * functions.active
                x, y = (
                    imitate_search(functions, points)
                    if design == "imitated"
                    else (x, functions.evaluate(x)[1])
                )
                optimizer.tell(x[0, :, :size], y[0])
            if len(np.unique(optimizer.y[np.isfinite(optimizer.y)])) > 1:
                low, high = np.quantile(optimizer.sample_optimum(500, seed=0)[0], [0.05, 0.95], 0)
                truth = functions.optimum[0, 0, :size].numpy()
                covered += list((low <= truth) & (truth <= high))
        report.add(f"coverage of 90% intervals, {design} points", np.mean(covered), 0.85, 0.95)


def figure(_: Report) -> None:
    """Draw the one-dimensional view for the manual."""
    optimizer, x = Optimizer([(0, 1)], seed=0), np.array([0.05, 0.2, 0.35, 0.5, 0.62, 0.9, 0.97])
    optimizer.tell(x, (6 * x - 2) ** 2 * np.sin(12 * x - 4))  # Forrester's function.
    optimizer.plot().savefig(FIGURES / "optimum.png", dpi=90)


if __name__ == "__main__":
    parts = (
        regrets,
        mixed,
        constrained,
        large,
        traps,
        acquisitions,
        priors,
        speed,
        calibration,
        figure,
    )
    run("optimization", {part.__name__: part for part in parts})
