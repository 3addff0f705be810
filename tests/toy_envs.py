"""Small environments whose right answers are known."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ZERO = np.zeros(1, np.float32)


class Match(gym.Env):
    """One step. The reward is the share of the action that equals `best`, and it must be in the space."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, action_space=None, best=None):
        self.action_space, self.best = (spaces.Discrete(3), 2) if action_space is None else (action_space, best)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ZERO, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        taken, best = (spaces.flatten(self.action_space, each) for each in (action, self.best))
        return ZERO, float(np.mean(taken == best)), True, False, {}


class Read(gym.Env):
    """One step. It shows one of two observations, and pays for saying which."""

    action_space = spaces.Discrete(2)

    def __init__(self, observation_space, first, second):
        self.observation_space, self.shown = observation_space, (first, second)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.which = self.np_random.integers(2)
        return self.shown[self.which], {}

    def step(self, action):
        return self.shown[self.which], float(action == self.which), True, False, {}


class Masked(gym.Env):
    """Two factors pay their index. The mask is random, is shown in the observation, and must be obeyed.

    The second factor is sometimes wholly masked, and then must be 0. So is everything after the last step.
    """

    action_space = spaces.MultiDiscrete([4, 3])

    def __init__(self, source="info", per_factor=False):
        self.source, self.per_factor = source, per_factor
        box = spaces.Box(0, 1, (7,), np.float32)
        self.observation_space = box
        if source == "observation":
            self.observation_space = spaces.Dict({"seen": box, "action_mask": spaces.MultiBinary(7)})
        if source == "method":
            self.action_masks = self.shown_mask

    def shown_mask(self):
        return (self.mask[:4].astype(np.int8), self.mask[4:].astype(np.int8)) if self.per_factor else self.mask

    def show(self):
        self.mask = self.np_random.random(7) < 0.5
        self.mask[self.np_random.integers(4)] = True
        self.mask &= self.t < 5
        seen = self.mask.astype(np.float32)
        if self.source == "observation":
            return {"seen": seen, "action_mask": self.mask.astype(np.int8)}, {}
        return seen, {"action_mask": self.shown_mask()} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def step(self, action):
        assert self.mask[action[0]], "illegal action"
        assert self.mask[4 + action[1]] if self.mask[4:].any() else action[1] == 0, "illegal action"
        regret = (
            np.flatnonzero(self.mask[:4]).max() - action[0] + np.flatnonzero(self.mask[4:]).max(initial=0) - action[1]
        )
        self.t += 1
        observation, info = self.show()
        return observation, -float(regret), self.t == 5, False, info


class Constant(gym.Env):
    """Pays 1 a step for four steps, with no clock in the observation."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, terminates=False):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return ZERO, {}

    def step(self, action):
        self.t += 1
        return ZERO, 1.0, self.t == 4 and self.terminates, self.t == 4 and not self.terminates, {}


class Cycle(gym.Env):
    """State 0 pays nothing and leads to state 1, which pays 1 and stays. Cut after `length` steps.

    With γ = 0.5 the values are 1 and 2. Bootstrapping from the next episode's first state would give less.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, length=2, terminates=False):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return 1, float(self.t > 1), over and self.terminates, over and not self.terminates, {}


class Faulty(Constant):
    """Fails on its `after`th step, if its seed is `seed`: with a NaN, an infinity, an exception or a dead process."""

    def __init__(self, fault, after=1, seed=None):
        super().__init__()
        self.fault, self.left, self.faulty_seed, self.armed = fault, after, seed, seed is None

    def reset(self, *, seed=None, options=None):
        self.armed = self.armed or (seed is not None and seed == self.faulty_seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.armed and self.left == 0:
            if self.fault == "raise":
                raise RuntimeError("the simulator broke")
            if self.fault == "die":
                os._exit(9)
            observation, reward = (ZERO + np.nan, reward) if self.fault == "observation" else (observation, np.inf)
        return observation, reward, *rest


ACTIONS = {
    "start": (spaces.Discrete(3, start=-1), -1),
    "unequal": (spaces.MultiDiscrete([2, 5, 3], start=[1, -2, 0]), np.array([2, 1, 0])),
    "axes": (spaces.MultiDiscrete([[2, 3], [3, 2]]), np.array([[1, 0], [2, 1]])),
    "bits": (spaces.MultiBinary([2, 2]), np.int8([[1, 0], [1, 1]])),
    "nested": (
        spaces.Dict(
            {"move": spaces.Discrete(3), "arms": spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2, start=5)])}
        ),
        {"move": 1, "arms": (np.int8([0, 1]), 6)},
    ),
}
_DARK = np.zeros((36, 36, 3), np.uint8)
_STRIPED = np.uint8(_DARK + [255, 0, 0] * (np.arange(36)[:, None, None] % 2))
OBSERVATIONS = {
    "discrete": ("MlpPolicy", spaces.Discrete(3, start=-1), -1, 1),
    "axes": ("MlpPolicy", spaces.MultiDiscrete([[2, 3]]), np.array([[0, 2]]), np.array([[0, 1]])),
    "tuple": ("MlpPolicy", spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (1,))]), (1, ZERO), (1, ZERO + 5)),
    "dict": (
        "MultiInputPolicy",
        spaces.Dict({"camera": spaces.Box(0, 255, _DARK.shape, np.uint8), "door": spaces.Discrete(2)}),
        {"camera": _DARK, "door": 0},
        {"camera": _DARK, "door": 1},
    ),
    "image": ("CnnPolicy", spaces.Box(0, 255, _DARK.shape, np.uint8), _DARK, _STRIPED),
    "grid": ("CnnPolicy", spaces.Box(0, 1, (6, 6, 3), bool), _DARK[:6, :6] > 0, _STRIPED[:6, :6] > 0),
}
