"""`ACE`: the trainer that an sbi script uses in place of `NPE`."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor, nn

from .. import _files
from .._arrays import as_array, as_count, column_names, float_type
from .._devices import Device, as_device
from .._random import seed_or_draw, seeded
from .._tables import as_table
from .._warnings import warn
from ..engine.storage import with_prefix
from ..network import Architecture, Network
from ..network.embeddings import ModuleEmbedding
from ..priors import Prior
from ..variables import Data, Region
from . import storage
from .data import (
    MOST_HELD_OUT,
    DataFormat,
    Rounds,
    Simulations,
    check_kind_names,
    pair_with_parameters,
    read_simulations,
)
from .diagnostics import nearest_parameters
from .estimator import ACEEstimator
from .fitting import (
    CURVES,
    FOCUSED,
    Effort,
    FieldTask,
    SimulationTask,
    TrainOptions,
    declare,
    empty_summary,
    extend_summary,
    refuse,
    still_fits,
    train_both,
)
from .posterior import ACEPosterior
from .record import Record
from .unfamiliar import Familiar

FEW_SIMULATIONS = 100  # For each parameter.
OUTGROWN = 4  # With this many times the simulations, a fresh start fits their scale better.
MODULE_RATE = 2e-3  # Users' networks were designed for Adam at about this rate, or a lower one.
PLAIN_STATE = "_names", "_exchangeable", "_spatial_dims", "_kinds", "_progress", "_seed", "_double"
PROGRESS = "_trained_on", "summary"


class ACE:
    """Trains the Amortized Conditioning Engine on simulations, and builds its posterior.

    Args:
        prior: A torch or sbi distribution, a list of them, or a dict from name to a torch or
            frozen SciPy distribution. None takes the simulated parameters as the prior.
        parameter_names: By default the dict's keys, or the columns of a DataFrame of parameters.
        exchangeable: Whether axis 1 of x holds independent trials, padded with NaN.
        spatial_dims: 2 if x is a field (N, H, W) or (N, H, W, C), and 3 for a volume.
        embedding_net: As in sbi, a torch module from a batch of standardised x to features (N, F).
            A copy of it is trained with the rest. It cannot read hidden entries.
        architecture: The size of the network, and its embedding; by default what suits the data.
        x_kind: "constant", "lattice", "continuous" or "auto": one for all of x, for each channel
            or for each column. By default each is read from the simulations.
        device: Where the network runs.
        show_progress_bars: Whether training shows its progress.
        seed: Fixes the training. Without it, `torch.manual_seed` governs.
        others: Other keywords of sbi's raise an error that says why they do not apply.

    Attributes:
        summary: For each call to `train`, its `epochs_trained`, `best_validation_loss`, whether
            it `converged`, and the `likelihood_strength` from 0 to 1. For each validation of the
            transformer, the `steps` so far in that call, `training_loss`, `validation_loss`, and
            the seconds since the one before, `epoch_durations_sec`.

    Example:
        >>> theta = prior.sample((10_000,))
        >>> inference = ACE(prior).append_simulations(theta, simulator(theta))
        >>> inference.train()
        >>> draws = inference.build_posterior().sample((1000,), x=x_o)
    """

    KIND = "trainer"

    def __init__(
        self,
        prior: Any = None,
        *,
        parameter_names: Sequence[str] | None = None,
        exchangeable: bool = False,
        spatial_dims: int | None = None,
        embedding_net: nn.Module | None = None,
        architecture: Architecture | None = None,
        x_kind: str | Sequence[str] | None = None,
        device: Device = "cpu",
        show_progress_bars: bool = True,
        seed: int | None = None,
        **others: Any,
    ) -> None:
        refuse("ACE", others)
        _check_network(embedding_net, architecture)
        self._source = prior
        self._prior = None if prior is None else Prior.of(prior, parameter_names)
        named = parameter_names is not None or isinstance(prior, Mapping)
        names = self._prior.names if self._prior and named else parameter_names
        names = [names] if isinstance(names, str) else names
        self._names: Sequence[str] | None = None if names is None else tuple(names)
        self._exchangeable, self._kinds = bool(exchangeable), check_kind_names(x_kind)
        self._spatial_dims = (
            None if spatial_dims is None else as_count(spatial_dims, "spatial_dims", 3)
        )
        self._module, self._architecture = copy.deepcopy(embedding_net), architecture
        self._device, self._progress = as_device(device), bool(show_progress_bars)
        self._seed = None if seed is None else seed_or_draw(seed)
        self._simulations: Simulations | None = None
        self._format: DataFormat | None = None
        self._estimator: ACEEstimator | None = None
        self._rounds, self._double = Rounds(), False
        self._trained_on, self.summary = 0, empty_summary()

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
            x: Data (N, T), or (N, T, C) for C channels, or fields. NaN is "not observed". A row
                that is all NaN, or holds inf, is a failed run.
            proposal: What theta was drawn from, if not the prior.
            exclude_invalid_x: False makes failed runs an error.
            data_device: Accepted for sbi's sake. Simulations move to `device` for training.
            locations: The times or covariates of the T points: (N, T), or (N, T, K).

        Returns:
            The trainer, so that `.train()` can follow.

        Example:
            >>> inference.append_simulations(theta, simulator(theta)).train()
        """
        earlier, (names, values) = self._simulations, self._read_parameters(theta)
        new, form = read_simulations(
            values,
            *pair_with_parameters(theta, x, locations),
            None if earlier is None or self._format is None else (self._format, len(earlier)),
            exchangeable=self._exchangeable,
            spatial_dims=self._spatial_dims,
            any_shape=self._module is not None,
        )
        if self._source is None:
            if proposal is not None:
                raise ValueError("A proposal is corrected towards the prior, so pass `ACE(prior)`.")
            everything = values if earlier is None else torch.cat([earlier.theta, values])
            prior, rounds = Prior.of(None, names, everything), self._rounds
        else:
            prior, trained = Prior.of(self._prior, names), self._estimator is not None
            proposal = None if proposal is self._source else proposal
            new, rounds = self._rounds.add(new, proposal, prior, may_wait=trained)
        self._report_failures(new, exclude_invalid_x is not False)

        self._simulations = new if earlier is None else earlier + new
        self._prior, self._names, self._rounds, self._format = prior, names, rounds, form
        self._double |= float_type(as_table(theta, "theta", names)) == torch.float64
        return self

    def get_simulations(self, starting_round: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        """Return copies of the appended simulations, failed runs included, as sbi does.

        Args:
            starting_round: The first round to return. Simulations from the prior are round 0, and
                each call with a proposal adds one.

        Returns:
            theta (N, D), x (N, ...), and a mask (N, 1) that is true for those from the prior.
        """
        simulations, form = self._appended()
        chosen = simulations[simulations.round >= starting_round]
        theta = chosen.theta if self._double else chosen.theta.float()
        exact = torch.equal(chosen.x.float().double().nan_to_num(), chosen.x.nan_to_num())
        x = form.as_simulated(chosen.x.float() if exact and not form.double else chosen.x)
        return theta, x, ~chosen.proposed[:, None]

    def get_locations(self, starting_round: int = 0) -> Tensor | None:
        """Return the locations (N, T, K) of `get_simulations(starting_round)`, if there are any."""
        simulations, _ = self._appended()
        return simulations[simulations.round >= starting_round].locations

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
        """Train the network, going on from any earlier weights, and then learn the likelihood.

        Each ends when its validation loss stops gaining.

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
            others: Other keywords of sbi's raise an error that says why they do not apply.

        Returns:
            An sbi density estimator, which `build_posterior` takes.

        Example:
            >>> estimator = inference.train(checkpoint="run.safetensors")
        """
        refuse("train", others)
        options = TrainOptions(
            training_batch_size, learning_rate, stop_after_epochs, max_num_epochs, clip_max_norm
        )
        appended, form = self._appended()
        assert self._prior is not None
        if resume_training and self._estimator is None:
            raise ValueError("There is no training to resume. Call `train()` without it first.")
        simulations = self._rounds.select(appended, force_first_round_loss, discard_prior_samples)
        self._check_count(int((~simulations.failed).sum()))
        simulations, region = self._rounds.focus(simulations, self._prior, form.exchangeable)
        training, validation = simulations.split(validation_fraction)
        start = None if retrain_from_scratch else self._earlier_network(simulations, region)
        task = self._task(simulations, training, validation, start, region)
        done = self.summary["epochs_trained"][-1] if resume_training else 0
        settings, epoch = options.apply(task.settings, len(training), done)
        effort = self._effort(region) if max_num_epochs is stop_after_epochs is None else None
        # A user's module may draw from torch's global generator, as dropout does.
        with nullcontext() if self._module is None else seeded(seed_or_draw(self._seed)):
            network, history, correction = train_both(
                task,
                self._prior,
                simulations,
                effort or Effort(likelihood_steps=settings.max_steps if max_num_epochs else None),
                settings,
                self._rounds.observation,
                start=start,
                checkpoint=checkpoint,
                device=self._device,
                seed=self._seed,
                progress=self._progress,
            )

        had_rounds, held_out = (
            bool(appended.proposed.any()),
            simulations[validation[:MOST_HELD_OUT]],
        )
        record = Record(
            prior=self._prior,
            format=form,
            held_out=held_out.data,
            correction=correction,
            neighbours=nearest_parameters(
                network.schema, held_out.data, simulations[training].data
            ),
            double=self._double,
            most_points=int(simulations.present.flatten(1).sum(1).max()),
            had_rounds=had_rounds,
            count=len(training) + len(validation),
            narrowed=had_rounds and region is None,
            familiar=Familiar.fit(network.schema, simulations[~simulations.failed].data),
        )
        self._estimator = ACEEstimator(network, record)
        self._trained_on = self._trained_on if start else len(simulations)
        epochs = done + -(-history.step // epoch)
        extend_summary(self.summary, history, settings, epochs, correction)
        if show_train_summary:
            best = min(history.validation_loss)
            print(f"Trained for {epochs} epochs. Best validation loss: {best:.4f}.")
        return self._estimator

    def build_posterior(
        self,
        density_estimator: ACEEstimator | None = None,
        prior: Any = None,
        *,
        corrected: bool = True,
        **others: Any,
    ) -> ACEPosterior:
        """Return the posterior of the last training.

        Args:
            density_estimator: What an earlier call to `train` returned, to use that instead.
            prior: Another prior, as in `ACEPosterior.with_prior`.
            corrected: Whether the learned likelihood corrects the draws. False gives the
                network's one-pass answer, which is faster and less accurate.
            others: sbi's `sample_with="direct"` and `posterior_parameters=` of a direct posterior
                are accepted, and change nothing.

        Example:
            >>> draws = inference.build_posterior().sample((1000,), x=x_o)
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
        posterior = ACEPosterior(estimator if corrected else estimator.under(corrected=False))
        return posterior if prior is None or prior is self._source else posterior.with_prior(prior)

    def plot_summary(
        self,
        tags: Sequence[str] | str = ("training_loss", "validation_loss"),
        *,
        overlay: bool = False,
        figsize: tuple[float, float] | None = None,
    ) -> tuple[Any, Any]:
        """Draw the curves of `summary`, as sbi's function of this name does from logs on disk.

        Args:
            tags: Any of "training_loss", "validation_loss" and "epoch_durations_sec".
            overlay: Whether all curves share one panel.
            figsize: The size in inches.

        Returns:
            The figure, and an array of its panels.
        """
        from ..plots.training import plot_curves

        tags = [tags] if isinstance(tags, str) else list(tags)
        if not tags or not set(tags) <= set(CURVES):
            raise ValueError(f"tags are {tags}. Use some of {list(CURVES)}.")
        if not self.summary["steps"]:
            raise ValueError("There is nothing to plot before `train()`.")
        curves = {tag: self.summary[tag] for tag in tags}
        return plot_curves(self.summary["steps"], curves, overlay, figsize)

    def to(self, device: Device) -> Self:
        """Train on `device` from now on, and return the trainer."""
        self._device = as_device(device)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the prior, the simulations, the weights and the summary to one file.

        Args:
            path: The file. An earlier one there stays whole if this fails.

        Example:
            >>> inference.save("trainer.safetensors")
            >>> inference = load("trainer.safetensors")  # Tomorrow.
            >>> inference.append_simulations(more_theta, more_x).train()
        """
        storage.warn_if_custom(self._prior)
        network, tensors = (None, {}) if self._estimator is None else storage.pack(self._estimator)
        if self._simulations is not None:
            tensors |= storage.pack_data("simulations", self._simulations)
        if self._rounds.observation is not None:
            tensors |= storage.pack_data("observation", self._rounds.observation)
        if self._module is not None:  # Its first weights, for training from scratch.
            tensors |= self._module.state_dict(prefix="embedding_net.")
        description = {
            "state": {name: getattr(self, name) for name in PLAIN_STATE + PROGRESS},
            "prior": self._prior and self._prior.to_json(),
            "rounds": self._rounds.to_json(),
            "format": self._format and asdict(self._format),
            "architecture": self._architecture and self._architecture.to_json(),
            "embedding_net": self._module is not None,
            "estimator": network,
        }
        _files.write(path, self.KIND, description, tensors)

    @classmethod
    def restore(
        cls,
        description: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        prior: Any = None,
        embedding_net: nn.Module | None = None,
    ) -> "ACE":
        """Rebuild a trainer from the contents of its file, and from what that cannot hold."""
        if description["embedding_net"] != (embedding_net is not None):
            raise ValueError(
                "This trainer has an `embedding_net`, whose code a file does not hold. Build the "
                "module again, and call `load(path, embedding_net=...)`."
                if embedding_net is None
                else "This trainer has no `embedding_net`. Leave it out."
            )
        architecture = description["architecture"] and Architecture.from_json(
            description["architecture"]
        )
        self = cls(embedding_net=embedding_net, architecture=architecture)
        vars(self).update(description["state"])
        observed = with_prefix(tensors, "observation.")
        observation = Data(**observed) if observed else None
        self._rounds = Rounds(**description["rounds"], observation=observation)
        if description["prior"]:
            self._prior = Prior.from_json(description["prior"], prior)
            if self._prior.has_density:
                self._source = self._prior if prior is None else prior
        if description["format"]:
            self._format = DataFormat.from_json(description["format"])
            self._simulations = Simulations(**with_prefix(tensors, "simulations."))
        if description["estimator"]:
            self._estimator = storage.unpack(
                description["estimator"], tensors, prior, embedding_net
            )
        if self._module is not None:
            self._module.load_state_dict(with_prefix(tensors, "embedding_net."))
        return self

    def _appended(self) -> tuple[Simulations, DataFormat]:
        if self._simulations is None or self._format is None:
            raise ValueError("There is nothing to train on. Call `append_simulations(theta, x)`.")
        return self._simulations, self._format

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

    def _task(
        self,
        simulations: Simulations,
        training: Tensor,
        validation: Tensor,
        start: Network | None,
        region: Region | None,
    ) -> SimulationTask:
        prior, form, architecture = self._prior, self._appended()[1], self._architecture
        assert prior is not None
        if start is not None:
            schema, architecture = start.schema, start.architecture
        else:
            schema = declare(prior, form, simulations[training], self._kinds, region)
            if self._module is not None:
                embedding = partial(ModuleEmbedding, shape=form.shape, module=self._module)
                architecture = replace(architecture or Architecture(), embedding=embedding)
        kind = FieldTask if FieldTask.suits(simulations, architecture) else SimulationTask
        gaps = self._rounds.gaps(simulations)
        task = kind(schema, simulations, training, validation, architecture, gaps)
        if self._module is not None:
            task.settings = replace(task.settings, learning_rate=MODULE_RATE, cuda_graph=False)
        with seeded(0):
            network = Network(schema, task.architecture)
        network.embedding.check(simulations[~simulations.failed].data)
        return task

    def _effort(self, region: Region | None) -> Effort | None:
        return None if region is None else FOCUSED

    def _report_failures(self, new: Simulations, allowed: bool) -> None:
        new.report_failures(allowed)

    def _check_count(self, count: int) -> None:
        assert self._prior is not None
        _check_count(count, self._prior.dimension)

    def _earlier_network(self, simulations: Simulations, region: Region | None) -> Network | None:
        """Return the network to go on from, unless the new simulations do not fit its variables."""
        if self._estimator is None or self._prior is None:
            return None
        network, trained = self._estimator.net, self._estimator.record.prior
        same_prior = self._source is not None or trained.to_json() == self._prior.to_json()
        same_names = self._names is None or trained.names == tuple(self._names)
        outgrown = (~simulations.proposed).sum() > OUTGROWN * self._trained_on
        regions = [r and r.pack()[0] for r in (region, network.schema.region)]
        usable = same_prior and same_names and not outgrown and regions[0] == regions[1]
        return network if usable and still_fits(network.schema, simulations.data) else None


def _check_network(embedding_net: Any, architecture: Any) -> None:
    if not isinstance(embedding_net, nn.Module | None):
        raise TypeError(f"embedding_net must be a torch module, not {embedding_net!r}.")
    if not isinstance(architecture, Architecture | None):
        raise TypeError(f"architecture must be an `ace_sbi.Architecture`, not {architecture!r}.")
    if embedding_net is not None and architecture is not None and architecture.embedding:
        raise ValueError(
            "embedding_net and the architecture's embedding do one job. Give only one."
        )


def _check_count(count: int, dimension: int) -> None:
    if count < 2:
        raise ValueError(f"Only {count} simulations are usable. Check the simulator, and run more.")
    if count < FEW_SIMULATIONS * dimension:
        warn(
            f"{count} usable simulations are too few for {dimension} parameters, so the posterior "
            f"will be rough. Run at least {FEW_SIMULATIONS * dimension}, and thousands if you can."
        )
