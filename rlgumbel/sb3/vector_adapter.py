"""Gymnasium's vector environments behind SB3's `VecEnv` interface."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

RESET_STEP = "reset_step"
"""The `info` key of a step that only reset its environment: it ignored the action, and is no transition."""


class VectorAdapter(VecEnv):
    """Serves all three of Gymnasium's autoreset modes, and reports episodes as SB3's `Monitor` does."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        # Sync and async vector environments share one metadata dictionary with every other copy of their task.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._started = time.time()
        self._start_episodes()

    def _start_episodes(self) -> None:
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, dtype=int)
        self._resetting = np.zeros(self.num_envs, dtype=bool)

    def reset(self) -> VecEnvObs:
        observations, info = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._start_episodes()
        self.reset_infos = self._split(info)
        return _copied(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions: Any = actions
        if actions.dtype == object:
            batch: Any = create_empty_array(self.action_space, self.num_envs)
            self._actions = concatenate(self.action_space, actions, batch)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        observations, dones, infos = _copied(observations), terminated | truncated, self._split(info)
        self._returns += rewards
        self._lengths += ~self._resetting
        for index in self._resetting.nonzero()[0]:
            infos[index][RESET_STEP] = True
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = dones.copy()
        if dones.any():
            observations = self._end_episodes(observations, dones, terminated, infos)
        return observations, np.array(rewards, dtype=np.float32), dones, infos

    def _end_episodes(self, observations: Any, dones: np.ndarray, terminated: np.ndarray, infos: list[dict]) -> Any:
        is_array = isinstance(observations, np.ndarray)
        rows = observations if is_array else list(iterate(self.env.observation_space, observations))
        reset_infos = infos
        if self._mode == AutoresetMode.DISABLED:
            observations, info = self.env.reset(options={"reset_mask": dones.copy()})
            observations, reset_infos = _copied(observations), self._split(info)
        for index in dones.nonzero()[0]:
            self.reset_infos[index] = reset_infos[index]
            final_observation = infos[index].pop("final_obs", rows[index])
            infos[index] = infos[index].pop("final_info", infos[index]) | {
                "terminal_observation": final_observation,
                "TimeLimit.truncated": not terminated[index],
                "episode": {"r": self._returns[index], "l": self._lengths[index], "t": time.time() - self._started},
            }
        self._returns[dones], self._lengths[dones] = 0, 0
        return observations

    def _split(self, info: dict[str, Any]) -> list[dict[str, Any]]:
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for key, values in info.items():
            if not (key.startswith("_") and key[1:] in info):
                rows = self._split(values) if isinstance(values, dict) else values
                for index in np.flatnonzero(info.get(f"_{key}", np.ones(self.num_envs))):
                    infos[index][key] = rows[index]
        return infos

    def close(self) -> None:
        self.env.close()

    def has_attr(self, attr_name: str) -> bool:
        # Asking an async worker for an attribute that it lacks would end that worker.
        if hasattr(self.env.unwrapped, "call"):
            return bool(self.env_method("has_wrapper_attr", attr_name)[0])
        return hasattr(self.env.unwrapped, attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if hasattr(self.env.unwrapped, "call"):
            return self.env_method("get_wrapper_attr", attr_name, indices=indices)
        return [getattr(self.env.unwrapped, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("Set attributes on the Gymnasium vector environment itself: it is this one's .env.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        base: Any = self.env.unwrapped
        call = getattr(base, "call", None)
        results = call(method_name, *args, **kwargs) if call else getattr(base, method_name)(*args, **kwargs)
        return [results[index] for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _copied(observations: Any) -> Any:
    """A vector environment may write the next observations into the same arrays."""
    if isinstance(observations, dict):
        return {key: _copied(value) for key, value in observations.items()}
    return tuple(map(_copied, observations)) if isinstance(observations, tuple) else np.array(observations)
