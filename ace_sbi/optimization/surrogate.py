"""`Surrogate`: the network's posterior of one objective and its optimum, given evaluations."""

import math
from dataclasses import replace
from functools import cache, cached_property
from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _files
from ..engine import Belief, unpack
from ..engine.correction import resample
from ..engine.passes import predictive
from ..engine.summaries import class_probabilities
from ..network import Classes, Mixture, Network
from .embedding import SearchData
from .frame import MOST_DIMENSIONS, MOST_POINTS, NOISY, PLACE, VALUE, Frame
from .prior import TRUST, PlacePrior

WEIGHTS = "network.safetensors"
Limits = tuple[float, float]
ANY = -math.inf, math.inf


@cache
def pretrained(device: str | torch.device = "cpu") -> Network:
    """Return the network that ships with the package."""
    return unpack(*_files.read(str(files(__package__) / WEIGHTS))[1:]).to(device)


class Optima(NamedTuple):
    """Joint draws of the optimum."""

    places: Tensor  # (S, D) in the encoded box
    heights: Tensor  # (S,)
    trust: float  # the probability that the prior is right


class Surrogate:
    """The posterior of a function and its optimum, given encoded places (N, D) and values (N,)."""

    def __init__(self, network: Network, x: Tensor, y: Tensor) -> None:
        self.network, self.dimension = network, x.shape[1]
        kept = _most_telling(y)
        size = x.new_full((1, 1), self.dimension)
        self.frame = Frame(self._padded(x[kept]), y[kept][None], size)

    @property
    def best(self) -> Tensor:
        """The place (D,) of the lowest value."""
        return self.frame.best[0, 0, : self.dimension]

    def chance_of_noise(self) -> float:
        """Return the probability that the values are noisy."""
        return float(class_probabilities(self._belief, NOISY + 1)[NOISY][0, 1])

    def optima(
        self,
        count: int,
        prior: PlacePrior,
        generator: torch.Generator,
        heights: Limits = ANY,
        *,
        coarse: bool = True,
    ) -> Optima:
        """Draw the optimum's height within limits, and then its place given that height.

        With a prior, draws that follow it and draws that do not are pooled by Bayes' rule.
        """
        z, log_weights = self._ancestral(count, prior, generator, heights)
        trust = 0.0
        if prior:
            doubting = count // 2
            log_weights[:doubting] = math.log(1 - TRUST) - math.log(max(1, doubting))
            log_weights[doubting:] += math.log(TRUST) - math.log(count - doubting)
            trust = float(log_weights.softmax(0)[doubting:].sum())
            z = z[resample(log_weights, count, generator)]
        steps = z[None, :, PLACE:]
        if coarse:  # The last bits of the values then do not steer the search.
            free = torch.tensor([i not in prior.histograms for i in range(self.dimension)])
            steps = ((steps * 256).round() / 256).where(free, steps)
        places = self.frame.place(steps)[0]
        return Optima(places.clamp(-1, 1), z[:, VALUE], trust)

    def predict(self, places: Tensor, optimal_heights: Tensor | None = None) -> Mixture:
        """Return the distribution of the function at places (M, D), in the network's space.

        Given S heights of the optimum, the result is (S, M).
        """
        data = self._data(self._padded(places))
        if optimal_heights is not None:
            known = torch.full((len(optimal_heights), len(self.network.schema.latents)), torch.nan)
            known[:, VALUE] = optimal_heights
            data = replace(data.repeated(len(known)), latents=known.double())
        flat = predictive(self.network, data.encode(self.network.schema), data.x.isnan())
        if optimal_heights is None:
            return flat
        return Mixture(flat.parameters.view(-1, len(data), len(places)))

    def chance_below(self, prediction: Mixture, heights: Tensor) -> Tensor:
        """Return the probabilities (H, ...) that predicted values lie below heights (H,)."""
        z = self.network.schema.scale.encode(heights).float()
        return prediction.cdf(z.view(-1, *[1] * len(prediction.batch_shape)))

    def quantiles(self, places: Tensor, levels: list[float]) -> Tensor:
        """Return quantiles (Q, M) of the function's values at places (M, D)."""
        prediction, wanted = self.predict(places), torch.tensor(levels)[:, None]
        middle = prediction.loc.new_zeros(len(levels), len(places))
        for halving in range(20):
            middle -= (prediction.cdf(middle) - wanted).sign() * 2.0 ** (1 - halving)
        return self.frame.value(self.network.schema.scale.decode(middle[..., None])[..., 0])

    @cached_property
    def _belief(self) -> Belief:
        return Belief(self.network, self._data())

    def _data(self, queries: Tensor | None = None) -> SearchData:
        return SearchData(*self.frame.data(queries), latent_features=self.frame.latent_features)

    def _ancestral(
        self, count: int, prior: PlacePrior, generator: torch.Generator, heights: Limits
    ) -> tuple[Tensor, Tensor]:
        """Return draws of the latents, whose later half follows the prior, and its log weights."""
        shape, log_weights = torch.Size((1, count)), torch.zeros(count, dtype=torch.float64)

        def choose(i: int, conditional: Mixture | Classes) -> Tensor:
            conditional = conditional.cpu()
            if isinstance(conditional, Mixture) and i == VALUE and heights != ANY:
                edges = log_weights.new_tensor(heights)
                return conditional.draw_tilted(edges, edges.new_ones(1), shape, generator)[0]
            z = conditional.draw(shape, generator)
            if isinstance(conditional, Mixture) and i - PLACE in prior.histograms:
                later = Mixture(conditional.parameters[..., count // 2 :])
                edges, factors = self._factors(prior, i - PLACE)
                z[:, count // 2 :], mass = later.draw_tilted(
                    edges, factors, later.batch_shape, generator
                )
                log_weights[count // 2 :] += mass[0]
            return z

        z = self._belief.ancestral(choose, count=PLACE + self.dimension)
        return z[0].double(), log_weights

    def _factors(self, prior: PlacePrior, column: int) -> tuple[Tensor, Tensor]:
        """Return a column's bins in steps, and in each the prior's ratio to a uniform one."""
        histogram = prior.histograms[column]
        edges = self.frame.step(histogram.edges[None, :, None].expand(1, -1, column + 1))[0, :, -1]
        edges[0], edges[-1] = -math.inf, math.inf  # Beyond the box is on its boundary.
        return edges, 2 * histogram.weights / histogram.edges.diff()

    def _padded(self, x: Tensor) -> Tensor:
        return pad(x, (0, MOST_DIMENSIONS - self.dimension))[None]


def _most_telling(y: Tensor) -> Tensor | slice:
    """Choose as many evaluations as the network takes: the best, and evenly among the others."""
    if len(y) <= MOST_POINTS:
        return slice(None)
    half = MOST_POINTS // 2
    ranks = torch.cat([torch.arange(half), torch.linspace(half, len(y) - 1, half).long()])
    return y.nan_to_num(math.inf).argsort(stable=True)[ranks]
