"""The one wrapper between an algorithm and its environments: it decodes actions, finds masks and checks for NaN."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecTransposeImage,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from rlgumbel.core.actor_critic import map_leaves
from rlgumbel.sb3.vector_adapter import VectorAdapter
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.spaces.lookup import make_env
from rlgumbel.spaces.observations import MASK_KEY, Arrays, first_non_finite_row, has_mask_key, keyed
from rlgumbel.support.names import check_range

_MASK_METHOD = "action_masks"


class FactoredVecEnv(VecEnvWrapper):
    """Keeps `masks`, flat (envs, width), for the latest observations; `None` if the environment has none.

    They come from the first of: an `"action_mask"` observation key, an `action_masks()` method and
    `info["action_mask"]`. All three are served as `action_masks`, where sb3-contrib looks for them.
    """

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.codec = ActionCodec(self.action_space)
        self.masks: np.ndarray | None = None
        self.steps_taken = 0
        self._normalizer = unwrap_vec_normalize(venv)
        self._in_observation = has_mask_key(self.observation_space)
        self._in_method = venv.has_attr(_MASK_METHOD)
        self._in_info = False
        if self._in_observation and self._normalizer and MASK_KEY in getattr(self._normalizer, "obs_rms", ()):
            raise ValueError(f"VecNormalize would rescale the {MASK_KEY!r} key. Leave it out of norm_obs_keys.")

    def reset(self) -> VecEnvObs:
        observations = self.venv.reset()
        self._check("observation", self._original(observations))
        self.masks = self._find_masks(observations, self.unwrapped.reset_infos)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.steps_taken += self.num_envs
        self._check("observation", self._original(observations))
        self._check("reward", self._normalizer.get_original_reward() if self._normalizer else rewards)
        current = list(infos)
        for index in dones.nonzero()[0]:
            current[index] = self.unwrapped.reset_infos[index]
        self.masks = self._find_masks(observations, current)
        return observations, rewards, dones, infos

    def successors(self, observations: VecEnvObs, dones: np.ndarray, infos: list[dict]) -> tuple[Arrays, Any]:
        """The observations and masks that the last step led to. Where an episode ended, they are its own last."""
        reached, masks = keyed(observations, self.observation_space), self.masks
        ended = dones.nonzero()[0]
        if not len(ended):
            return reached, masks
        reached, masks = map_leaves(np.copy, reached), map_leaves(np.copy, masks)
        for index in ended:
            if "terminal_observation" not in infos[index]:  # Optional in SB3, for a task with no time limit.
                continue
            final: Any = keyed(infos[index]["terminal_observation"], self.observation_space)
            if isinstance(reached, dict):
                for key, array in reached.items():
                    array[index] = final[key]
            else:
                reached[index] = final
            if masks is not None:
                mask = final[MASK_KEY] if self._in_observation else infos[index].get(MASK_KEY)
                masks[index] = True if mask is None else self.codec.masks([mask])[0]
        self._check("observation", reached)
        return reached, masks

    def _original(self, observations: VecEnvObs) -> Arrays:
        """What the environment itself returned. `VecNormalize` would spread one NaN to every environment."""
        return keyed(self._normalizer.get_original_obs() if self._normalizer else observations, self.observation_space)

    def _check(self, kind: str, batch: Arrays) -> None:
        index = first_non_finite_row(batch)
        if index is not None:
            raise ValueError(
                f"Environment {index} returned a NaN or infinite {kind} at step {self.steps_taken}. "
                "Nothing was learned from it; fix the environment."
            )

    def _find_masks(self, observations: Any, infos: list[dict]) -> np.ndarray | None:
        if self._in_observation:
            return self.codec.masks(observations[MASK_KEY])
        if self._in_method:
            return self.codec.masks(self.venv.env_method(_MASK_METHOD))
        self._in_info = self._in_info or any(MASK_KEY in info for info in infos)
        if not self._in_info:
            return None
        everything = np.ones(self.codec.width, dtype=bool)
        return self.codec.masks([info.get(MASK_KEY, everything) for info in infos])

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == _MASK_METHOD or self.venv.has_attr(attr_name)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != _MASK_METHOD:
            return self.venv.env_method(method_name, *args, indices=indices, **kwargs)
        masks = np.ones((self.num_envs, self.codec.width), dtype=bool) if self.masks is None else self.masks
        return [masks[index] for index in self._get_indices(indices)]


def wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> FactoredVecEnv:
    """Wrap an environment, a `VecEnv` or a Gymnasium vector environment as SB3 would, and then in ours."""
    if isinstance(env, FactoredVecEnv):
        return env
    if isinstance(env, VectorEnv):
        env = VectorAdapter(env)
    return FactoredVecEnv(BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper))


def vectorised(env: Any, count: int) -> Any:
    """`count` copies of an environment that is given by its id. Any other is left as it is."""
    if not isinstance(env, str):
        return env
    check_range("n_envs", count, 1, whole=True)
    return make_vec_env(make_env, count, env_kwargs={"text": env})


def transposed_images(env: VecEnv) -> list[str]:
    """The inputs whose channels SB3 moves first. An exported policy takes them as the environment gives them."""
    wrapper = unwrap_vec_wrapper(env, VecTransposeImage)
    if wrapper is None or wrapper.skip:
        return []
    return getattr(wrapper, "image_space_keys", ["observation"])
