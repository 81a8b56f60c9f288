"""The demo's posterior, against MCMC on the model's exact Poisson likelihood."""

import arviz as az
import torch
from torch import Tensor

from ace_sbi.simulators import ExtendedSIR, school_outbreak
from tutorials import outbreak

from .report import Report, run, timed

CHAINS, STEPS = 200, 3000


def mcmc(simulator: ExtendedSIR, x: Tensor) -> Tensor:
    """Return draws (steps, chains, D) by differential-evolution Metropolis, from the prior."""
    prior = simulator.prior

    def log_posterior(theta: Tensor) -> Tensor:
        inside = theta.clamp(prior.low, prior.high)
        return simulator.log_likelihood(x, inside).where((inside == theta).all(1), -torch.inf)

    starts = prior.sample((200_000,)).double()
    scores, rows = log_posterior(starts).topk(CHAINS)
    theta, history = starts[rows], []
    for _ in range(STEPS):
        trial = theta + 0.6 * torch.sub(*theta[torch.randint(CHAINS, (2, CHAINS))])
        trial_scores = log_posterior(trial)
        accept = torch.rand(CHAINS).log() < trial_scores - scores
        theta, scores = trial.where(accept[:, None], theta), trial_scores.where(accept, scores)
        history.append(theta)
    return torch.stack(history[STEPS // 2 :])


def measure(report: Report) -> None:
    """Run the demo, and compare its posterior with the exact one."""
    simulator = ExtendedSIR()
    posterior, seconds = timed(outbreak.main)
    report.add("seconds for the demo", seconds, at_most=90)
    chains = mcmc(simulator, torch.tensor(school_outbreak()["in_bed"].to_numpy()))
    for name, ours, exact in zip(
        simulator.parameter_names, posterior.sample(20_000).T, chains.permute(2, 1, 0), strict=True
    ):
        report.add(f"{name}: r_hat of MCMC", az.rhat(exact.numpy()))
        shift = (ours.mean() - exact.mean()).abs() / exact.std()
        report.add(f"{name}: error of the mean, in MCMC's deviations", shift, at_most=0.3)
        report.add(
            f"{name}: spread over MCMC's", ours.std() / exact.std(), at_least=0.8, at_most=1.25
        )


if __name__ == "__main__":
    run("outbreak", {"school": measure})
