"""The environments of a run."""

from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from rlgumbel.envs import BinActions
from rlgumbel.experiments.config import RunConfig
from rlgumbel.sb3.vec_env import wrap_env
from rlgumbel.spaces.lookup import make_env
from rlgumbel.support.names import build

EVALUATION_STEP_LIMIT = 10_000
"""Ends evaluation episodes of a task with no time limit of its own, where a greedy policy may loop for ever."""
_EVALUATION_COPIES = 50


class Task(NamedTuple):
    """What planning needs to know about an environment."""

    observation_space: gym.Space
    action_space: gym.Space
    sizes: list[int]
    masked: bool
    episode_limit: int | None
    threshold: float | None


def wrapped_env(env: str, wrappers: list[str], bins: int | None, **options: Any) -> gym.Env:
    made = make_env(env, **options)
    for wrapper in wrappers:
        made = build("wrapper", wrapper if ":" in wrapper else f"gymnasium.wrappers:{wrapper}", {}, made)
    return made if bins is None else BinActions(made, bins)


def inspect_task(env: str, wrappers: list[str], bins: int | None) -> Task:
    with closing(wrapped_env(env, wrappers, bins)) as made:
        try:
            vector = wrap_env(made)
        except (ValueError, NotImplementedError) as error:
            raise ValueError(f"{env}: {error}") from error
        vector.reset()
    threshold = getattr(made.unwrapped.spec, "reward_threshold", None)
    masked = vector.masks is not None
    return Task(made.observation_space, made.action_space, vector.codec.sizes, masked, _limit(made), threshold)


def _limit(env: gym.Env) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def training_envs(run: RunConfig) -> VecEnv:
    return make_vec_env(lambda: wrapped_env(run.env, run.wrappers, run.bins), run.settings["n_envs"])


def evaluation_envs(run: RunConfig, episodes: int, **options: Any) -> VecEnv:
    def make() -> gym.Env:
        env = wrapped_env(run.env, run.wrappers, run.bins, **options)
        return env if _limit(env) else gym.wrappers.TimeLimit(env, EVALUATION_STEP_LIMIT)

    return make_vec_env(make, min(episodes, _EVALUATION_COPIES))
