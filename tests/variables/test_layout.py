"""Cutting grids into patches."""

import pytest
import torch

from ace_sbi.variables import Grid


@pytest.mark.parametrize("seed", range(10))
def test_join_undoes_cut(seed):
    torch.manual_seed(seed)
    shape, patch = (tuple(row) for row in torch.randint(1, 6, (2, 1 + seed % 3)).tolist())
    grid = Grid(shape, patch, channels=1 + seed % 2)
    x = torch.randn(2, *shape, grid.channels, 2)
    tokens = grid.cut(x)
    assert tokens.shape == (2, len(grid.centers()), grid.token_size, 2)
    assert torch.equal(grid.join(tokens), x)


def test_a_token_holds_neighbours():
    tokens = Grid((2, 4), (2, 2)).cut(torch.arange(8).view(1, 2, 4, 1, 1))
    assert tokens[0, ..., 0].tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]
