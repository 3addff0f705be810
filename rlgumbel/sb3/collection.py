"""Stepping the environments into a buffer, under SB3's contract with callbacks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from rlgumbel.core.actor_critic import Observations
from rlgumbel.core.noise import Noise
from rlgumbel.sb3.buffers import Columns, TransitionBuffer
from rlgumbel.sb3.exploration import SWAY, HeldNoise, uniform_at
from rlgumbel.sb3.policies import MlpPolicy
from rlgumbel.sb3.vec_env import FactoredVecEnv, wrap_env
from rlgumbel.sb3.vector_adapter import RESET_STEP
from rlgumbel.spaces.observations import keyed


class Collecting(BaseAlgorithm):
    """The side of an algorithm that faces its environments."""

    policy: MlpPolicy
    env: FactoredVecEnv | None
    _last_masks: np.ndarray | None = None

    _wrap_env = staticmethod(wrap_env)

    def get_env(self) -> VecEnv | None:
        """The environments without our wrapper, so that callbacks see the stack that the user built."""
        return None if self.env is None else self.env.venv

    def _setup_collection(self, longest_hold: int, rng: np.random.Generator) -> None:
        head = self.policy.networks.head
        # One numbered state is no more like its neighbour than any other, so following it would only break up a run.
        sway = 0.0 if isinstance(self.observation_space, spaces.Discrete) else SWAY
        shape = self.n_envs, head.factors.width
        self._exploration = HeldNoise(shape, head.linear.in_features, sway, longest_hold, rng)
        self._act: Callable[..., Tensor] = self._explore
        """`_explore`, or a traced form of it."""

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        before = self._last_obs
        result = super()._setup_learn(*args, **kwargs)
        assert self.env is not None
        if self._last_obs is not before:
            self._last_masks = self.env.masks
        self.env.steps_taken = self.num_timesteps
        return result

    def _collect(self, env: Any, callback: BaseCallback, buffer: TransitionBuffer, n_rows: int) -> bool:
        """Step every environment `n_rows` times. Returns false if a callback asked to stop."""
        self.policy.set_training_mode(False)
        tensors, noise = self.policy.tensors, self._exploration
        callback.on_rollout_start()
        for n_steps in range(n_rows):  # noqa: B007 (callbacks read SB3's names from the locals)
            observations = keyed(self._last_obs, self.observation_space)
            inputs = tensors(observations), tensors(self._last_masks), tensors(noise.directions)
            indices = self._act(*inputs, noise).numpy(force=True)
            actions = env.codec.decode(indices)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            self._update_info_buffer(infos, dones)
            next_observations, next_masks = env.successors(new_obs, dones, infos)
            if next_masks is not None:
                self.policy.needs_masks.fill_(True)
            callback.update_locals(locals())
            keep_going = callback.on_step()

            n_ended = int(np.count_nonzero(dones))
            step: Columns = {
                "observations": observations,
                "actions": indices.astype(np.int32),
                "rewards": rewards.astype(np.float32, copy=False),
                "next_observations": next_observations,
                "terminated": dones & [not info.get("TimeLimit.truncated") for info in infos] if n_ended else dones,
                "ended": dones,
                "real": np.array([RESET_STEP not in info for info in infos]),
            }
            if next_masks is not None:
                step["masks"] = np.ones_like(next_masks) if self._last_masks is None else self._last_masks
                step["next_masks"] = next_masks
            self._store(buffer, step)
            self._last_obs, self._last_masks, self._last_episode_starts = new_obs, env.masks, dones
            noise.advance(dones)
            self._episode_num += n_ended
            if not keep_going:
                return False
        callback.on_rollout_end()
        return True

    @torch.inference_mode()
    def _explore(self, observations: Observations, masks: Tensor | None, directions: Tensor, phases: Noise) -> Tensor:
        networks = self.policy.networks
        hidden = networks.hidden(self.policy.preprocessor(observations))
        policy = networks.head.unchecked(hidden, masks, lambda *like: uniform_at(hidden, directions, phases(*like)))
        return policy.sample()

    def _store(self, buffer: TransitionBuffer, step: Columns) -> None:
        buffer.add(step)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_exploration", "_act"]
