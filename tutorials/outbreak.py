"""Infer the parameters of the influenza outbreak in an English boarding school in 1978."""

from pathlib import Path

import arviz as az
import torch

from ace_sbi import ACEPosterior, infer
from ace_sbi.plots import plot_fit
from ace_sbi.simulators import ExtendedSIR, school_outbreak

FIGURE = Path("outbreak.png")


def main() -> ACEPosterior:
    """Print the posterior of the real counts, and draw its fit."""
    simulator, counts = ExtendedSIR(), school_outbreak().set_index("date")["in_bed"]
    posterior = infer(simulator, simulator.prior, counts, num_simulations=10_000, seed=0)
    print(posterior.report)

    data = posterior.to_inference_data(counts, 4000, simulator=simulator, seed=0)
    print(az.summary(data, round_to=4).to_string())
    print(posterior.check())

    draws = posterior.sample(4000, seed=0)
    expected = simulator.expected_counts(draws)
    misfit = ((torch.tensor(counts.to_numpy()) - expected) ** 2 / expected).sum(1).min()
    note = (
        "The real counts scatter more than this model's Poisson noise allows: at the best fit, "
        f"χ² is {misfit:.0f} on {len(counts) - draws.shape[1]} degrees of freedom. The intervals "
        "hold if the model does, so they are too narrow for the real outbreak."
    )
    figure = plot_fit(
        simulator.parameter_names,
        draws,
        counts.index,
        counts,
        simulator(draws, seed=0),
        xlabel="day",
        ylabel="boys in bed",
        note=note,
    )
    figure.savefig(FIGURE, dpi=130)
    print(note, f"The figure is in {FIGURE}.", sep="\n")
    return posterior


if __name__ == "__main__":
    main()
