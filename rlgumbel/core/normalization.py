"""Running statistics that make learning indifferent to the units of observations and rewards."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rlgumbel.core.attributes import registered
from rlgumbel.core.returns import discounted_sums

_CLIP = 10.0


class Standardize(nn.Module):
    """Subtracts the mean and divides by the deviation of all that `observe` has seen."""

    count: Tensor
    mean: Tensor = registered()
    variance: Tensor
    scale: Tensor = registered()

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def observe(self, batch: Tensor) -> None:
        variance, mean = torch.var_mean(batch.float(), 0, correction=0)
        share = len(batch) / int(self.count.add_(len(batch)))
        shift = mean - self.mean
        self.mean.add_(shift, alpha=share)
        self.variance.lerp_(variance, share).addcmul_(shift, shift, value=share * (1 - share))
        # An entry that has never varied has no unit yet, and is left unscaled.
        varied = self.variance > (1e-6 * self.mean).square()
        self.scale.copy_(torch.where(varied, self.variance.rsqrt(), 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return values.float().sub(self.mean).mul_(self.scale).clamp_(-_CLIP, _CLIP)


class ReturnScale(nn.Module):
    """Divides rewards by the root mean square of the discounted return so far, which keeps values near 1."""

    count: Tensor
    size: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("size", torch.zeros(()))
        self._carried: np.ndarray | float = 0.0

    def start_episodes(self) -> None:
        self._carried = 0.0

    def observe(self, rewards: np.ndarray, carries: np.ndarray) -> None:
        """Shapes are (time, envs). `carries` is γ, or 0 where an episode ends."""
        terms = rewards.astype(float)
        terms[0] += self._carried
        returns = discounted_sums(terms[::-1], carries[np.arange(len(terms) - 2, -2, -1)])
        self._carried = returns[0] * carries[-1]
        before = int(self.count)
        squares = before * float(self.size) ** 2 + np.vdot(returns, returns)
        self.count.fill_(before + returns.size)
        self.size.fill_(math.sqrt(squares / (before + returns.size)))

    @property
    def unit(self) -> float:
        """The reward that the critic counts as 1."""
        return float(self.size) or 1.0
