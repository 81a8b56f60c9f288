"""`FieldTask`: the defaults for training on simulated fields."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..._random import generator_for
from ...network import Architecture, Network, complete_architecture
from ...network.embeddings import FieldEmbedding
from ...network.heads import PixelHead
from ...training import FieldMasking, History
from ...variables import Batch, Schema
from ..data import Simulations
from .task import SimulationTask

MOST_REGRESSED = 5000  # Simulations. More would barely improve the embedding's regressions.
VALUES_AT_ONCE = 2**18
FEWEST_STEPS = 550  # Before the rate starts to fall. The pixels' head needs them.
STEP_SHARE = 0.6  # Of the usual limit, since the regressions give training a head start.
WEIGHT_DECAY = 0.3
OVERFIT_CHECKS, OVERFIT_LOSS = 5, 0.15  # So many validations in a row, so far above the best.
WIDENING, MOST_WIDENINGS = 0.04, 15  # In the log of a deviation.
DATA_WEIGHT = 0.1  # The pixels' head shares no weights with the posterior, only the clipped norm.


class FieldTask(SimulationTask):
    """Simulated fields, for `FieldEmbedding`. The arguments are those of `SimulationTask`."""

    def __init__(
        self,
        schema: Schema,
        simulations: Simulations,
        training_rows: Tensor,
        validation_rows: Tensor,
        architecture: Architecture | None,
        gaps: Tensor | None = None,
    ) -> None:
        values = simulations.x[0].numel()
        sample = simulations[training_rows[: max(32, 4 * VALUES_AT_ONCE // values)]]
        parts = _with_field_parts(architecture, schema, sample)
        super().__init__(schema, simulations, training_rows, validation_rows, parts, gaps)
        whole, histograms = max(FieldMasking.whole, self.masking.whole), self.masking.histograms
        self.masking = FieldMasking(whole=whole, histograms=histograms)
        self.validation_masking = FieldMasking(whole=0.7, all_known=0, some_known=0, histograms=0)
        self.criterion = replace(self.criterion, data_weight=DATA_WEIGHT)  # type: ignore[type-var]
        self.settings = replace(
            self.settings,
            batch_size=min(64, max(8, round(2048 / values**0.5))),
            min_steps=max(FEWEST_STEPS, self.settings.min_steps),
            weight_decay=WEIGHT_DECAY,
            max_steps=round(STEP_SHARE * self.settings.max_steps),
        )

    @staticmethod
    def suits(simulations: Simulations, architecture: Architecture | None) -> bool:
        """Tell whether these are fields, which the user has given no other embedding."""
        embedding = architecture.embedding if architecture else None
        ours = embedding is None or getattr(embedding, "func", embedding) is FieldEmbedding
        return simulations.x.ndim > 3 and ours

    def build(self) -> Network:
        network = super().build()
        assert isinstance(network.embedding, FieldEmbedding)
        gaps, generator = FieldMasking(whole=0, all_known=0), generator_for(0)
        masked = (gaps(self.schema, batch, generator) for batch in self._in_parts())
        network.embedding.initialize(self._in_parts(), masked)
        return network

    def after_step(self, module: Network, step: int, history: History) -> None:
        """Also end a training whose validation loss has risen for good."""
        super().after_step(module, step, history)
        losses = history.validation_loss
        if losses and min(losses[-OVERFIT_CHECKS:]) > min(losses) + OVERFIT_LOSS:
            # The end must not fall among the steps before the next validation.
            history.end = min(history.end, history.step + history.steps[0])

    @torch.no_grad()
    def finish(self, network: Network) -> None:
        """Widen the posterior for as long as that lowers the validation loss.

        A network can recognise a field by its many statistics, so even its best weights tend to
        be overconfident.
        """
        held_out, size = self.validation().to(network.device), self._part_size

        def loss() -> float:
            starts = range(0, len(held_out), size)
            return sum(float(self.loss(network, held_out[i : i + size]).sum()) for i in starts)

        best, mixture = loss(), network.latent_head.mixture
        for _ in range(MOST_WIDENINGS):
            mixture.widen(WIDENING)
            if (wider := loss()) >= best:
                return mixture.widen(-WIDENING)
            best = wider
        return None

    @property
    def _part_size(self) -> int:
        return max(1, VALUES_AT_ONCE // self.examples.context[0].numel())

    def _in_parts(self) -> Iterator[Batch]:
        rows, size = self.training_rows, self._part_size
        return (
            self.examples[part] for part in rows[:: -(-len(rows) // MOST_REGRESSED)].split(size)
        )


def _with_field_parts(
    architecture: Architecture | None, schema: Schema, sample: Simulations
) -> Architecture:
    """Complete an architecture with the parts for fields, and tell them which axes wrap around."""
    scores = schema.features(sample.x)[..., 1].where(~sample.x.isnan(), torch.nan)
    periodic = [_wraps(scores.movedim(axis, 0)) for axis in range(1, scores.ndim - 1)]
    embedding = partial((architecture and architecture.embedding) or FieldEmbedding)
    periodic = embedding.keywords.get("periodic", periodic)
    if architecture is None:
        architecture = complete_architecture(None, schema, sample.encode(schema))
    return replace(
        architecture,
        embedding=partial(embedding, periodic=periodic),
        data_head=architecture.data_head or partial(PixelHead, periodic=periodic),
    )


def _wraps(lines: Tensor) -> bool:
    """Tell whether the last line runs on into the first, as neighbours within the field do."""
    near, across, far = (
        difference.square().nanmean()
        for difference in (
            lines.diff(dim=0),
            lines[-1] - lines[0],
            lines - lines.roll(len(lines) // 2, 0),
        )
    )
    return bool(across < 1.25 * near < far)
