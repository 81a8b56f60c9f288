"""The ends of the gaps in a series, and which data count as a series."""

import pytest
import torch

from ace_sbi import Architecture, Grid
from ace_sbi.network import complete_architecture
from ace_sbi.network.embeddings import SeriesEmbedding
from ace_sbi.variables import Data, Scale, Schema

NAN = float("nan")


def schema_for(x, patch):
    return Schema((), Grid(x.shape[1:], (patch,)), Scale.fit(x.double()))


def test_ends_span_patches_and_sum_to_the_line_between():
    schema = schema_for(torch.linspace(-9, 9, 99)[:, None].expand(-1, 7), 2)
    batch = Data(torch.tensor([NAN, 1, NAN, NAN, NAN, 5, NAN]).double().view(1, 7, 1)).encode(
        schema
    )
    ends = SeriesEmbedding(schema, Architecture()).neighbours(batch).view(8, 4)[:7]
    low, high = batch.features.view(8, 2)[[1, 5], 0]
    line = [low, 0, *low.lerp(high, torch.tensor([0.25, 0.5, 0.75])), 0, high]
    torch.testing.assert_close(ends[:, :2].sum(1), torch.tensor(line))
    assert ends[:, 2].tolist() == pytest.approx([0, 0, 1, 1 / 2, 1 / 3, 0, 1])


@pytest.mark.parametrize(
    ("transform", "series"),
    [
        (lambda noise: noise.cumsum(1), True),
        (lambda noise: noise.cumsum(1) + 30 * noise[:, :1], True),
        (lambda noise: noise.cumsum(1) * (-1) ** torch.arange(20), True),
        (lambda noise: noise, False),
        (lambda noise: noise + 30 * noise[:, :1], False),
        (lambda noise: 0 * noise, False),
    ],
)
def test_only_series_get_the_series_embedding(transform, series):
    x = transform(torch.randn(500, 20, generator=torch.Generator().manual_seed(0))).double()
    schema = schema_for(x, 2)
    architecture = complete_architecture(None, schema, Data(x[..., None]).encode(schema))
    assert (architecture.embedding.func is SeriesEmbedding) == series
