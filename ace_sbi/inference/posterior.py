"""The posterior that users hold."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _files
from .._arrays import as_array, as_shape, column_order
from .._random import generator_for
from . import storage
from .change import change_prior
from .data import Observations
from .diagnostics import Check, Checker, Diagnosis, diagnose
from .estimator import ACEEstimator
from .inference_data import data_coordinates, export_draws
from .sbi_posterior import ONE_AT_A_TIME, SbiPosterior, Shape

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ACEPosterior(SbiPosterior):
    """An sbi posterior that also takes new priors, fixed parameters and missing data.

    NaN in `x` means "not observed". Without `x`, calls use the one given to `set_default_x`. A
    posterior trained with locations takes `locations=` wherever it takes `x`.
    """

    KIND = "posterior"

    def with_prior(self, prior: Any, *, corrected: bool = True) -> "ACEPosterior":
        """Return the posterior under another prior, with no training.

        Args:
            prior: A dict from name or column number to a one-dimensional distribution or
                `Histogram`, or one joint distribution. Parameters that the dict leaves out have
                the training prior.
            corrected: False gives the network's own reading of the priors' histograms, as in the
                paper, without the importance weights that correct it.
        """
        estimator = self._amortized("with_prior")
        conditions = replace(estimator.conditions, corrected=corrected)
        new, conditions = change_prior(estimator.origin.prior, conditions, prior)
        if not corrected and conditions.joint_ratio is not None:
            raise ValueError("Histograms cannot express a joint prior. Leave `corrected` on.")
        return self._sibling(estimator.under(new, conditions))

    def given(self, values: Mapping[Any, Any]) -> "ACEPosterior":
        """Return the posterior with some parameters fixed, by name or column number."""
        estimator = self._amortized("given")
        return self._sibling(
            estimator.under(estimator.prior, estimator.conditions.with_given(values))
        )

    def predict(
        self,
        sample_shape: Shape = (),
        x: Any = None,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> Tensor:
        """Return joint draws (*sample_shape, *x.shape) of x, with only its NaN filled in."""
        observations, shape = self._many(x, locations), as_shape(sample_shape)
        generator, count = generator_for(seed), math.prod(shape)
        theta = self._estimator.draw(count, observations, generator).values.flatten(0, 1)
        repeated = observations.repeated(count)
        filled = self._estimator.fill(theta, repeated, generator)
        x = self._x.squeeze(0) if x is None else x
        form = self._estimator.origin.format
        filled = filled.view(shape + as_array(x, "x").shape)
        if order := column_order(x, form.labels(x)):
            filled = filled[..., torch.tensor(order).argsort()]
        return filled.to(self._device, form.float_type(x))

    def simulate(self, theta: Any, *, locations: Any = None, seed: int | None = None) -> Tensor:
        """Return one data set for each row of `theta`, from the network and not the simulator."""
        form, rows = self._estimator.origin.format, self._parameters(theta)
        places = form.read_locations(locations, len(rows), None)
        length = form.shape[0] if places is None else places.shape[1]
        blank = rows.new_full((len(rows), length, *form.shape[1:]), torch.nan)
        x = self._estimator.fill(rows, Observations(blank, places), generator_for(seed))
        return x.to(self._device, torch.float64 if form.double else torch.float32)

    def log_likelihood(self, x: Any, theta: Any, *, locations: Any = None) -> Tensor:
        """Return the network's log p(x | theta) for each row of `theta`.

        `x` is one observation, or one for each row. The result is a mass for columns on a
        lattice, and else a density in the user's units.
        """
        estimator, observations = self._estimator, self._many(x, locations)
        rows = estimator.origin.prior.snap(self._parameters(theta))
        if len(observations.x) == 1:
            observations = observations.rows(torch.zeros(len(rows), dtype=torch.long))
        return estimator.engine.log_likelihood(rows, *observations).to(
            self._device, estimator.dtype
        )

    def check(self, x: Any = None, *, locations: Any = None) -> Check:
        """Say whether the simulator could have produced x, and which entries it could not."""
        if self._estimator.origin.had_rounds:
            raise ValueError(
                "After rounds with a proposal, the simulations crowd around one observation and "
                "no longer show what is ordinary. Call `check` on the first round's posterior."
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
        """Test calibration and the recovery of true parameters. Print the result, or `.plot()` it.

        Args:
            theta, x, locations: Fresh simulations; by default those held out in training.
            missing: The share of entries to hide, or a mask that is true where to hide.
            prior: A new prior under which to test, as in `with_prior`.
            num_samples: Draws for each simulation.
            seed: Fixes the draws and the hidden entries.
        """
        estimator = (self if prior is None else self.with_prior(prior))._estimator
        if (theta is None) != (x is None):
            raise ValueError("Pass both theta and x of fresh simulations, or neither.")
        cases = None if x is None else (self._parameters(theta), self._many(x, locations))
        if cases and len(cases[0]) != len(cases[1].x):
            raise ValueError(f"theta has {len(cases[0])} rows, but x has {len(cases[1].x)}.")
        return diagnose(estimator, cases, missing, num_samples, generator_for(seed))

    def plot_prior_update(
        self,
        x: Any = None,
        num_samples: int = 10_000,
        *,
        locations: Any = None,
        seed: int | None = None,
    ) -> "Figure":
        """Draw the prior, the likelihood and the posterior side by side."""
        from ..plots import plot_prior_update

        estimator, observation = self._estimator, self._one(x, locations, ONE_AT_A_TIME)
        trained, generator = estimator.origin.prior, generator_for(seed)
        plain = estimator.under(*change_prior(trained, estimator.conditions, None))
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
        seed: int | None = None,
    ) -> Any:
        """Return ArviZ's container, with a variable for each parameter and the data as "x".

        Args:
            x: One observation, or several, which then lie along the dimension "observation".
            num_samples: How many draws to take. It is rounded up to a multiple of four.
            simulator: Gives the predictive draws in place of the network. It is called with
                parameters (N, D), and then locations if the posterior takes them.
            locations: Those of x.
            coords: The name and labels of each axis of the data; by default those of x.
            seed: Fixes all draws.
        """
        estimator, observations = self._estimator, self._many(x, locations)
        coords = coords or data_coordinates(x, observations, estimator.origin.format.columns)
        return export_draws(estimator, observations, num_samples, simulator, coords, seed)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `ace_sbi.load` reads. An earlier file stays whole if this fails."""
        default = None if self._x is None else self._many(None, None)
        _files.write(path, self.KIND, *storage.pack(self._estimator, default))

    @classmethod
    def restore(
        cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor], prior: Any = None
    ) -> "ACEPosterior":
        """Rebuild a posterior from the contents of its file."""
        estimator, default = storage.unpack(description, tensors, prior)
        if default is None:
            return cls(estimator)
        x = default.x if estimator.origin.format.double else default.x.tolist()
        return cls(estimator).set_default_x(x, locations=default.locations)

    @classmethod
    def load(cls, filename: str | PathLike[str], map_location: Any = None) -> "ACEPosterior":
        """Open a saved posterior, as `ace_sbi.load` does. sbi's own `load` would unpickle it."""
        kind, description, tensors = _files.read(filename)
        if kind != cls.KIND:
            raise ValueError(f"{filename} holds no posterior, but a saved {kind}.")
        return cls.restore(description, tensors).to(map_location or "cpu")

    def _amortized(self, call: str) -> ACEEstimator:
        if self._estimator.origin.narrowed:
            raise ValueError(
                f"`{call}` needs the whole prior, but training cut it down to a proposal. Use the "
                "first round's posterior, or train with simulations from the prior as well, with "
                "`proposal=` and without `force_first_round_loss`."
            )
        return self._estimator

    def _sibling(self, estimator: ACEEstimator) -> "ACEPosterior":
        other = ACEPosterior(estimator)
        other._x, other._locations = self._x, self._locations
        return other

    @cached_property
    def _checker(self) -> Checker:
        origin = self._estimator.origin
        return Checker(self._estimator.engine, origin.format, origin.data)
