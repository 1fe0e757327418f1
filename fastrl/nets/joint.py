"""The default networks of algorithms that learn from a replay buffer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fastrl.nets.budget import spend_on_layers
from fastrl.nets.defaults import ACTIVATIONS, ImageFeatures
from fastrl.spaces.observations import ObservationLayout


class Joint(nn.Module):
    """An MLP on an observation, joined with `others` more numbers: an action, or a latent."""

    def __init__(
        self,
        layout: ObservationLayout,
        others: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        random: np.random.Generator,
    ) -> None:
        super().__init__()
        self.features = ImageFeatures(layout, random) if layout.has_images else nn.Flatten()
        width = others + getattr(self.features, "outputs", layout.features)
        self.layers = nn.Sequential()
        spend_on_layers(width, hidden, outputs)
        for size in hidden:
            self.layers.append(nn.Linear(width, size, dtype=torch.float32))
            self.layers.append(ACTIVATIONS[activation]())
            width = size
        self.layers.append(nn.Linear(width, outputs, dtype=torch.float32))

    def forward(self, obs: Tensor, other: Tensor | None = None) -> Tensor:
        x = self.features(obs)
        output: Tensor = self.layers(x if other is None else torch.cat([x, other], -1))
        return output


class VAE(nn.Module):
    """A conditional autoencoder of actions within ±1."""

    def __init__(self, encoder: Joint, decoder: Joint) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def encode(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log σ."""
        mean, log_std = self.encoder(obs, action).chunk(2, -1)
        return mean, log_std

    def decode(self, obs: Tensor, latent: Tensor) -> Tensor:
        return torch.tanh(self.decoder(obs, latent))


class Vector(nn.Module):
    """Learned numbers that depend on no input."""

    def __init__(self, size: int, start: float) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.full((size,), start, dtype=torch.float32))
