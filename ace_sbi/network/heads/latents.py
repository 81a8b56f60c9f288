"""`LatentHead`: the joint distribution of the latents, as an autoregressive chain."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ...variables import Schema
from ..distributions import Classes, Mixture
from .mixture import MixtureLayer

Choose = Callable[[int, Mixture | Classes], Tensor]


class LatentHead(nn.Module):
    """The joint distribution of the latents, as a chain of one-dimensional conditionals.

    Each latent's token is added to the messages of the latents before it, so drawing many
    joint samples needs one pass of the transformer and only this light head for each draw.

    A token may end in a shift and a log scale. Its latent is then modelled in those units.
    """

    def __init__(self, schema: Schema, width: int, components: int) -> None:
        super().__init__()
        self.width, self.components = width, components
        self.classes = [latent.num_classes for latent in schema.latents]
        self.read = nn.Linear(width, 3 * width)
        self.pool = nn.Linear(width, width, bias=False)
        self.relay = nn.Linear(width, width, bias=False)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.mixture = MixtureLayer(width, components)
        discrete = {str(i): count for i, count in enumerate(self.classes) if count}
        self.logits = nn.ModuleDict({i: nn.Linear(width, n) for i, n in discrete.items()})
        self.class_messages = nn.ModuleDict(
            {i: nn.Embedding(n, width) for i, n in discrete.items()}
        )

    def forward(self, tokens: Tensor, z: Tensor) -> Tensor:
        """Score all conditionals at once: tokens (B, L, width) and z (B, S, L) give (B, S, L).

        A latent that is NaN sends no message and scores 0.
        """
        start, slope, shift = (part[:, None] for part in self._read(tokens))
        present, z = ~z.isnan(), z.nan_to_num()
        affine = self._affine(tokens)
        signals = torch.addcmul(shift, slope, z[..., None])
        for name in self.class_messages:
            i = int(name)
            signals[:, :, i] = self._signal(i, slope[:, :, i], shift[:, :, i], z[..., i])
        messages = self._message(signals) * present[..., None]
        earlier = messages.new_ones(z.shape[-1], z.shape[-1]).tril(-1)
        hidden = self._hidden(start + earlier @ messages)
        scores = (
            self._mixture(hidden, None if affine is None else affine[..., None, :])
            .log_prob(z)
            .clone()
        )
        for name in self.logits:
            i = int(name)
            scores[..., i] = self._conditional(i, hidden[:, :, i], None).log_prob(z[..., i])
        return scores * present

    def ancestral(self, tokens: Tensor, choose: Choose, count: int | None = None) -> Tensor:
        """Run an ancestral pass over the conditionals, and return the chosen values (B, S, L).

        `choose(i, conditional)` gives values (B, S) of latent i, by a draw or otherwise.
        With `count`, it ends after that many latents.
        """
        start, slope, shift = (part[:, :, None].unbind(1) for part in self._read(tokens))
        chosen: list[Tensor] = []
        state, affine = start[0], self._affine(tokens)
        for i in range(count or len(self.classes)):
            if i:
                signal = self._signal(i - 1, slope[i - 1], shift[i - 1], chosen[-1])
                state = self._message(signal).add_(state + (start[i] - start[i - 1]))
            own = None if affine is None else affine[..., i, None]
            chosen.append(choose(i, self._conditional(i, self._hidden(state), own)).to(tokens))
        return torch.stack(chosen, -1)

    def _read(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens, affine = tokens[..., : self.width], tokens[..., self.width :]
        start, slope, shift = self.read(tokens).chunk(3, -1)
        if affine.numel():  # A message then carries the latent's residual.
            slope = slope * (-affine[..., 1:]).exp()
            shift = shift - slope * affine[..., :1]
        return start + self.pool(tokens.mean(1, keepdim=True)), slope, shift

    def _affine(self, tokens: Tensor) -> Tensor | None:
        """Return the terms and the factors (2, 3 K, B, L) that shift and scale a mixture."""
        if tokens.shape[-1] == self.width:
            return None
        shift, log_scale = tokens[..., -2], tokens[..., -1]
        zero = torch.zeros_like(shift)
        parts = torch.stack([zero, shift, log_scale, zero + 1, log_scale.exp(), zero + 1])
        return parts.repeat_interleave(self.components, 0).unflatten(0, (2, -1))

    def _signal(self, i: int, slope: Tensor, shift: Tensor, z: Tensor) -> Tensor:
        if self.classes[i]:
            return shift + self.class_messages[str(i)](z.long())
        return torch.addcmul(shift, slope, z[..., None])

    def _message(self, signal: Tensor) -> Tensor:
        return self.relay(silu(signal)).add_(signal)

    def _hidden(self, state: Tensor) -> Tensor:
        hidden = silu(state)
        for layer in self.hidden:
            hidden = silu(layer(hidden)).add_(hidden)
        return hidden

    def _conditional(self, i: int, hidden: Tensor, affine: Tensor | None) -> Mixture | Classes:
        if self.classes[i]:
            return Classes(self.logits[str(i)](hidden).movedim(-1, 0))
        return self._mixture(hidden, affine)

    def _mixture(self, hidden: Tensor, affine: Tensor | None) -> Mixture:
        parameters = _components_first(self.mixture, hidden)
        return Mixture(parameters if affine is None else affine[0].addcmul(parameters, affine[1]))


def _components_first(layer: nn.Linear, hidden: Tensor) -> Tensor:
    """Apply a layer to (..., width), giving (outputs, ...) without a copy."""
    outputs = torch.addmm(layer.bias[:, None], layer.weight, hidden.flatten(0, -2).T)
    return outputs.view(-1, *hidden.shape[:-1])
