"""SB3's evaluation, with the environment's action masks passed on. SB3's own helpers pass none."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from rlgumbel.sb3.vec_env import FactoredVecEnv, wrap_env


class _Masked:
    """A model whose `predict` gets the current masks of `env`."""

    def __init__(self, model: Any, env: FactoredVecEnv) -> None:
        self._model, self._env = model, env
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        masks = self._env.masks
        if masks is None:
            return self._model.predict(observation, *args, **kwargs)
        if self._takes_masks:
            kwargs["action_masks"] = masks
        actions, state = self._model.predict(observation, *args, **kwargs)
        if not self._env.codec.are_legal(actions, masks):
            raise ValueError("The policy chose an action that the environment's mask forbids. It must obey the mask.")
        return actions, state


def evaluate(model: Any, env: Any, episodes: int = 10, *, deterministic: bool = True, **options: Any) -> np.ndarray:
    """The return of each of `episodes` episodes. Other options go to SB3's `evaluate_policy`."""
    wrapped = wrap_env(env)
    masked: Any = _Masked(model, wrapped)
    returns, _ = evaluate_policy(masked, wrapped, episodes, deterministic, return_episode_rewards=True, **options)
    return np.array(returns, dtype=float)


class MaskedEvalCallback(EvalCallback):
    """SB3's `EvalCallback`, for environments with masks in a method or in `info`."""

    eval_env: FactoredVecEnv

    def __init__(self, eval_env: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(wrap_env(eval_env), *args, **kwargs)

    @property
    def training_env(self) -> VecEnv:
        # SB3 copies normalisation statistics between two stacks of wrappers, which must match.
        return self._stack

    def _init_callback(self) -> None:
        self._stack = wrap_env(self.model.env)
        super()._init_callback()
        self.model = _Masked(self.model, self.eval_env)  # type: ignore[assignment]


class FunctionPolicy:
    """A function from one observation to one action, with SB3's `predict`.

    If the function has an `action_mask` parameter, it gets the flat mask.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_mask = "action_mask" in inspect.signature(function).parameters

    def predict(self, observation: Any, state: Any = None, action_masks: Any = None, **_: Any) -> tuple[Any, Any]:
        rows: Any = observation
        if isinstance(observation, dict):
            rows = [dict(zip(observation, row, strict=True)) for row in zip(*observation.values(), strict=True)]
        elif isinstance(observation, tuple):
            rows = list(zip(*observation, strict=True))
        actions = np.empty(len(rows), dtype=object)
        for index, row in enumerate(rows):
            mask = {"action_mask": None if action_masks is None else action_masks[index]} if self._takes_mask else {}
            actions[index] = self._function(row, **mask)
        return actions, state
