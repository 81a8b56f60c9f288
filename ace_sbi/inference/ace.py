"""The trainer that an sbi script meets in place of NPE."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Self

import torch
from sbi.utils.torchutils import process_device
from torch import Tensor

from .._arrays import as_array, column_names, float_type
from .._warnings import warn
from ..network import Network
from ..priors import Prior
from ..training import History, fit
from .data import MOST_HELD_OUT, Simulations, Sources, check_kind_names
from .estimator import ACEEstimator, Origin
from .options import TrainOptions, refuse
from .posterior import ACEPosterior
from .task import SimulationTask, declare, still_fits

FEW_SIMULATIONS = 100  # For each parameter.
OUTGROWN = 4  # With this many times the simulations, a fresh start fits their scale better.


class ACE:
    """Train the Amortized Conditioning Engine on simulations, and build its posterior.

    Args:
        prior: A torch or sbi distribution, a list of them, or a dict from name to a
            one-dimensional torch or frozen SciPy distribution. None takes the simulated
            parameters as the prior.
        parameter_names: By default the dict's keys, or the columns of a DataFrame of parameters.
        exchangeable: Whether axis 1 of x holds independent trials, padded with NaN.
        x_kind: "constant", "lattice", "continuous" or "auto": one for all of x, for each channel
            or for each column. By default each is read from the simulations.
        device: Where the network runs.
        show_progress_bars: Whether training shows its progress.
        seed: Fixes the training. Without it, `torch.manual_seed` governs.
    """

    def __init__(
        self,
        prior: Any = None,
        *,
        parameter_names: Sequence[str] | None = None,
        exchangeable: bool = False,
        x_kind: str | Sequence[str] | None = None,
        device: str | torch.device = "cpu",
        show_progress_bars: bool = True,
        seed: int | None = None,
        **others: Any,
    ) -> None:
        refuse("ACE", others)
        self._source = prior
        self._prior = None if prior is None else Prior.of(prior, parameter_names)
        named = parameter_names is not None or isinstance(prior, Mapping)
        names = self._prior.names if self._prior and named else parameter_names
        names = [names] if isinstance(names, str) else names
        self._names: Sequence[str] | None = None if names is None else tuple(names)
        self._exchangeable, self._kinds = exchangeable, check_kind_names(x_kind)
        self._device, self._progress, self._seed = process_device(device), show_progress_bars, seed
        self._simulations: Simulations | None = None
        self._estimator: ACEEstimator | None = None
        self._sources, self._double = Sources(), False
        self._trained_on, self._best_step = 0, 0
        self.summary: dict[str, list[Any]] = {key: [] for key in _SUMMARY}

    def append_simulations(
        self,
        theta: Any,
        x: Any,
        proposal: Any = None,
        exclude_invalid_x: bool | None = None,
        data_device: str | None = None,
        *,
        locations: Any = None,
    ) -> Self:
        """Add simulations to train on.

        Args:
            theta: Parameters (N, D).
            x: Data (N, T), or (N, T, C) for C channels. NaN is "not observed". A row that is all
                NaN, or holds inf, is a failed run.
            proposal: What theta was drawn from, if not the prior.
            exclude_invalid_x: False makes failed runs an error.
            data_device: Accepted for sbi's sake. Simulations move to `device` for training.
            locations: The times or covariates of the T points: (N, T), or (N, T, K).
        """
        earlier, (names, values) = self._simulations, self._read_parameters(theta)
        new = Simulations.read(values, x, locations, self._exchangeable, earlier)
        if self._source is None:
            if proposal is not None:
                raise ValueError("A proposal is corrected towards the prior, so pass `ACE(prior)`.")
            everything = values if earlier is None else torch.cat([earlier.theta, values])
            prior, sources = Prior.of(None, names, everything), self._sources
        else:
            prior, trained = Prior.of(self._prior, names), self._estimator is not None
            proposal = None if proposal is self._source else proposal
            new, sources = self._sources.add(new, proposal, prior, may_wait=trained)
        new.report_failures(allowed=exclude_invalid_x is not False)

        self._simulations = new if earlier is None else earlier + new
        self._prior, self._names, self._sources = prior, names, sources
        self._double |= float_type(theta) == torch.float64
        return self

    def train(
        self,
        *,
        training_batch_size: int | None = None,
        learning_rate: float | None = None,
        validation_fraction: float | None = None,
        stop_after_epochs: int | None = None,
        max_num_epochs: int | None = None,
        clip_max_norm: float | None = 1.0,
        resume_training: bool = False,
        force_first_round_loss: bool = False,
        discard_prior_samples: bool = False,
        retrain_from_scratch: bool = False,
        show_train_summary: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        **others: Any,
    ) -> ACEEstimator:
        """Train until the validation loss stops gaining, going on from any earlier weights.

        Args:
            training_batch_size: Simulations in a step.
            learning_rate: The peak rate.
            validation_fraction: The share held out; by default a tenth, and at most 2,000.
            stop_after_epochs: Stop after this many epochs with no gain, instead of ACE's rule.
            max_num_epochs: Stop after this many epochs at the latest.
            clip_max_norm: The largest norm of a gradient, or None.
            resume_training: Count epochs on from the last call.
            force_first_round_loss: Do not correct for proposals, as suits truncated priors.
            discard_prior_samples: In later rounds, use only a tenth of the prior's simulations.
            retrain_from_scratch: Start from new weights.
            show_train_summary: Print the length of training and its best validation loss.
            checkpoint: A file from which the same call goes on after an interruption.
        """
        refuse("train", others)
        options = TrainOptions(
            training_batch_size, learning_rate, stop_after_epochs, max_num_epochs, clip_max_norm
        )
        if self._simulations is None or self._prior is None:
            raise ValueError("There is nothing to train on. Call `append_simulations(theta, x)`.")
        if resume_training and self._estimator is None:
            raise ValueError("There is no training to resume. Call `train()` without it first.")
        simulations = self._sources.select(
            self._simulations, force_first_round_loss, discard_prior_samples
        )
        _check_count(int((~simulations.failed).sum()), self._prior.dimension)
        training, validation = simulations.split(validation_fraction)
        start = None if retrain_from_scratch else self._earlier_network(simulations)
        schema = start.schema if start else declare(self._prior, simulations[training], self._kinds)
        task = SimulationTask(
            schema, self._prior, simulations, training, validation, self._best_step
        )
        done = self.summary["epochs_trained"][-1] if resume_training else 0
        settings, epoch = options.apply(task.settings, len(training), done)
        network, history = fit(
            task,
            settings,
            start=start,
            checkpoint=checkpoint,
            device=self._device,
            seed=self._seed,
            progress=self._progress,
        )

        held_out = simulations[validation[:MOST_HELD_OUT]]
        had_rounds = bool(self._simulations.proposed.any())
        origin = Origin(
            prior=self._prior,
            format=simulations.format,
            double=self._double,
            most_points=int(simulations.data.present.sum(1).max()),
            had_rounds=had_rounds,
            theta=held_out.theta,
            data=held_out.data,
            count=len(training) + len(validation),
            narrowed=had_rounds and not simulations.proposed.any(),
        )
        self._estimator, self._best_step = ACEEstimator(network, origin), history.best_step
        self._trained_on = self._trained_on if start else len(simulations)
        self._summarize(history, done + -(-history.step // epoch), show_train_summary)
        return self._estimator

    def build_posterior(
        self, density_estimator: ACEEstimator | None = None, prior: Any = None, **others: Any
    ) -> ACEPosterior:
        """Return the posterior of the last training, or of an estimator that `train` returned.

        Args:
            density_estimator: What an earlier call to `train` returned.
            prior: Another prior, as in `with_prior`.
        """
        refuse("build_posterior", others)
        estimator = self._estimator if density_estimator is None else density_estimator
        if estimator is None:
            raise ValueError(
                "There is no posterior before training. Call "
                "`append_simulations(theta, x).train()` first."
            )
        if not isinstance(estimator, ACEEstimator):
            raise TypeError("density_estimator must be what `ACE.train` returned, or None.")
        posterior = ACEPosterior(estimator)
        return posterior if prior is None or prior is self._source else posterior.with_prior(prior)

    def _read_parameters(self, theta: Any) -> tuple[Sequence[str] | None, Tensor]:
        names = self._names or column_names(theta)
        values = as_array(theta, "theta", names).clone()
        values = values[:, None] if values.ndim == 1 else values
        dimension = self._prior.dimension if self._prior else len(names or ()) or None
        if values.ndim != 2 or dimension not in (None, values.shape[1]):
            raise ValueError(
                f"theta has shape {tuple(values.shape)}, but (N, {dimension or 'D'}) was expected: "
                "a row for each simulation, and a column for each parameter of the prior."
            )
        return names, values

    def _earlier_network(self, simulations: Simulations) -> Network | None:
        """Return the network to go on from, unless the new simulations do not fit its variables."""
        if self._estimator is None:
            return None
        network, trained = self._estimator.net, self._estimator.origin.prior
        same_prior = trained is self._prior or self._source is not None
        same_names = self._names is None or trained.names == tuple(self._names)
        outgrown = (~simulations.proposed).sum() > OUTGROWN * self._trained_on
        usable = same_prior and same_names and not outgrown
        return network if usable and still_fits(network.schema, simulations) else None

    def _summarize(self, history: History, epochs: int, show: bool) -> None:
        best = min(history.validation_loss)
        self.summary["epochs_trained"].append(epochs)
        self.summary["best_validation_loss"].append(best)
        for key in ("steps", "training_loss", "validation_loss"):
            self.summary[key] += getattr(history, key)
        if show:
            print(f"Trained for {epochs} epochs. Best validation loss: {best:.4f}.")


_SUMMARY = "epochs_trained", "best_validation_loss", "steps", "training_loss", "validation_loss"


def _check_count(count: int, dimension: int) -> None:
    if count < 2:
        raise ValueError(f"Only {count} simulations are usable. Check the simulator, and run more.")
    if count < FEW_SIMULATIONS * dimension:
        warn(
            f"{count} usable simulations are too few for {dimension} parameters, so the posterior "
            f"will be rough. Run at least {FEW_SIMULATIONS * dimension}, and thousands if you can."
        )
