"""Reading a column's kind, and the scale that follows from it."""

import pytest
import torch

from ace_sbi.inference.data.kinds import read_kinds
from ace_sbi.variables import Scale


def counts(rate=20.0):
    return torch.poisson(torch.full((3000,), rate))


COLUMNS = {
    "counts": (counts, 1, 2),
    "shares": (lambda: counts(300.0) / 763, 1 / 763, 2),
    "offset": (lambda: 0.25 + 0.5 * counts(), 0.5, 2),
    "huge": (lambda: 1e12 + counts().double(), 1, 2),
    "constant": (lambda: torch.full((3000,), 0.1), 0, 1),
    "labels": (lambda: torch.tensor([0.1, 0.25, 7.0])[torch.randint(3, (3000,))], 0, 3),
    "continuous": (lambda: 1 + torch.rand(3000), 0, 0),
    "large and continuous": (lambda: 1e10 * (1 + torch.rand(3000)), 0, 0),
    "clipped": (lambda: torch.randn(3000).clamp(-1, 1), 0, 2),
    "excess of zeros": (lambda: torch.randn(3000) * (torch.rand(3000) < 0.5), 0, 1),
}


@pytest.mark.parametrize(("make", "step", "atoms"), COLUMNS.values(), ids=COLUMNS)
def test_kind_is_read_and_values_return_from_their_cells(make, step, atoms):
    column = make()[:, None]
    (kind,) = read_kinds(column.double(), ["auto"])
    assert (kind.step, len(kind.atoms)) == (pytest.approx(step), atoms)
    scale = Scale.fit(column.double(), [kind])
    start, width = scale.cells(column.double()).unbind(-1)
    back = scale.decode(start + (0.1 + 0.8 * torch.rand_like(width)) * width).to(column)
    assert torch.isclose(back, column, rtol=1e-5, atol=1e-6).float().mean() > 0.99
    assert (back == column)[width > 0].float().mean().nan_to_num(1) > 0.99


def test_declared_kind_must_fit():
    with pytest.raises(ValueError, match="not evenly spaced"):
        read_kinds(torch.rand(500, 1).double(), ["lattice"])
    with pytest.raises(ValueError, match="2 entries"):
        read_kinds(torch.rand(500, 3).double(), ["auto", "auto"])
