"""The linear layer that gives the parameters of mixtures."""

import torch
from torch import nn


class MixtureLayer(nn.Linear):
    """A linear layer that gives `count` mixtures, whose components start apart."""

    def __init__(self, width: int, components: int, count: int = 1) -> None:
        super().__init__(width, 3 * components * count)
        means = torch.linspace(-1.5, 1.5, components + 2)[1:-1]
        start = torch.cat([torch.zeros(components), means, torch.full((components,), -0.7)])
        with torch.no_grad():
            self.weight.mul_(0.1)
            self.bias.copy_(start.repeat(count))
        self.count = count

    @torch.no_grad()
    def widen(self, log_factor: float) -> None:
        """Add to the log deviation of every component."""
        self.bias.view(self.count, 3, -1)[:, 2] += log_factor

    @torch.no_grad()
    def even_out(self) -> None:
        """Give all components the same weight."""
        self.weight.view(self.count, 3, -1)[:, 0] = 0
        self.bias.view(self.count, 3, -1)[:, 0] = 0
