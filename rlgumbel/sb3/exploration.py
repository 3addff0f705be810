"""Gumbel noise that lasts for more than a step."""

import numpy as np
import torch
from torch import Tensor

_HOLD_EXPONENT = 2.0
_STEPS_BEFORE_HOLDING = 10_000
"""Holding blurs what one action is worth, so a task that is solved in this many steps is spared it."""


class HeldNoise:
    """A `Noise` with a row for each environment, which is kept for n steps with a chance in proportion to 1/n².

    Where the policy is undecided it then sticks to a choice, and finds rewards that take a long run of one
    action (Dabney, Ostrovski and Barreto 2021). Where it is decided, the noise changes nothing.
    """

    def __init__(self, n_envs: int, longest: int, rng: np.random.Generator) -> None:
        self._longest, self._rng = longest, rng
        self._steps_left = np.zeros(n_envs, dtype=int)
        self._held: np.ndarray | None = None

    def after_step(self, ended: np.ndarray, steps_taken: int) -> None:
        """A new episode starts with new noise."""
        self._steps_left[ended | (steps_taken < _STEPS_BEFORE_HOLDING)] = 0

    def __call__(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        fresh, due = self._rng.random(shape, np.float32), self._steps_left <= 0
        self._held = fresh if self._held is None else np.where(due[:, None], fresh, self._held)
        holds = np.minimum(self._rng.zipf(_HOLD_EXPONENT, len(due)), self._longest)
        self._steps_left = np.where(due, holds, self._steps_left) - 1
        return torch.as_tensor(self._held, dtype=like.dtype, device=like.device)
