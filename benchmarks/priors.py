"""Priors at run time, against the paper, exact posteriors, NPE and PriorGuide."""

from functools import partial

import torch
from sbi.inference import NPSE
from sbi.utils import BoxUniform
from sbi.utils.metrics import c2st
from scipy import stats
from torch.distributions import Independent, Normal

from ace_sbi import Histogram
from ace_sbi.simulators import GaussianToy

from .methods import ace, train_peer
from .problems import BUDGET, SIMULATORS, box, pairs, public_data
from .report import Report, median_times, run, timed

TARGETS = {"oup": (1.33, 1.63), "sir": (7.33, 7.42), "turin": (4.05, 5.35)}


def on_paper_sets(name: str, report: Report) -> None:
    """Score the paper's cases under its weak and strong priors."""
    train, test = (public_data(f"paper/{name}_{part}.npz") for part in ("train", "eval"))
    if not (train and test):
        return
    bounds = train["theta_bounds"]
    posterior = ace(f"paper_{name}", BoxUniform(*bounds.T), train["theta"], train["x"])
    edges = [torch.linspace(low, high, 101, dtype=torch.float64) for low, high in bounds.tolist()]
    for strength, target in zip(("weak", "strong"), TARGETS[name], strict=True):
        priors = [
            dict(enumerate(map(Histogram, edges, case))) for case in test[f"prior_{strength}"]
        ]
        for label, corrected in (("tokens alone", False), ("corrected", True)):
            scores = [
                posterior.with_prior(prior, corrected=corrected).log_prob(theta, x)
                for prior, theta, x in zip(priors, test["theta"], test["x"], strict=True)
            ]
            figure = f"log-probability, {strength} prior, {label}"
            report.add(figure, torch.cat(scores).mean(), at_least=target if corrected else None)


def toy(report: Report) -> None:
    """Compare the Gaussian toy with its exact posterior, under random priors of many shapes."""
    simulator = GaussianToy(num_points=20)
    posterior = ace("toy", simulator.prior, *pairs(simulator, BUDGET, seed=1), exchangeable=True)
    torch.manual_seed(2)
    divergences: dict[bool, list[torch.Tensor]] = {False: [], True: []}
    for case in range(100):
        priors = {0: random_prior(-1.0, 1.0, case % 3), 1: random_prior(0.1, 1.0, case // 3 % 3)}
        theta = torch.stack([prior.sample() for prior in priors.values()])
        x = simulator(theta)[0, : 1 + case % 20]
        exact = simulator.exact_posterior(x, {i: prior.log_prob for i, prior in priors.items()})
        draws = exact.sample(4000)
        for corrected, found in divergences.items():
            ours = posterior.with_prior(priors, corrected=corrected).log_prob(draws, x)
            found.append((exact.log_prob(draws) - ours).mean())
    report.add("mean KL from exact, tokens alone", torch.stack(divergences[False]).mean())
    report.add("mean KL from exact, corrected", torch.stack(divergences[True]).mean(), at_most=0.03)


def random_prior(low: float, high: float, shape: int) -> Histogram:
    """Return a bell-shaped (0), skewed (1) or two-peaked (2) prior."""
    edges = torch.linspace(0, 1, 101, dtype=torch.float64).numpy()
    centers, widths = torch.rand(2, 1).numpy(), 0.04 + 0.2 * torch.rand(2, 1).numpy()
    if shape == 1:
        below = stats.beta(*(1 + 7 * torch.rand(2) ** 2).tolist()).cdf(edges)
    else:
        below = stats.norm(centers, widths / (1 + shape / 2)).cdf(edges)[: 1 + shape // 2].sum(0)
    return Histogram(low + (high - low) * edges, below[1:] - below[:-1] + 1e-12)


def narrow(report: Report) -> None:
    """Put priors with 3% of the range as their deviation on all ten parameters of a Gaussian."""
    noise, width, theta = 0.1**0.5, 0.06, box(10).sample((BUDGET,))
    posterior = ace("gaussian", box(10), theta, theta + noise * torch.randn_like(theta))
    torch.manual_seed(2)
    errors, distinct = [], []
    for truth in box(10).sample((20,)):
        center = (truth + width * torch.randn(10)).clamp(-0.85, 0.85)
        x = center + (noise**2 + width**2) ** 0.5 * torch.randn(10)
        draws = posterior.with_prior(Normal(center, width)).sample(1000, x)
        deviation = (noise**-2 + width**-2) ** -0.5
        mean = (deviation**2 * (x / noise**2 + center / width**2)).numpy()
        exact = stats.truncnorm((-1 - mean) / deviation, (1 - mean) / deviation, mean, deviation)
        errors.append(abs((draws.mean(0).numpy() - exact.mean()) / exact.std()).max())
        distinct.append(len(draws.unique(dim=0)) / len(draws))
    report.add("worst error of 200 means, in exact deviations", max(errors), at_most=0.2)
    report.add("smallest share of distinct draws in 20 cases", min(distinct), at_least=0.9)


def oup_cases(count: int) -> list[tuple[torch.Tensor, Normal]]:
    """Return observations, each with a strong prior near its truth."""
    theta, x = pairs(SIMULATORS["oup"], count, seed=2)
    widths = torch.tensor([0.2, 0.4])
    centers = (theta + widths * torch.randn_like(theta)).clamp(
        torch.tensor([0.0, -2.0]), torch.tensor(2.0)
    )
    return [(row, Normal(center, widths)) for row, center in zip(x, centers, strict=True)]


def speed(report: Report) -> None:
    """Time 1,000 draws under a prior that is new at each call, beside NSF's ordinary draws."""
    simulator = SIMULATORS["oup"]
    data = simulator.prior, *pairs(simulator, BUDGET, seed=1)
    posterior, (nsf, _) = ace("oup", *data), train_peer(*data, density_estimator="nsf")
    cases = [(x, prior, posterior.with_prior(prior)) for x, prior in oup_cases(100)]
    calls = {
        "NSF": lambda case: nsf.sample((1000,), x=case[0], show_progress_bars=False),
        "draws": lambda case: case[2].sample(1000, x=case[0]),
        "all": lambda case: posterior.with_prior(case[1]).sample(1000, x=case[0]),
    }
    times = {name: 1000 * seconds for name, seconds in median_times(calls, cases).items()}
    report.add("milliseconds, NSF under its training prior", times["NSF"])
    report.add("milliseconds, ACE under a new prior", times["draws"], at_most=times["NSF"])
    report.add("milliseconds, ACE with the call to with_prior", times["all"])


def prior_guide(report: Report) -> None:
    """Compare with sbi's PriorGuide, which steers a diffusion model to a new prior."""
    simulator = SIMULATORS["oup"]
    data = simulator.prior, *pairs(simulator, BUDGET, seed=1)
    posterior, (diffusion, seconds) = ace("oup", *data), train_peer(*data, method=NPSE)
    report.add("training seconds, PriorGuide's diffusion model", seconds)
    methods = {
        "ACE": lambda x, prior: posterior.with_prior(prior).sample(1000, x),
        "PriorGuide": lambda x, prior: diffusion.sample(
            (1000,),
            x=x,
            guidance_method="prior_guide",
            guidance_params={"train_prior": simulator.prior, "test_prior": Independent(prior, 1)},
            show_progress_bars=False,
        ),
    }
    results: dict[str, list[tuple[float, float]]] = {method: [] for method in methods}
    for x, prior in oup_cases(5):
        marginals = {i: Normal(prior.loc[i], prior.scale[i]).log_prob for i in range(2)}
        exact = simulator.exact_posterior(x, marginals).sample(1000).float()
        for method, draw in methods.items():
            draws, seconds = timed(partial(draw, x, prior))
            results[method].append((float(c2st(exact, draws)), seconds))
    for method, rows in results.items():
        accuracy, seconds = torch.tensor(rows).mean(0).tolist()
        report.add(f"C2ST against exact, mean of 5, {method}", accuracy)
        report.add(f"seconds for a new prior and 1,000 draws, {method}", seconds)


if __name__ == "__main__":
    import warnings

    warnings.filterwarnings("ignore", ".*lies outside the training prior")
    parts = {f"paper_{name}": partial(on_paper_sets, name) for name in SIMULATORS}
    run("priors", parts | {part.__name__: part for part in (toy, narrow, speed, prior_guide)})
