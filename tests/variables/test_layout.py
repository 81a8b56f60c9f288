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


def test_windows_hold_each_patch_with_its_rim():
    layout = Grid((3, 5), (2, 2))
    image = torch.arange(1.0, 16).view(1, 3, 5, 1, 1)
    values = torch.cat([torch.zeros(1), layout.cut(image).flatten()])
    padded = torch.nn.functional.pad(image[0, ..., 0, 0], (1, 2, 1, 2))
    expected = [padded[i : i + 4, j : j + 4].flatten() for i in (0, 2) for j in (0, 2, 4)]
    assert torch.equal(values[layout.windows(1)], torch.stack(expected))
