"""Histograms, the optimiser and the rule that sets the length."""

import math

import pytest
import torch
from scipy import stats

from ace_sbi.training import History, Settings
from ace_sbi.training.histograms import draw_histograms
from ace_sbi.training.muon import Muon


def test_latents_follow_the_histograms_drawn_for_them():
    generator = torch.Generator().manual_seed(0)
    level = torch.rand(20_000, generator=generator)
    histograms = draw_histograms(torch.special.ndtri(level), generator)
    covered = (100 * level[:, None] - torch.arange(100)).clamp(0, 1)
    assert stats.kstest((histograms * covered).sum(1), "uniform").pvalue > 0.01
    assert histograms.amax(1).median() > 0.04


@pytest.mark.parametrize("shape", [(8, 8), (16, 8), (8, 24)])
def test_muon_steps_along_the_gradient_with_even_singular_values(shape):
    torch.manual_seed(0)
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape) + 3 * torch.eye(8).repeat(shape[0] // 8, shape[1] // 8)
    optimizer = Muon([weight], width=8)
    optimizer.param_groups[0]["lr"] = 1 / (0.2 * 8**0.5)
    optimizer.step()
    left, _, right = torch.linalg.svd(weight.grad[:8, :8])
    assert torch.linalg.matrix_norm(weight[:8, :8] + left @ right, 2) < 0.35


def length(curve, settings):
    history = History(end=settings.max_steps)
    while history.step < history.end:
        step = min(history.step + 100, history.end)
        history.record(step, 0.0, curve(step), settings)
    return history.step


def test_training_lasts_as_long_as_it_gains():
    settings = Settings()
    quick, slow = (
        length(lambda step, s=scale: math.exp(-step / s), settings) for scale in (50, 300)
    )
    assert quick < slow < settings.max_steps == length(lambda step: -step, settings)


@pytest.mark.parametrize("unlucky", [200, 300, 400])
def test_one_poor_validation_does_not_cut_training_short(unlucky):
    settings = Settings(max_steps=5000)
    assert length(lambda step: -step + 100 * (step == unlucky), settings) == 5000


def test_overfitting_ends_training_early():
    assert length(lambda step: abs(step - 600) / 1000, Settings()) < 1300


def test_a_rise_of_the_loss_that_passes_does_not():
    def curve(step):
        return math.exp(-step / 200) + (step / 4000 if 700 < step < 1200 else 0) - step / 1e5

    assert length(curve, Settings()) == length(lambda step: math.exp(-step / 200), Settings())
