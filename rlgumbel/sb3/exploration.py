"""Gumbel noise that lasts for more than a step."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

LONGEST_HOLD = 50
_HOLD_EXPONENT = 2.0
_NUMBERS_AT_ONCE = 2**12


class HeldNoise:
    """A `Noise` with a row for each environment, which is kept for n steps with a chance in proportion to 1/n².

    Where the policy is undecided it then sticks to a choice, and finds rewards that take a long run of one
    action (Dabney, Ostrovski and Barreto 2021). Where it is decided, the noise changes nothing.
    """

    def __init__(self, shape: tuple[int, int], longest: int, rng: np.random.Generator) -> None:
        self.longest, self._rng = longest, rng
        self._step = 0
        self._due_at = np.zeros((shape[0], 1), dtype=int)
        self._held = np.zeros(shape, np.float32)
        self._as_tensor = torch.from_numpy(self._held)
        self._drawn: Iterator[tuple[np.ndarray, np.ndarray]] = iter(())

    def renew(self, ended: np.ndarray) -> None:
        """A new episode starts with new noise."""
        self._due_at[ended] = 0

    def __call__(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        """The next call writes over the result."""
        self._step += 1
        fresh, ends = next(self._drawn, None) or self._draw_ahead()
        due = self._due_at <= self._step
        np.copyto(self._held, fresh, where=due)
        np.copyto(self._due_at, ends, where=due)
        return self._as_tensor if like.is_cpu else self._as_tensor.to(like.device)

    def _draw_ahead(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the coming steps, new noise and the step at which it would end. Returns the first."""
        steps = max(1, _NUMBERS_AT_ONCE // self._held.size)
        holds = np.minimum(self._rng.zipf(_HOLD_EXPONENT, (steps, *self._due_at.shape)), self.longest)
        ends = holds + np.arange(self._step, self._step + steps)[:, None, None]
        self._drawn = zip(self._rng.random((steps, *self._held.shape), np.float32), ends, strict=True)
        return next(self._drawn)
