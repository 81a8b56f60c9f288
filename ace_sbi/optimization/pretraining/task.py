"""Searches on random functions, as a task for the trainer."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..._random import generator_for, uniform
from ...network import Architecture
from ...training import LogLoss, NetworkSource, Settings
from ...variables import Batch
from ..embedding import SearchData, SearchEmbedding
from ..frame import MOST_POINTS, VALUE, Frame, declare
from .functions import BatchGenerator, Functions
from .searches import next_places, search

USUAL_POINTS = 70
QUERIES, PROMISING, CANDIDATES = 26, 8, 40
BLUR = 0.004  # In heights. Exact ties would otherwise reward spikes without end.


class SearchTask(NetworkSource):
    """Given a search so far, predict the optimum, and the function at likely next places."""

    architecture = Architecture(
        96,
        3,
        3,
        components=8,
        embedding=partial(SearchEmbedding, summaries=None, frequencies=0, distance_bias=False),
    )
    criterion = LogLoss(data_weight=0.6)
    settings = Settings(
        steps=42_000,
        batch_size=40,
        learning_rate=2e-3,
        check_every=1000,
        mixed_precision=True,
    )

    def __init__(self) -> None:
        self.schema = declare()

    def batch(self, size: int, generator: torch.Generator) -> Batch:
        """Return searches of one length, so that none is padded. Long ones come in fewer."""
        rare, share = uniform(generator, 2).tolist()
        low, high = (USUAL_POINTS, MOST_POINTS) if rare < 0.08 else (2, USUAL_POINTS)
        count = low + int(share * (high - low + 1))
        return self._pose(size * USUAL_POINTS // max(count, USUAL_POINTS), count, generator)

    def validation(self) -> Batch:
        """Return the same searches of a usual length at every call."""
        return self._pose(1024, 40, generator_for(0))

    def _pose(self, size: int, count: int, generator: torch.Generator) -> Batch:
        random = BatchGenerator(size, generator)
        functions = Functions(random)
        x, y = search(functions, count)
        frame = Frame(x.double(), y.double(), functions.active.sum(-1).double())
        queries = _queries(random, frame, x, y, functions.active)

        heights, covariates = frame.data(queries.double())
        truth = frame.height(functions.evaluate(queries)[0].double())
        heights[:, count:, 0] = truth + BLUR * random.normal(QUERIES)
        value = frame.height(torch.zeros_like(frame.lowest)) + BLUR * random.normal(1)
        place = frame.step(functions.place.double()).where(functions.active, torch.nan)
        latents = torch.cat([functions.noise[:, 0] > 0, value, place[:, 0]], 1)

        data = SearchData(heights, covariates, latents, latent_features=frame.latent_features)
        batch = data.encode_examples(self.schema)
        # Max-value entropy search conditions on the optimal value.
        batch.latent_context[:, VALUE] = random.chance(0.1, 1)[:, 0]
        target = (torch.arange(count + QUERIES) >= count)[:, None].expand_as(batch.context)
        return replace(batch, context=~target, target=target)


def _queries(random: BatchGenerator, frame: Frame, x: Tensor, y: Tensor, active: Tensor) -> Tensor:
    """Choose places (B, QUERIES, D) at which to predict, by the evaluations alone."""
    count = QUERIES - PROMISING + CANDIDATES
    places = next_places(random, x, y, count, 0.2, random.between(0.2, 1.5, count, 1)) * active
    plain, candidates = places.split([QUERIES - PROMISING, CANDIDATES], 1)
    # Asking at an evaluated place teaches the network to take out noise.
    plain[:, 0], plain[:, 1] = frame.best[:, 0], x[:, -1]
    # A search picks the places that look best, so that is where the guesses need most doubt.
    hopes = frame.guesses(candidates.double())[:2].mean((0, 2))
    chosen = hopes.topk(PROMISING, largest=False).indices
    return torch.cat([plain, candidates.take_along_dim(chosen[..., None], 1)], 1)
