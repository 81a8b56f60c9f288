"""Missing data, fixed parameters, completion, simulation and sets of trials."""

from functools import partial

import torch
from sbi.utils import BoxUniform
from sbi.utils.metrics import c2st

from ace_sbi.simulators import GaussianToy

from .comparison.metrics import squared_mmd
from .methods import ace
from .problems import BUDGET, SIMULATORS, pairs, public_data
from .report import Report, run, timed

GAP_TO_EXACT = {"oup": 0.08, "sir": 0.3}
COMPLETION_MMD = {"oup": 0.53, "sir": 0.025, "turin": 0.37}


def against_exact(name: str, report: Report) -> None:
    """Compare conditionals with the exact ones, and the network's data with the simulator's."""
    simulator, target = SIMULATORS[name], GAP_TO_EXACT[name]
    posterior = ace(name, simulator.prior, *pairs(simulator, BUDGET, seed=1))
    theta, x = pairs(simulator, 2000, seed=2)
    half = x.masked_fill(torch.rand(x.shape).argsort(1) < x.shape[1] // 2, torch.nan)
    exact = torch.cat(
        [simulator.exact_posterior(b).log_prob(a) for a, b in zip(theta, half, strict=True)]
    )
    gap = exact - posterior.log_prob_batched(theta, half)
    report.add("gap to exact, half of the data missing", gap.mean(), at_most=target)

    for column, parameter in enumerate(simulator.parameter_names):
        gaps = []
        for truth, row in zip(theta[:1000], x[:1000], strict=True):
            given = {column: float(truth[column])}
            exact = simulator.exact_posterior(row, given=given).log_prob(truth)
            gaps.append(exact - posterior.given(given).log_prob(truth, row))
        report.add(f"gap to exact, {parameter} fixed", torch.cat(gaps).mean(), at_most=target)

    others = pairs(simulator, 2000, seed=3)[0]
    emulated, varying = posterior.simulate(others), x.std(0) > 0
    report.add("C2ST of simulate, data", c2st(x[:, varying], emulated[:, varying]), at_most=0.6)
    joints = torch.cat([theta, x[:, varying]], 1), torch.cat([others, emulated[:, varying]], 1)
    report.add("C2ST of simulate, parameters and data", c2st(*joints), at_most=0.6)
    fixed = []
    for truth in theta[:5]:
        real, ours = (draw(truth.expand(1000, -1)) for draw in (simulator, posterior.simulate))
        fixed.append(c2st(real, ours, z_score=False))
    report.add("C2ST of simulate, at one theta, mean of 5", torch.stack(fixed).mean())
    _, seconds = timed(lambda: posterior.predict(1000, half[0]))
    report.add("seconds for 1,000 completions", seconds, at_most=2 if name == "oup" else None)


def completion(name: str, report: Report) -> None:
    """Complete the paper's half-hidden series."""
    train, test = (public_data(f"paper/{name}_{part}.npz") for part in ("train", "eval"))
    if not (train and test):
        return
    posterior = ace(
        f"paper_{name}", BoxUniform(*train["theta_bounds"].T), train["theta"], train["x"]
    )
    scores = []
    for truth, seen in zip(test["completion_x"], test["completion_observed"], strict=True):
        draws = posterior.predict(100, truth.where(seen, torch.nan))
        scores.append(squared_mmd(draws[:, ~seen], truth[~seen]))
    report.add("completion MMD²", torch.stack(scores).mean(), at_most=COMPLETION_MMD[name])


def trials(report: Report) -> None:
    """Infer the Gaussian toy from few and many trials, with one network."""
    simulator = GaussianToy(num_points=100)
    posterior = ace("trials", simulator.prior, *pairs(simulator, BUDGET, seed=1), exchangeable=True)
    theta, x = pairs(GaussianToy(num_points=500), 100, seed=2)
    for count in (1, 10, 100, 500):
        exact = [simulator.exact_posterior(row) for row in x[:, :count]]
        draws = torch.stack([posterior.sample(2000, row) for row in x[:, :count]])
        deviations = torch.stack([e.stddev for e in exact])
        errors = (draws.std(1) / deviations - 1).abs()
        limit = 0.2 if count <= 100 else None
        report.add(f"{count} trials: mean error of a spread", errors.mean(0).max(), at_most=limit)
        report.add(f"{count} trials: share of spreads within 20%", (errors < 0.2).double().mean())
        shifts = (draws.mean(1) - torch.stack([e.mean for e in exact])) / deviations
        report.add(f"{count} trials: mean error of a mean, in deviations", shifts.abs().mean())
    orders = x[:, :100], x[:, torch.randperm(100)]
    change = torch.sub(*(posterior.log_prob_batched(theta, order) for order in orders))
    report.add("largest change in log-probability from shuffling", change.abs().max(), at_most=1e-3)


if __name__ == "__main__":
    parts = {name: partial(against_exact, name) for name in GAP_TO_EXACT}
    parts |= {f"paper_{name}": partial(completion, name) for name in SIMULATORS}
    run("conditioning", parts | {"trials": trials})
