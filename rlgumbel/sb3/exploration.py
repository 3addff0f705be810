"""Noise that an environment keeps for many steps, and that follows its state."""

import numpy as np
import torch
from torch import Tensor

LONGEST_HOLD = 64
_LOWEST_JITTER, _HIGHEST_JITTER = -0.4, 1.2
"""Drawn between these and clipped to a turn, so a quarter of holds have none. Staying at rest takes one of those."""
SWAY = 2.4
"""How far the state turns a phase. Two unlike states then lie about a third of a turn apart."""
_BELOW_TWO = 2 - 2**-22


class HeldNoise:
    """Gives each environment a random phase for each choice, a direction among the actor's features, and a jitter.

    It keeps them until its episode ends, or for `longest` steps. Where the policy is undecided, it then acts alike in
    like states, and finds rewards that take a habit, such as pumping a swing. This is the idea of SB3's
    state-dependent exploration (gSDE), for Gumbel noise. Where the policy is decided, the noise changes nothing.
    """

    def __init__(
        self, shape: tuple[int, int], features: int, sway: float, longest: int, rng: np.random.Generator
    ) -> None:
        (n_envs, width), reach = shape, sway / features**0.5
        self.longest, self._rng = longest, rng
        self._ages = np.zeros(n_envs, dtype=int)
        self._held = np.zeros((n_envs, width + features + 1), np.float32)
        self._phases, self.directions, self._jitters = np.split(self._held, [width, -1], axis=1)
        self._spans = np.repeat([1, reach, _HIGHEST_JITTER - _LOWEST_JITTER], [width, features, 1])
        self._lows = np.repeat([0, -reach / 2, _LOWEST_JITTER], [width, features, 1])
        self._jittered = np.zeros(shape, np.float32)
        self._as_tensor = torch.from_numpy(self._jittered)
        self.advance(np.ones(n_envs, dtype=bool))

    def advance(self, ended: np.ndarray) -> None:
        self._ages += 1
        due = (ended | (self._ages >= self.longest)).nonzero()[0]
        if len(due):
            self._ages[due] = 0
            self._held[due] = self._rng.random((len(due), len(self._spans))) * self._spans + self._lows
            np.minimum(np.maximum(self._jitters, 0), 1, out=self._jitters)

    def __call__(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        """The phases, each moved by a fresh share of its jitter, in turns. The next call writes over them."""
        self._rng.random(dtype=np.float32, out=self._jittered)
        self._jittered *= self._jitters
        self._jittered += self._phases
        return self._as_tensor if like.is_cpu else self._as_tensor.to(like.device)


def uniform_at(features: Tensor, directions: Tensor, phases: Tensor) -> Tensor:
    """Turn each phase by the state, and fold it into [0, 1). A uniform phase stays uniform, so a draw is exact."""
    turns = phases + (features * directions).sum(-1, keepdim=True)
    return (turns - turns.round()).abs() * _BELOW_TWO
