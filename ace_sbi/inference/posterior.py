"""`ACEPosterior`: the posterior that users hold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import torch
from sbi.inference.posteriors import DirectPosterior
from torch import Tensor, nn

from .. import _files
from .._arrays import as_count, as_rows, as_shape, float_type
from .._devices import Device, as_device
from .._random import generator_for, seeded
from .._tables import pair_rows
from ..engine import Factor, NewPrior
from ..engine.storage import with_prefix
from ..priors import fill_remainders
from ..variables import Data
from . import storage
from .data import DataFormat, pair_with_parameters
from .diagnostics import Check, Checker, Diagnosis, diagnose
from .estimator import ACEEstimator
from .evidence import log_evidence
from .exact import ExactLikelihood
from .hierarchy import Hierarchy
from .inference_data import data_coordinates, export_draws
from .mode import find_mode
from .report import Report
from .within import REMEDY

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Shape = int | Sequence[int]
ONE_AT_A_TIME = "Pass one at a time."


class ACEPosterior(DirectPosterior):
    """An sbi posterior that also takes new priors, fixed parameters and missing data.

    `ACE.build_posterior` and `load` make one. NaN in `x` means "not observed". Without `x`, calls
    use the one given to `set_default_x`. A posterior trained with locations takes `locations=`
    wherever it takes `x`. sbi's options for rejection sampling and leakage are accepted and have
    nothing to do, since no draw leaves the prior.

    Example:
        >>> posterior = inference.build_posterior().set_default_x(x_o)
        >>> draws = posterior.sample((1000,))
        >>> informed = posterior.with_prior({"rate": scipy.stats.norm(1.0, 0.1)})
    """

    KIND = "posterior"

    def __init__(self, estimator: ACEEstimator) -> None:
        with seeded(0):  # sbi tries its transform on draws from the prior.
            super().__init__(estimator, estimator.prior.to(estimator.net.device).distribution)
        self._estimator = estimator
        self._locations: Tensor | None = None
        self._purpose = f"It draws {self.parameter_names} from the Amortized Conditioning Engine."

    @property
    def parameter_names(self) -> list[str]:
        """The names of the D columns of a draw."""
        return list(self._estimator.prior.names)

    @property
    def report(self) -> Report | None:
        """The rounds that `infer` ran, whether they settled, and the simulations; else None."""
        return self._estimator.record.report

    def set_default_x(self, x: Any, *, locations: Any = None) -> Self:
        """Use an observation in the calls that are given none.

        Args:
            x: The observation, with or without a batch axis of length 1.
            locations: Those of x.

        Returns:
            The posterior itself.
        """
        data = self._format.read(x, locations)
        values, places = self._format.shaped(data.x), data.locations
        dtype = torch.float64 if self._format.needs_double else float_type(x)
        self._x = values.to(self._device, dtype, copy=True)
        if not torch.equal(self._x.cpu().double().nan_to_num(), values.nan_to_num()):
            self._x = values.to(self._device, copy=True)
        self._locations, self._map = None if places is None else places.clone(), None
        return self

    def sample(
        self,
        sample_shape: Shape = (),
        x: Any = None,
        max_sampling_batch_size: int | None = None,
        show_progress_bars: bool = True,
        reject_outside_prior: bool = True,
        max_sampling_time: float | None = None,
        return_partial_on_timeout: bool = False,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> Tensor:
        """Draw parameters jointly, given one observation.

        Args:
            sample_shape: The number of draws, such as (1000,).
            x: The observation, in the shape of one simulation. NaN is "not observed".
            locations: Those of x, (T,) or (T, K).
            seed: Fixes the draws. Without it, `torch.manual_seed` governs.
            max_sampling_batch_size, show_progress_bars, reject_outside_prior: sbi's. They and the
                two on time-outs change nothing, since no draw is rejected.

        Returns:
            Draws (*sample_shape, D), in the type of the simulated parameters.

        Example:
            >>> posterior.sample((1000,), x=x_o, seed=0).shape
            torch.Size([1000, 2])
        """
        observation = self._one(x, locations, "Use `sample_batched` for several.")
        return self._draw(sample_shape, observation, seed).squeeze(-2)

    def sample_batched(
        self,
        sample_shape: Shape,
        x: Any,
        max_sampling_batch_size: int | None = None,
        show_progress_bars: bool = True,
        reject_outside_prior: bool = True,
        max_sampling_time: float | None = None,
        return_partial_on_timeout: bool = False,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> Tensor:
        """Draw parameters jointly, for each of B observations.

        Args:
            sample_shape: The number of draws for each, such as (1000,).
            x: The observations, (B, ...).
            locations: (B, T) or (B, T, K), or one set for them all.
            seed: Fixes the draws.

        Returns:
            Draws (*sample_shape, B, D).
        """
        return self._draw(sample_shape, self._many(x, locations), seed)

    def log_prob(
        self,
        theta: Any,
        x: Any = None,
        norm_posterior: bool = True,
        track_gradients: bool = False,
        leakage_correction_params: dict | None = None,
        *,
        locations: Any = None,
    ) -> Tensor:
        """Score parameters under the density that `sample` draws from.

        Args:
            theta: Parameters (N, D) or (D,).
            x: One observation.
            track_gradients: Whether gradients flow back to theta.
            locations: Those of x.

        Returns:
            Normalised log-probabilities (N,), which are -inf outside the prior.

        Example:
            >>> posterior.log_prob(posterior.sample((1000,), x=x_o), x=x_o).mean()
        """
        observation = self._one(x, locations, "Use `log_prob_batched` for several.")
        with torch.set_grad_enabled(track_gradients):
            rows = self._parameters(theta)
            scores = self._estimator.score(rows.reshape(-1, 1, rows.shape[-1]), observation)
            return scores.view(rows.shape[:-1]).to(self._device)

    def log_prob_batched(
        self,
        theta: Any,
        x: Any,
        norm_posterior: bool = True,
        track_gradients: bool = False,
        leakage_correction_params: dict | None = None,
        *,
        locations: Any = None,
    ) -> Tensor:
        """Score parameters for each of B observations.

        Args:
            theta: Parameters (S, B, D), or (B, D) for one row each.
            x: The observations, (B, ...).
            track_gradients: Whether gradients flow back to theta.
            locations: Those of x.

        Returns:
            Log-probabilities (S, B), or (1, B).
        """
        observations = self._many(x, locations)
        with torch.set_grad_enabled(track_gradients):
            rows, count = self._parameters(pair_rows(theta, "theta", x, "x")), len(observations)
            rows = rows[None] if rows.ndim == 2 else rows
            if rows.shape[-2] not in (1, count):
                raise ValueError(
                    f"theta has shape {tuple(rows.shape)}, but x holds {count} observations. "
                    f"Expected (S, {count}, {rows.shape[-1]}); for one observation use `log_prob`."
                )
            scores = self._estimator.score(rows.flatten(0, -3), observations)
            return scores.view(*rows.shape[:-2], count).to(self._device)

    def potential(
        self, theta: Any, x: Any = None, track_gradients: bool = False, *, locations: Any = None
    ) -> Tensor:
        """Return `log_prob` of the same arguments, under the name by which sbi's tools ask."""
        return self.log_prob(theta, x, track_gradients=track_gradients, locations=locations)

    def leakage_correction(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Return 1 for any x: all the mass lies inside the prior."""
        return torch.ones((), device=self._device)

    def map(
        self,
        x: Any = None,
        num_iter: int = 300,
        num_to_optimize: int = 32,
        learning_rate: float = 0.01,
        init_method: str | Tensor = "posterior",
        num_init_samples: int = 1000,
        save_best_every: int = 10,
        show_progress_bars: bool = False,
        force_update: bool = False,
        *,
        locations: Any = None,
        seed: int | None = 0,
    ) -> Tensor:
        """Find the most probable parameters. Step sizes adapt, so `learning_rate` is not used.

        Args:
            x: One observation.
            num_iter: The most steps to take.
            num_to_optimize: How many of the best starting points to climb from.
            init_method: "posterior" to start from draws, or the starting points (N, D).
            num_init_samples: The number of those draws.
            locations: Those of x.
            seed: Fixes the draws.

        Returns:
            The mode, (1, D).
        """
        estimator, observation = self._estimator, self._one(x, locations, ONE_AT_A_TIME)
        if not isinstance(init_method, str):
            starts = estimator.product.fix(self._parameters(init_method).detach().clone())
        elif init_method == "posterior":
            starts = self._draw(num_init_samples, observation, seed)[:, 0].cpu()
        else:
            raise ValueError(f"init_method must be 'posterior' or a tensor, not {init_method!r}.")

        belief = estimator.condition(observation)

        def log_prob(theta: Tensor) -> Tensor:
            rows = fill_remainders(estimator.prior.marginals, theta)[:, None]
            return belief.log_prob(rows, normalized=not estimator.is_exact)[:, 0]

        mode = find_mode(log_prob, starts, estimator.product.movable, num_to_optimize, num_iter)
        mode = fill_remainders(estimator.prior.marginals, mode)
        return estimator.inside(mode.to(estimator.dtype)).to(self._device)

    def with_prior(self, prior: Any, *, corrected: bool = True) -> "ACEPosterior":
        """Return the posterior under another prior, with no training.

        Args:
            prior: A dict from name or column number to a distribution or `Histogram`, or one
                joint distribution. Parameters that the dict leaves out have the training prior.
            corrected: False gives the network's own reading of the priors' histograms, as in the
                paper, without any of the importance weights that correct it.

        Example:
            >>> informed = posterior.with_prior({"rate": scipy.stats.norm(1.0, 0.1)})
            >>> draws = informed.sample((1000,), x=x_o)
        """
        estimator = self._amortized("with_prior")
        ratio = NewPrior(estimator.net.schema, estimator.record.prior, prior)
        others = estimator.factors or estimator.is_exact or estimator.net.schema.region
        if not corrected and (ratio.joint or others):
            raise ValueError(
                "Histograms cannot express a joint prior or another factor, such as a likelihood "
                "or the correction for rounds. Leave `corrected` on."
            )
        return self._under(prior_ratio=ratio, weighted=corrected)

    def given(self, values: Mapping[Any, Any]) -> "ACEPosterior":
        """Return the posterior with some parameters fixed. Its draws keep all D columns.

        Args:
            values: A dict from name or column number to the value, or to a vector's values.

        Example:
            >>> draws = posterior.given({"rate": 1.0}).sample((1000,), x=x_o)
        """
        estimator = self._amortized("given")
        return self._under(fixed={**estimator.fixed, **estimator.net.schema.by_position(values)})

    def with_likelihood(self, log_likelihood: Callable[..., Any]) -> "ACEPosterior":
        """Return the posterior under a known likelihood, which replaces the learned one.

        The network then only proposes, so the draws are exact up to Monte Carlo error. The result
        holds your function and cannot be saved: save this posterior, and call this after loading.

        Args:
            log_likelihood: A function f(x, theta), in torch or NumPy. It gets one observation with
                no batch axis and parameters (n, D), as float64 tensors, and `locations=` if there
                are any. It returns log p(x | theta), (n,), or for LOO a term for each point,
                (n, T). Impossible data have -inf.

        Example:
            >>> exact = posterior.with_likelihood(simulator.log_likelihood)
            >>> draws = exact.sample((1000,), x=x_o)
        """
        estimator = self._estimator
        exact = ExactLikelihood(log_likelihood, estimator.net.schema, estimator.record)
        return self._under(exact=exact, weighted=True)

    def with_factor(self, factor: Factor) -> "ACEPosterior":
        """Return this posterior times one more factor, normalised. The result cannot be saved.

        Args:
            factor: An instance of a subclass of `ace_sbi.Factor`, which has an example.
        """
        if not isinstance(factor, Factor):
            raise TypeError(f"factor must be an instance of `ace_sbi.Factor`, not {factor!r}.")
        return self._under(factors=(*self._estimator.factors, factor), weighted=True)

    def hierarchical(
        self,
        x: Any,
        hyperprior: Mapping[str, Any] | None = None,
        population: Callable[..., Any] | None = None,
        *,
        shared: Sequence[str | int] | str | None = None,
        locations: Any = None,
        by: Any = None,
    ) -> Hierarchy:
        """Return the joint posterior of G groups from one population, with no training.

        With neither `hyperprior` nor `population`, each continuous parameter that is not shared
        gets a population of its own, with the hyperparameters "<name>_median" and "<name>_spread".

        Args:
            x: G observations as for `sample_batched`, or a list of G of unequal length.
            hyperprior: A dict from each hyperparameter's name to its torch or SciPy distribution.
            population: A function that gets each hyperparameter by name, as a tensor (S, 1). It
                returns a dict of torch distributions for the parameters that it governs, whose
                batch shapes broadcast to (S, G), so it may use the groups' covariates. Each is cut
                to the training prior's support. Other parameters keep their prior in each group.
            shared: The parameters that have one value for all groups.
            locations: As for `sample_batched`. With `by`, the names of their columns in x.
            by: The column that names the group, if x is one long DataFrame with a row for each
                trial. The groups then come in sorted order, as from `x.groupby(by)`.

        Returns:
            A `Hierarchy`, with `sample`, `sample_new_group` and `to_inference_data`. It holds your
            function and cannot be saved: save this posterior, and call this after loading.

        Example:
            >>> model = posterior.hierarchical(
            ...     x,
            ...     hyperprior={"mu": stats.norm(0, 5), "tau": stats.halfcauchy(0, 5)},
            ...     population=lambda mu, tau: {"effect": torch.distributions.Normal(mu, tau)},
            ... )
            >>> model.sample((1000,))["effect"].shape
            torch.Size([1000, 8])
        """
        estimator = self._amortized("hierarchical")
        if estimator.net.schema.region is not None:
            raise ValueError(f"`hierarchical` needs a posterior that serves every group. {REMEDY}")
        return Hierarchy(
            estimator, x, hyperprior, population, shared=shared, locations=locations, by=by
        )

    def predict(
        self,
        sample_shape: Shape = (),
        x: Any = None,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> Tensor:
        """Draw the missing values of an observation jointly, as for a forecast.

        Args:
            sample_shape: The number of draws, such as (1000,).
            x: One observation or several, with NaN for the values to draw.
            locations: Those of x, the missing values' included.
            seed: Fixes the draws.

        Returns:
            Copies of x, (*sample_shape, *x.shape), with only the NaN changed.

        Example:
            >>> x_o[15:] = torch.nan
            >>> futures = posterior.predict((1000,), x=x_o)[:, 15:]
        """
        belief, shape = self._estimator.condition(self._many(x, locations)), as_shape(sample_shape)
        x = (
            self._format.as_simulated(belief.data.x.to(self._x.dtype)).squeeze(0)
            if x is None
            else x
        )
        filled = self._format.like(x, belief.predict(math.prod(shape), seed=seed))
        return filled.reshape(shape + filled.shape[1:]).to(self._device)

    def simulate(self, theta: Any, *, locations: Any = None, seed: int | None = None) -> Tensor:
        """Draw data from what was learnt of the simulator, without running it.

        Args:
            theta: Parameters (N, D) or (D,).
            locations: Where to simulate: (N, T) or (N, T, K), or one set for all rows.
            seed: Fixes the draws.

        Returns:
            One data set for each row, (N, ...).
        """
        locations = pair_with_parameters(theta, None, locations)[1]
        blank = self._format.blank(self._parameters(theta).detach(), locations)
        x = self._estimator.simulate(blank, generator_for(seed))
        return self._format.as_simulated(x if self._format.double else x.float()).to(self._device)

    def log_likelihood(self, x: Any, theta: Any, *, locations: Any = None) -> Tensor:
        """Score data under what was learnt of the simulator, or under a known likelihood.

        Args:
            x: One observation, or one for each row of theta. Values that are NaN are left out.
            theta: Parameters (N, D) or (D,). Gradients flow back to a tensor.
            locations: Those of x.

        Returns:
            log p(x | theta), (N,): a mass on a lattice, and else a density in your units.
        """
        data, rows = self._many(x, locations), self._parameters(theta)
        if len(data) > 1:
            data = self._many(*pair_with_parameters(theta, x, locations))
        data = data.repeated(len(rows)) if len(data) == 1 else data
        scores = self._estimator.log_likelihood(replace(data, latents=rows))
        return scores.to(self._device, self._estimator.dtype)

    def log_evidence(
        self,
        x: Any = None,
        *,
        locations: Any = None,
        num_samples: int = 4000,
        return_error: bool = False,
        seed: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Estimate the marginal likelihood log p(x) = log ∫ p(x | theta) p(theta) d theta.

        The likelihood is that of `with_likelihood`, or else the learned one. The prior is the one
        in force, cut to what training covers and normalised there. The number of trials, the
        locations and any fixed parameters are taken as given.

        Args:
            x: One observation, or B of them. Values that are NaN are left out.
            locations: Those of x.
            num_samples: The least number of draws to weigh. The error falls with its square root.
            return_error: Whether to return the Monte Carlo standard error too. It leaves out the
                error of a learned likelihood.
            seed: Fixes the draws.

        Returns:
            A float64 scalar, or (B,) for several observations; with `return_error`, two of them.

        Example:
            >>> log_bayes_factor = one.log_evidence(x_o) - other.log_evidence(x_o)
        """
        data, count = self._many(x, locations), as_count(num_samples, "num_samples")
        result = log_evidence(self._estimator, data, count, generator_for(seed))
        value, error = (part.squeeze(0).to(self._device) for part in result)
        return (value, error) if return_error else value

    def check(self, x: Any = None, *, locations: Any = None) -> Check:
        """Test whether the simulator could have produced an observation.

        After rounds, it is compared with the simulations near its posterior.

        Args:
            x: One observation.
            locations: Those of x.

        Returns:
            A `Check`, with a p-value and the entries that stand out. Print it for the verdict.

        Example:
            >>> print(posterior.check(x_o))
            x is like the simulations (p = 0.41, among 1000 held-out simulations).
        """
        if self._estimator.record.had_rounds and self._estimator.net.schema.region is None:
            raise ValueError(
                "After these rounds, the simulations no longer show what is ordinary. Call `check` "
                "on the first round's posterior."
            )
        return self._checker(self._one(x, locations, ONE_AT_A_TIME))

    def diagnose(
        self,
        theta: Any = None,
        x: Any = None,
        *,
        locations: Any = None,
        missing: Any = 0.0,
        prior: Any = None,
        num_samples: int = 500,
        seed: int | None = None,
    ) -> Diagnosis:
        """Test calibration and the recovery of true parameters.

        Args:
            theta, x, locations: Fresh simulations; by default those held out in training.
            missing: The share of entries to hide, or a mask that is true where to hide.
            prior: A new prior under which to test, as in `with_prior`.
            num_samples: Draws for each simulation.
            seed: Fixes the draws and the hidden entries.

        Returns:
            A `Diagnosis`. Print it for the findings, or call its `plot()`.

        Example:
            >>> print(posterior.diagnose(missing=0.3))
        """
        estimator, cases = (self if prior is None else self.with_prior(prior))._estimator, None
        if (theta is None) != (x is None):
            raise ValueError("Pass both theta and x of fresh simulations, or neither.")
        if x is not None:
            missing = pair_rows(missing, "missing", theta if hasattr(theta, "axes") else x, "x")
            x, locations = pair_with_parameters(theta, x, locations)
            cases = replace(self._many(x, locations), latents=(rows := self._parameters(theta)))
            if len(rows) != len(cases):
                raise ValueError(f"theta has {len(rows)} rows, but x has {len(cases)}.")
        return diagnose(estimator, cases, missing, num_samples, generator_for(seed))

    def plot_prior_update(
        self,
        x: Any = None,
        num_samples: int = 10_000,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> "Figure":
        """Draw the prior, the likelihood and the posterior side by side.

        Args:
            x: One observation.
            num_samples: The number of draws in each panel.
            locations: Those of x.
            seed: Fixes the draws.

        Returns:
            A matplotlib figure.
        """
        from ..plots import plot_prior_update

        estimator, observation = self._estimator, self._one(x, locations, ONE_AT_A_TIME)
        trained, generator = estimator.record.prior, generator_for(seed)
        plain = estimator.under(prior_ratio=None)
        likely = plain.draw(num_samples, observation, generator).values[:, 0]
        return plot_prior_update(
            trained.names,
            estimator.prior_draws(num_samples, generator),
            likely,
            estimator.draw(num_samples, observation, generator).values[:, 0],
            (-trained.log_prob(likely)).softmax(0),
        )

    def to_inference_data(
        self,
        x: Any = None,
        num_samples: int = 1000,
        *,
        simulator: Callable[..., Any] | None = None,
        locations: Any = None,
        coords: Mapping[str, Any] | None = None,
        design: Sequence[str | int] | None = None,
        log_likelihood: bool = True,
        prior_predictive: bool = True,
        seed: int | None = None,
    ) -> Any:
        """Export draws to ArviZ, with a variable for each parameter and the data as "x".

        Args:
            x: One observation, or several, which then lie along the dimension "observation".
            num_samples: How many draws to take. It is rounded up to a multiple of four.
            simulator: Gives the predictive draws in place of the network. It is called with
                parameters (N, D), and then locations if the posterior takes them.
            locations: Those of x.
            coords: The name and labels of each axis of the data; by default those of x.
            design: The columns of x that you set and did not measure, such as a trial's condition,
                by name or number. Predictions keep them, and LOO takes them as given.
            log_likelihood: Whether to include each point's term, which LOO and `psens` need.
            prior_predictive: Whether to include data that are drawn under the prior.
            seed: Fixes all draws.

        Returns:
            An `InferenceData` on ArviZ 0.x, and a `DataTree` on 1.x.

        Example:
            >>> arviz.summary(posterior.to_inference_data(x_o))
        """
        data, form = self._many(x, locations), self._format
        coords = coords or data_coordinates(x, form.shaped(data.x), data.locations, form)
        return export_draws(
            self._estimator,
            data,
            num_samples,
            simulator,
            coords,
            seed,
            design=design,
            log_likelihood=log_likelihood,
            prior_predictive=prior_predictive,
        )

    def to(self, device: Device) -> Self:
        """Move the posterior to `device`, on which its results then come back, and return it."""
        return super().to(as_device(device))

    def save(self, path: str | PathLike[str], *, observation: bool = True) -> None:
        """Write a file that `ace_sbi.load` opens.

        Args:
            path: The file. An earlier one there stays whole if this fails.
            observation: Whether to keep the default observation. Leave it out to share the file.
        """
        description, tensors = storage.pack(self._estimator)
        storage.warn_if_custom(self._estimator.record.prior, self._estimator.prior)
        if observation and self._x is not None:
            tensors |= storage.pack_data("default", self._many(None, None))
        _files.write(path, self.KIND, description, tensors)

    @classmethod
    def restore(
        cls,
        description: Mapping[str, Any],
        tensors: Mapping[str, Tensor],
        prior: Any = None,
        embedding_net: nn.Module | None = None,
    ) -> "ACEPosterior":
        """Rebuild a posterior from the contents of its file, and from what that cannot hold."""
        self = cls(storage.unpack(description, tensors, prior, embedding_net))
        if not (default := with_prefix(tensors, "default.")):
            return self
        x = self._format.shaped(default["x"])
        return self.set_default_x(
            x if self._format.double else x.tolist(), locations=default.get("locations")
        )

    @classmethod
    def load(cls, filename: str | PathLike[str], map_location: Any = None) -> "ACEPosterior":
        """Open a saved posterior, as `ace_sbi.load` does. sbi's own `load` would unpickle it.

        Args:
            filename: What `save` wrote.
            map_location: The device to put it on; by default the CPU.
        """
        kind, description, tensors = _files.read(filename)
        if kind != cls.KIND:
            raise ValueError(f"{filename} holds no posterior, but a saved {kind}.")
        return cls.restore(description, tensors).to(map_location or "cpu")

    @property
    def _format(self) -> DataFormat:
        return self._estimator.record.format

    @property
    def _default_data(self) -> Data | None:
        """What a round is about, if this posterior is its proposal."""
        return None if self._x is None else self._many(None, None)

    def _draw(self, sample_shape: Shape, observations: Data, seed: int | None) -> Tensor:
        shape = as_shape(sample_shape)
        draws = self._estimator.draw(math.prod(shape), observations, generator_for(seed)).values
        return draws.view(shape + draws.shape[1:]).to(self._device)

    def _one(self, x: Any, locations: Any, instead: str) -> Data:
        return self._format.read_one(*self._or_default(x, locations), instead)

    def _many(self, x: Any, locations: Any) -> Data:
        return self._format.read(*self._or_default(x, locations))

    def _or_default(self, x: Any, locations: Any) -> tuple[Any, Any]:
        if x is not None:
            return x, locations
        if self._x is None:
            raise ValueError("There is no observation. Pass `x=`, or call `set_default_x` first.")
        return self._x, self._locations if locations is None else locations

    def _process_x(self, x: Any) -> Tensor:
        return self._format.shaped(self._format.read(x).x).to(self._device, float_type(x))

    def _parameters(self, theta: Any) -> Tensor:
        return as_rows(theta, "theta", self._estimator.prior.names, stacked=True, gradients=True)

    def _amortized(self, call: str) -> ACEEstimator:
        if self._estimator.record.narrowed:
            raise ValueError(
                f"`{call}` needs the whole prior, but training cut it down to a proposal. Use the "
                "first round's posterior, or train with simulations from the prior as well, with "
                "`proposal=` and without `force_first_round_loss`."
            )
        return self._estimator

    def _under(self, **changes: Any) -> "ACEPosterior":
        other = ACEPosterior(self._estimator.under(**changes))
        other._x, other._locations = self._x, self._locations
        return other

    @cached_property
    def _checker(self) -> Checker:
        record = self._estimator.record
        likelihood = None if record.correction is None else record.correction.likelihood
        return Checker(self._estimator.net, likelihood, self._format, record.held_out)
