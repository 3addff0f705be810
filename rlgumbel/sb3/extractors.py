"""From raw observations to features: fixed preprocessing first, then a trainable extractor."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import Tensor, nn

from rlgumbel.core.actor_critic import Observations
from rlgumbel.core.attributes import registered
from rlgumbel.core.factors import Factors
from rlgumbel.core.normalization import Standardize
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.support.names import public

_NATURE_CNN_MINIMUM = 36


class _OneHot(nn.Module):
    start: Tensor

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        codec = ActionCodec(space)
        self.factors = Factors(codec.sizes)
        self.register_buffer("start", torch.tensor(codec.parts[0].start), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return self.factors.one_hot(values.long().reshape(-1, self.factors.count) - self.start)


class _Rescale(nn.Module):
    def __init__(self, divisor: float) -> None:
        super().__init__()
        self.divisor = divisor

    def forward(self, values: Tensor) -> Tensor:
        return values.float() if self.divisor == 1 else values.float() / self.divisor


class Preprocessor(nn.Module):
    """One-hots for discrete observations, 0 to 1 for images, and running standardisation for other numbers.

    Bits and three-axis grids keep their values.
    """

    steps: nn.ModuleList = registered()

    def __init__(self, space: spaces.Space, *, normalize_images: bool, normalize_observations: bool) -> None:
        super().__init__()
        leaves = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        self.keys = list(leaves) if isinstance(space, spaces.Dict) else None
        self.steps = nn.ModuleList(_step(leaf, normalize_images, normalize_observations) for leaf in leaves.values())

    def forward(self, observations: Any) -> Observations:
        if self.keys is None:
            (only,) = self.steps
            return only.forward(observations)
        return {key: step(observations[key]) for key, step in zip(self.keys, self.steps, strict=True)}

    def observe(self, observations: Any) -> None:
        batches = [observations] if self.keys is None else [observations[key] for key in self.keys]
        for step, batch in zip(self.steps, batches, strict=True):
            if isinstance(step, Standardize):
                step.observe(batch)


def _step(space: spaces.Space, normalize_images: bool, normalize_observations: bool) -> nn.Module:
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        return _OneHot(space)
    if not isinstance(space, (spaces.Box, spaces.MultiBinary)):
        raise ValueError(f"{type(space).__name__} observations are not supported. Turn them into arrays in a wrapper.")
    if is_image_space(space):
        return _Rescale(255 if normalize_images else 1)
    if normalize_observations and isinstance(space, spaces.Box) and space.dtype != bool and len(space.shape) != 3:
        return Standardize(space.shape)
    return _Rescale(1)


def extractor_space(space: spaces.Space) -> spaces.Space:
    """SB3's extractors size themselves from the space, and can read a `MultiDiscrete` with one axis only."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, extractor_space(child)) for key, child in space.spaces.items()])
    return spaces.MultiDiscrete(space.nvec.ravel()) if isinstance(space, spaces.MultiDiscrete) else space


@public
class SmallCNN(BaseFeaturesExtractor):
    """One 3×3 convolution and one dense layer, for grids too small for `NatureCNN` (Young and Tian 2019).

    The channels are the first axis, or the last if that is the shorter.
    """

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128, channels: int = 16) -> None:
        super().__init__(observation_space, features_dim)
        shape = observation_space.shape
        if len(shape) != 3:
            raise ValueError(f"A CnnPolicy needs observations with three axes, and these are {shape}. Use MlpPolicy.")
        self.channels_last = shape[-1] < shape[0]
        depth, height, width = np.roll(shape, 1 if self.channels_last else 0).tolist()
        self.layers = nn.Sequential(
            nn.Conv2d(depth, channels, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(channels * (height - 2) * (width - 2), features_dim),
            nn.ReLU(),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations.permute(0, 3, 1, 2) if self.channels_last else observations)


def default_extractor(space: spaces.Space, *, convolutional: bool) -> type[BaseFeaturesExtractor]:
    if isinstance(space, spaces.Dict):
        return CombinedExtractor
    if not convolutional:
        return FlattenExtractor
    return (
        NatureCNN if len(space.shape or ()) == 3 and sorted(space.shape or ())[1] >= _NATURE_CNN_MINIMUM else SmallCNN
    )
