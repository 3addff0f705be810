"""A run's models on disk: the last, the best, and the checkpoints to continue from."""

import pickle
import re
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from rlgumbel.experiments.config import RunConfig
from rlgumbel.experiments.running.algorithms import load_model
from rlgumbel.support.files import PARTIAL_SUFFIX, atomic_write, write_file

_MODEL, _STATISTICS, _REPLAY = ".zip", ".vecnormalize", ".replay"
_CHECKPOINT_FILE = re.compile(rf"checkpoint_(\d+)({_MODEL}|{_STATISTICS}|{_REPLAY})")


def checkpoint_name(step: int) -> str:
    return f"checkpoint_{step}"


def model_path(folder: Path, name: str) -> Path:
    return folder / f"{name}{_MODEL}"


def statistics_path(folder: Path, name: str) -> Path:
    """Where a baseline that uses `VecNormalize` keeps it."""
    return folder / f"{name}{_STATISTICS}"


def save_model(model: BaseAlgorithm, folder: Path, name: str) -> None:
    if model.get_vec_normalize_env() is not None:
        write_file(statistics_path(folder, name), pickle.dumps(model.get_vec_normalize_env()))
    with atomic_write(model_path(folder, name)) as file:
        model.save(file)


def save_checkpoint(model: BaseAlgorithm, folder: Path) -> None:
    name = checkpoint_name(model.num_timesteps)
    save_model(model, folder, name)
    if isinstance(model, OffPolicyAlgorithm):
        with atomic_write(folder / f"{name}{_REPLAY}") as file:
            model.save_replay_buffer(file)


def load_checkpoint(run: RunConfig, folder: Path, step: int, envs: VecEnv) -> BaseAlgorithm:
    name = checkpoint_name(step)
    model: Any = load_model(run, model_path(folder, name), envs, statistics_path(folder, name))
    if isinstance(model, OffPolicyAlgorithm):
        model.load_replay_buffer(folder / f"{name}{_REPLAY}")
    # Loading seeds the environments as at the start, which would play the first episodes again.
    model.set_random_seed((run.seed + step) % 2**31)
    return model


def prune(folder: Path, newest: int, keep: int) -> None:
    """Keep `keep` checkpoints up to step `newest`, and that one's replay buffer alone. Drop half-written files."""
    matches = (_CHECKPOINT_FILE.fullmatch(path.name) for path in folder.iterdir())
    files = {folder / match[0]: int(match[1]) for match in matches if match}
    kept = sorted({step for step in files.values() if step <= newest}, reverse=True)[:keep]
    for path, step in files.items():
        if step not in kept or (path.suffix == _REPLAY and step != newest):
            path.unlink()
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        path.unlink()
