"""The algorithms that a run can use, ours and the baselines: their settings, and how to build and load them."""

import inspect
import tomllib
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from rlgumbel.experiments.config import RunConfig, Settings, merged
from rlgumbel.experiments.running.environments import Task
from rlgumbel.sb3.algorithm import GumbelAlgorithm
from rlgumbel.sb3.evaluation import FunctionPolicy
from rlgumbel.sb3.vec_env import wrap_env
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.support.names import Call, choose, import_extra, import_object


class Algorithm(NamedTuple):
    path: str
    tuned: str | None = None
    """Its file in `configs/tuned`."""
    obeys_masks: bool = False

    @property
    def ours(self) -> bool:
        return self.path.startswith("rlgumbel:")

    def cls(self) -> type[BaseAlgorithm]:
        if self.path.startswith("sb3_contrib:"):
            import_extra("sb3_contrib", "contrib")
        return import_object(self.path)


ALGORITHMS = {
    "gumbel_ac": Algorithm("rlgumbel:GumbelAC", obeys_masks=True),
    "gumbel_sac": Algorithm("rlgumbel:GumbelSAC", obeys_masks=True),
    "reinforce": Algorithm("stable_baselines3:A2C"),
    "a2c": Algorithm("stable_baselines3:A2C", "a2c"),
    "ppo": Algorithm("stable_baselines3:PPO", "ppo"),
    "dqn": Algorithm("stable_baselines3:DQN", "dqn"),
    "maskable_ppo": Algorithm("sb3_contrib:MaskablePPO", "ppo", obeys_masks=True),
}

_SET_BY_THE_RUN = {"env", "seed", "device", "verbose", "tensorboard_log", "estimator", "temperature", "critic"}
_EPISODE_LIMIT_IF_NONE = 1000


def resolve_algo(text: str) -> str:
    """The one spelling of an algorithm's name, or of `module:function` for a policy written by hand."""
    return str(Call.parse(text)) if ":" in text else choose("algorithm", text, ALGORITHMS)


def is_ours(algo: str) -> bool:
    return algo in ALGORITHMS and ALGORITHMS[algo].ours


def tuned_settings(algo: str, env: str) -> Settings:
    """RL Zoo's settings for a baseline on `env`, with the `zoo_steps` that they were tuned for; or nothing."""
    name = ALGORITHMS[algo].tuned
    if name is None:
        return {}
    return tomllib.loads((resources.files("rlgumbel.configs") / "tuned" / f"{name}.toml").read_text()).get(env, {})


def resolve_settings(algo: str, env: str, task: Task, given: Settings) -> Settings:
    """Every setting of `algo`: its defaults, then RL Zoo's for a baseline, then the user's."""
    if algo not in ALGORITHMS:
        return {}
    _check_fits(algo, env, task)
    classes: list[type] = [ALGORITHMS[algo].cls(), *([GumbelAlgorithm] if is_ours(algo) else [])]
    parameters = [each for cls in classes for each in inspect.signature(cls).parameters.values()]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    settings = {name: value for name, value in defaults.items() if name[0] != "_" and name not in _SET_BY_THE_RUN}
    settings |= {"policy": _default_policy(task.observation_space), "n_envs": getattr(classes[0], "default_n_envs", 1)}
    if not is_ours(algo):
        settings["normalize"] = False
    if algo == "reinforce":
        # A2C's own step size is for an update every 5 steps, and barely moves with one an episode.
        settings |= {"gae_lambda": 1.0, "n_steps": task.episode_limit or _EPISODE_LIMIT_IF_NONE}
        settings |= {"learning_rate": 3e-3, "normalize_advantage": True, "use_rms_prop": False}
    settings |= {key: value for key, value in tuned_settings(algo, env).items() if key != "zoo_steps"}
    given = {choose(f"setting of {algo}", key, settings): value for key, value in given.items()}
    # A count typed as 1e5 arrives as a float.
    counts = {key for key, value in given.items() if isinstance(value, float) and value >= 1 and value.is_integer()}
    return merged(settings, given | {key: int(given[key]) for key in counts if not isinstance(settings[key], float)})


def _default_policy(space: spaces.Space) -> str:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) else "MlpPolicy"


def _check_fits(algo: str, env: str, task: Task) -> None:
    if task.masked and not ALGORITHMS[algo].obeys_masks:
        raise ValueError(f"{env} has action masks, and {algo} would ignore them. Use the baseline maskable_ppo.")
    if is_ours(algo):
        return
    part = ActionCodec(task.action_space).parts[0]
    if part.path or part.start.any() or len(part.space.shape or ()) > 1:
        raise ValueError(
            f"{algo} cannot act in {task.action_space}. Leave it out, or flatten the actions in a wrapper."
        )
    if algo == "dqn" and not isinstance(task.action_space, spaces.Discrete):
        raise ValueError(
            f"dqn needs one Discrete action, and {env} has {len(task.sizes)} factors. Use the baseline ppo."
        )
    if isinstance(task.observation_space, spaces.Tuple):
        raise ValueError(f"{algo} cannot read Tuple observations. Add --wrappers FlattenObservation.")


def _live(key: str, value: Any) -> Any:
    """Turn the text that a config can hold into the schedule or class that it stands for."""
    if isinstance(value, dict):
        return {inner: _live(inner, item) for inner, item in value.items()}
    if not isinstance(value, str):
        return value
    if value.startswith("lin_"):
        return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0)
    if ":" in value:
        return import_object(value)
    home = {"activation_fn": torch.nn, "optimizer_class": torch.optim}.get(key)
    return getattr(home, choose(key, value, filter(str.isidentifier, dir(home)))) if home else value


def _stack(run: RunConfig, envs: VecEnv, statistics: Path | None) -> VecEnv:
    if run.settings.get("normalize"):
        envs = (
            VecNormalize.load(str(statistics), envs) if statistics else VecNormalize(envs, gamma=run.settings["gamma"])
        )
    return wrap_env(envs) if ALGORITHMS[run.algo].obeys_masks else envs


def build_model(run: RunConfig, envs: VecEnv) -> BaseAlgorithm:
    settings = {key: _live(key, value) for key, value in run.settings.items() if key not in ("n_envs", "normalize")}
    if is_ours(run.algo):
        settings |= {"estimator": run.estimator, "temperature": run.temperature, "critic": run.critic}
    return ALGORITHMS[run.algo].cls()(env=_stack(run, envs, None), seed=run.seed, device=run.device, **settings)


def load_model(run: RunConfig, path: Path, envs: VecEnv | None, statistics: Path | None = None) -> BaseAlgorithm:
    stack = None if envs is None else _stack(run, envs, statistics)
    return ALGORITHMS[run.algo].cls().load(path, stack, device="auto" if envs is None else run.device)


def function_policy(algo: str) -> FunctionPolicy:
    call = Call.parse(algo)
    function = import_object(call.name)
    if not callable(function):
        raise ValueError(f"The baseline {algo} must be a function from an observation to an action.")
    return FunctionPolicy(partial(function, **call.kwargs))
