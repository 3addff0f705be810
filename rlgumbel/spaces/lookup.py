"""From the text that names an environment to the environment."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from rlgumbel.support.names import Call, choose, import_extra, import_object, install_hint

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def resolve_env(text: str) -> str:
    """The one spelling of `CartPole-v1`, `rlgumbel/Team-v0(factors=64)` or `my_module:MyEnv(size=3)`."""
    call = Call.parse(text)
    if ":" in call.name:
        return str(call)
    importlib.import_module("rlgumbel.envs")
    if call.name.lower().startswith("minatar/") and not any(name.startswith("MinAtar/") for name in gym.registry):
        import_extra("minatar.gym", "minatar").register_envs()
    return str(call._replace(name=choose("environment", call.name, gym.registry)))


def _factory(name: str) -> Callable[..., Any]:
    if ":" in name:
        # As in Gymnasium, `module:Name-v0` imports a module that registers the id.
        location, _, attribute = name.rpartition(":")
        if attribute.isidentifier():
            return import_object(name)
        import_object(f"{location}:__name__")
        name = choose("environment", attribute, gym.registry)
    return partial(gym.make, name)


def make_env(text: str, **options: Any) -> gym.Env:
    """Make the environment that `text` names. `options` are added to its arguments."""
    call = Call.parse(resolve_env(text))
    try:
        env = _factory(call.name)(*call.args, **call.kwargs | options)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        entry_point = str(getattr(gym.registry.get(call.name), "entry_point", ""))
        hints = [install_hint(extra) for prefix, extra in _EXTRAS.items() if entry_point.startswith(prefix)]
        raise ValueError(
            f"{call.name} needs a package that is not installed. {hints[0] if hints else error}"
        ) from error
    except TypeError as error:
        raise ValueError(f"Cannot make {text}: {error}") from error
    if not isinstance(env, gym.Env):
        raise ValueError(f"{text} must give a gymnasium.Env, and gave a {type(env).__name__}.")
    return env
