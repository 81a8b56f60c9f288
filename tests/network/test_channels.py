"""Tied channels, against the conditionals of a multivariate normal."""

import math

import torch

from ace_sbi import Architecture, Grid
from ace_sbi.network.heads.channels import FINEST, TiedChannelsHead
from ace_sbi.variables import Data, Scale, Schema


def test_a_hidden_channel_is_conditioned_on_its_seen_siblings():
    scale = Scale.fit(torch.linspace(-9, 9, 99).double()[:, None].expand(-1, 3))
    schema = Schema((), Grid((2,), (2,), 3), scale)
    batch = Data(torch.tensor([[[4, -1, math.nan], [math.nan] * 3]]).double()).encode(schema)
    parameters = torch.tensor([[0.0, 0.2, 2], [0, -0.1, 2], [0, 0.3, 1]]).repeat(2, 1)
    tied = TiedChannelsHead(schema, Architecture(8, data_components=1))
    tied.mixture.bias.data = parameters.flatten()
    informed, alone = tied.mixtures(torch.zeros(1, 1, 8), torch.tensor([2, 5]), None, batch)

    shared, deviations = (0.995 * math.tanh(1.5)) ** 2, parameters[:3, 2].exp()
    deviations[:2] += FINEST
    covariance = (shared + (1 - shared) * torch.eye(3)) * deviations.outer(deviations)
    slopes = torch.linalg.solve(covariance[:2, :2], covariance[2, :2])
    mean = 0.3 + slopes @ (batch.features[0, 0, :2, 0] - parameters[:2, 1])
    variance = covariance[2, 2] - slopes @ covariance[2, :2]
    torch.testing.assert_close(informed[1:], torch.stack([mean, variance.log() / 2]))
    assert torch.equal(alone, parameters[5])
