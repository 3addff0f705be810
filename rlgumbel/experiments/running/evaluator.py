"""Greedy evaluation of a run's model, during training or from its folder."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from rlgumbel.experiments.config import RunConfig
from rlgumbel.experiments.folders import BEST_MODEL, FINAL_MODEL, RECORD, Progress, RunRecord, run_folders
from rlgumbel.experiments.running.algorithms import ALGORITHMS, function_policy, load_model
from rlgumbel.experiments.running.checkpoints import checkpoint_name, model_path, statistics_path
from rlgumbel.experiments.running.environments import evaluation_envs
from rlgumbel.sb3.evaluation import evaluate
from rlgumbel.support.files import atomic_write
from rlgumbel.support.names import check_range, import_extra

_FIRST_EVALUATION_SEED = 2**31
"""Above every training seed."""
_MAX_VIDEO_FRAMES = 2000


class Evaluator:
    """Plays `episodes` episodes in environments of its own."""

    def __init__(self, run: RunConfig, episodes: int, **env_options: Any) -> None:
        self.run, self.episodes = run, episodes
        self.envs = evaluation_envs(run, episodes, **env_options)

    def returns(self, model: Any, normalizer: VecNormalize | None, key: int, **options: Any) -> np.ndarray:
        """The episodes depend on the run's seed and on `key` alone, so that all arms meet the same ones."""
        self.envs.seed(_FIRST_EVALUATION_SEED + int(np.random.default_rng([self.run.seed, key]).integers(2**30)))
        envs = self.envs
        if normalizer is not None:
            envs = VecNormalize(envs, training=False, norm_reward=False)
            envs.obs_rms = normalizer.obs_rms
        return evaluate(model, envs, self.episodes, **options)


def open_run(folder: Path, *, best: bool = False) -> tuple[RunConfig, Any, VecNormalize | None]:
    """A run's settings, and its last or best model with that model's `VecNormalize`, if any."""
    if not (folder / RECORD).exists():
        inside = run_folders(folder)
        hint = f"Name one of its runs, such as {inside[0]}." if inside else "Name a folder made by rlgumbel train."
        raise ValueError(f"{folder} is not a run's folder. {hint}")
    run, progress = RunRecord.read(folder / RECORD).config, Progress.of(folder)
    if run.algo not in ALGORITHMS:
        return run, function_policy(run.algo), None
    name = BEST_MODEL if best else FINAL_MODEL if progress.finished else checkpoint_name(progress.checkpoint)
    if not model_path(folder, name).exists():
        raise ValueError(f"{folder} has no saved model yet. Let its training go on.")
    normalizer = pickle.loads(statistics_path(folder, name).read_bytes()) if run.settings.get("normalize") else None
    return run, load_model(run, model_path(folder, name), None), normalizer


def evaluate_run(folder: Path, episodes: int, seed: int, *, best: bool = False) -> np.ndarray:
    """Returns of episodes that training never evaluated on."""
    check_range("episodes", episodes, 1, 100_000)
    check_range("seed", seed, 0)
    run, model, normalizer = open_run(folder, best=best)
    return Evaluator(run, episodes).returns(model, normalizer, _FIRST_EVALUATION_SEED + seed)


def record_video(folder: Path, path: Path, seed: int, *, best: bool = False) -> None:
    """Write the start of one episode as MP4 or GIF."""
    if path.suffix not in (".mp4", ".gif"):
        raise ValueError(f"The video's name must end in .mp4 or .gif, and is {path.name}.")
    imageio = import_extra("imageio.v3", "video")
    import_extra("imageio_ffmpeg", "video")
    run, model, normalizer = open_run(folder, best=best)
    evaluator = Evaluator(run, 1, render_mode="rgb_array")
    frames: list[np.ndarray] = []

    def film(variables: dict[str, Any], _: Any) -> None:
        if len(frames) < _MAX_VIDEO_FRAMES and not (frames and variables["done"]):
            frame = np.asarray(evaluator.envs.get_images()[0])
            if frame.ndim != 3:
                raise ValueError(f"{run.env} draws no pictures, so there can be no video.")
            frames.append(frame if frame.dtype == np.uint8 else (255 * frame).astype(np.uint8))

    evaluator.returns(model, normalizer, _FIRST_EVALUATION_SEED + seed, callback=film)
    fps = evaluator.envs.get_attr("metadata")[0].get("render_fps") or 30
    timing = {"fps": fps} if path.suffix == ".mp4" else {"duration": 1000 / fps, "loop": 0}
    with atomic_write(path) as file:
        file.write(imageio.imwrite("<bytes>", frames, extension=path.suffix, **timing))
