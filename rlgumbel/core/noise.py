"""Where a policy's uniform noise comes from."""

from collections.abc import Callable

import torch
from torch import Tensor

Noise = Callable[[tuple[int, ...], Tensor], Tensor]
"""Takes a shape and a tensor whose dtype and device to copy; returns uniform draws on [0, 1)."""


def noise_from(generator: torch.Generator | None) -> Noise:
    """Fresh draws from `generator`, or from torch's global one."""
    return lambda shape, like: torch.rand(shape, generator=generator, dtype=like.dtype, device=like.device)
