"""Noise that an environment keeps for many steps, and that follows its state."""

import numpy as np
import torch
from torch import Tensor

LONGEST_HOLD = 100
_JITTER = 0.55
"""The share of a turn over which a held phase is drawn afresh at each step."""
_SWAY = 2.4
"""Two unlike states then lie about a quarter of a turn apart."""
_BELOW_TWO = 2 - 2**-22


class HeldNoise:
    """Gives each environment a random phase for each choice, and a random direction among the actor's features.

    It keeps both until its episode ends, or for `longest` steps. Where the policy is undecided, it then acts alike in
    like states, and finds rewards that take a habit, such as pumping a swing. This is state-dependent exploration
    (Rückstieß, Felder and Schmidhuber 2008) for Gumbel noise. Where the policy is decided, the noise changes nothing.
    """

    def __init__(self, n_envs: int, width: int, features: int, longest: int, rng: np.random.Generator) -> None:
        self.longest, self._rng = longest, rng
        self._ages = np.zeros(n_envs, dtype=int)
        self._phases, self.directions = np.zeros((n_envs, width), np.float32), np.zeros((n_envs, features), np.float32)
        self._jittered = np.zeros_like(self._phases)
        self._as_tensor = torch.from_numpy(self._jittered)
        self.advance(np.ones(n_envs, dtype=bool))

    def advance(self, ended: np.ndarray) -> None:
        self._ages += 1
        due = (ended | (self._ages >= self.longest)).nonzero()[0]
        if len(due):
            width, features = self._phases.shape[1], self.directions.shape[1]
            drawn = self._rng.random((len(due), width + features), np.float32)
            self._ages[due], self._phases[due] = 0, drawn[:, :width]
            self.directions[due] = (drawn[:, width:] - 0.5) * (_SWAY / features**0.5)

    def __call__(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        """The phases for this step, in turns. The next call writes over them."""
        self._rng.random(dtype=np.float32, out=self._jittered)
        self._jittered *= _JITTER
        self._jittered += self._phases
        return self._as_tensor if like.is_cpu else self._as_tensor.to(like.device)


def uniform_at(features: Tensor, directions: Tensor, phases: Tensor) -> Tensor:
    """Turn each phase by the state, and fold it into [0, 1). A uniform phase stays uniform, so a draw is exact."""
    turns = phases + (features * directions).sum(-1, keepdim=True)
    return (turns - turns.round()).abs() * _BELOW_TWO
