"""Discrete control of a continuous task."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlgumbel.support.names import check_range

MAX_BINS = 10_000


class BinActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Turns a bounded `Box` action into one factor per entry, with `bins` even steps from its low to its high."""

    def __init__(self, env: gym.Env, bins: int = 5) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, bins=bins)
        gym.ActionWrapper.__init__(self, env)
        box = env.action_space
        if not isinstance(box, spaces.Box):
            raise ValueError(f"Only Box actions can be binned, and these are {box}. Leave out --bins or BinActions.")
        if not box.is_bounded():
            raise ValueError(f"Binning needs finite bounds, and {box} has none. Give the action space its bounds.")
        check_range("bins", bins, 2, MAX_BINS, whole=True)
        levels = np.linspace(box.low.ravel(), box.high.ravel(), bins, axis=-1, dtype=np.float64)
        self._levels = (levels if np.issubdtype(box.dtype, np.floating) else levels.round()).astype(box.dtype)
        self._entries, self._shape = np.arange(len(levels)), box.shape
        self.action_space = spaces.MultiDiscrete([bins] * len(levels))

    def action(self, action: Any) -> np.ndarray:
        return self._levels[self._entries, action].reshape(self._shape)
