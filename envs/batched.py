"""A task's rules are written once, on a batch. These two classes serve them as one environment or as many."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

Info = dict[str, Any]


class BatchedTask(ABC):
    """Copies of a task whose episodes all last the same number of steps."""

    observation_space: gym.Space
    action_space: gym.Space

    @abstractmethod
    def reset(self, copies: int, rng: np.random.Generator) -> tuple[np.ndarray, Info]: ...

    @abstractmethod
    def step(
        self, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, bool, bool, Info]: ...


class SingleTask(gym.Env):
    task_class: type[BatchedTask]

    def __init__(self, **settings: Any) -> None:
        self.task = self.task_class(**settings)
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        observations, info = self.task.reset(1, self.np_random)
        return observations[0], _first(info)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        observations, rewards, terminated, truncated, info = self.task.step(np.asarray(action)[None], self.np_random)
        return observations[0], float(rewards[0]), terminated, truncated, _first(info)


def _first(info: Info) -> Info:
    return {key: values[0] for key, values in info.items()}


class VectorTask(VectorEnv):
    task_class: type[BatchedTask]

    def __init__(self, num_envs: int = 1, **settings: Any) -> None:
        self.task, self.num_envs = self.task_class(**settings), num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = self.task.observation_space, self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        observations, info = self.task.reset(self.num_envs, self.np_random)
        return observations, self._in_all(info)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        observations, rewards, terminated, truncated, info = self.task.step(np.asarray(actions), self.np_random)
        if terminated or truncated:
            final = {"final_obs": observations, "final_info": self._in_all(info)}
            observations, info = self.task.reset(self.num_envs, self.np_random)
            info |= final
        ended = np.full(self.num_envs, terminated), np.full(self.num_envs, truncated)
        return observations, rewards, *ended, self._in_all(info)

    def _in_all(self, info: Info) -> Info:
        """Gymnasium marks which copies have a key with `_key`."""
        return info | {f"_{key}": np.ones(self.num_envs, dtype=bool) for key in info}
