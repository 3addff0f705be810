"""One run: training with evaluations, logs and checkpoints, continued from wherever it stopped."""

import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from rlgumbel.experiments.config import RunConfig
from rlgumbel.experiments.folders import BEST_MODEL, ERROR, FINAL_MODEL, PROGRESS, Progress, lock
from rlgumbel.experiments.running.algorithms import ALGORITHMS, build_model, function_policy
from rlgumbel.experiments.running.checkpoints import load_checkpoint, prune, save_checkpoint, save_model
from rlgumbel.experiments.running.environments import training_envs
from rlgumbel.experiments.running.evaluator import Evaluator
from rlgumbel.experiments.running.events import cut_events
from rlgumbel.sb3.callbacks import GradientDiagnostics
from rlgumbel.sb3.runtime import threads_for

_LOGS_PER_EVALUATION = 4
_TRAINING_PER_CHECKPOINT = 20
"""However large the replay buffer, saving it takes at most about one part in this many of a run's time."""


class Observer:
    """What whoever started a run sees of it, and how they stop it."""

    def should_stop(self) -> bool:
        return False

    def on_step(self, step: int) -> None: ...

    def on_checkpoint(self) -> None: ...


def execute(run: RunConfig, folder: Path, observer: Observer) -> None:
    """Take a run to its end, or until the observer stops it. If another process has the run, wait for that one."""
    guard = lock(folder)
    while not guard.is_locked:
        if observer.should_stop():
            return
        with suppress(Timeout):
            guard.acquire(timeout=0.2)
    try:
        progress = Progress.of(folder)
        if not progress.finished:
            (folder / ERROR).unlink(missing_ok=True)
            _Training(run, folder, progress, observer).run()
    except Exception:
        with suppress(OSError):
            (folder / ERROR).write_text(traceback.format_exc(), encoding="utf-8")
        raise
    finally:
        guard.release()


class _Training(BaseCallback):
    """`seconds` run from building the model, and stop for evaluation, diagnostics, logs and saving."""

    def __init__(self, run: RunConfig, folder: Path, progress: Progress, observer: Observer) -> None:
        super().__init__()
        self.config, self.folder, self.progress, self.observer = run, folder, progress, observer
        self.evaluator = Evaluator(run, run.eval_episodes)
        self.diagnostics = GradientDiagnostics(run.diagnose)
        self.eval_every = run.eval_every or run.steps
        self.log_every = max(1, self.eval_every // _LOGS_PER_EVALUATION)
        self.previous_step = progress.checkpoint
        self.stopped = False

        progress.evaluations = [row for row in progress.evaluations if 0 < row["step"] <= progress.checkpoint]
        progress.diagnostics = [row for row in progress.diagnostics if row["step"] <= progress.checkpoint]
        self.diagnostics.history = progress.diagnostics
        cut_events(folder, progress.checkpoint or -1)
        prune(folder, progress.checkpoint, run.keep_checkpoints)

    def run(self) -> None:
        logger = Logger(str(self.folder), [TensorBoardOutputFormat(str(self.folder))])
        with closing(logger), closing(self.evaluator.envs):
            if self.config.algo in ALGORITHMS:
                self._train(logger)
            else:
                self._score_handwritten(logger)
        if not self.stopped:
            self.progress.finished = True
            self.progress.write(self.folder / PROGRESS)
            prune(self.folder, 0, 0)

    def _score_handwritten(self, logger: Logger) -> None:
        """A policy written by hand never changes, so its curve is one level line."""
        last = self.config.steps // self.eval_every
        mean = float(self.evaluator.returns(function_policy(self.config.algo), None, last).mean())
        for step in (0, self.config.steps):
            self.progress.evaluations.append({"step": step, "seconds": 0.0, "return": mean})
            logger.record("eval/mean_reward", mean)
            logger.dump(step)

    def _train(self, logger: Logger) -> None:
        run, start = self.config, self.progress.checkpoint
        with closing(training_envs(run)) as envs:
            self.clock_start = time.perf_counter() - self.progress.checkpoint_seconds
            model = load_checkpoint(run, self.folder, start, envs) if start else build_model(run, envs)
            model.set_logger(logger)
            self.diagnostics.init_callback(model)
            self.next_checkpoint = time.monotonic() + run.checkpoint_seconds
            # An interval that never comes: this class decides when to log, the same for every algorithm.
            with threads_for(model.policy):
                model.learn(run.steps - start, self, log_interval=2**62, reset_num_timesteps=not start)
            with self._paused() as seconds:
                if self.stopped:
                    self._checkpoint(seconds)
                    return
                self._evaluate(seconds, run.steps // self.eval_every)
                if run.diagnose and run.diagnostics_every:
                    self.diagnostics.measure()
                model.dump_logs()
                save_model(model, self.folder, FINAL_MODEL)

    @contextmanager
    def _paused(self) -> Iterator[float]:
        seconds = time.perf_counter() - self.clock_start
        yield seconds
        self.clock_start = time.perf_counter() - seconds

    def _on_step(self) -> bool:
        run, step, previous = self.config, self.num_timesteps, self.previous_step
        self.previous_step = step
        self.observer.on_step(step)
        if step >= run.steps:  # The last rollout is being finished, and the last evaluation follows its update.
            return not self._asked_to_stop()

        def passed(interval: int) -> bool:
            return interval > 0 and step // interval > previous // interval

        evaluate, diagnose = passed(self.eval_every), bool(run.diagnose) and passed(run.diagnostics_every)
        if evaluate or diagnose or passed(self.log_every):
            with self._paused() as seconds:
                if diagnose:
                    self.diagnostics.measure()
                if evaluate:
                    self._evaluate(seconds, step // self.eval_every)
                    self.progress.write(self.folder / PROGRESS)
                self.model.dump_logs()
        if time.monotonic() >= self.next_checkpoint:
            with self._paused() as seconds:
                self._checkpoint(seconds)
        return not self._asked_to_stop()

    def _asked_to_stop(self) -> bool:
        self.stopped = self.observer.should_stop()
        return self.stopped

    def _evaluate(self, seconds: float, key: int) -> None:
        model: Any = self.model
        mean = float(self.evaluator.returns(model, model.get_vec_normalize_env(), key).mean())
        row = {"step": model.num_timesteps, "seconds": seconds, "return": mean}
        if self.config.estimator:
            row["temperature"] = model.current_temperature
        self.progress.evaluations.append(row)
        self.logger.record("eval/mean_reward", mean)
        if self.progress.best_return is None or mean > self.progress.best_return:
            save_model(model, self.folder, BEST_MODEL)
            self.progress.best_return = mean

    def _checkpoint(self, seconds: float) -> None:
        started = time.monotonic()
        save_checkpoint(self.model, self.folder)
        self.progress.checkpoint, self.progress.checkpoint_seconds = self.model.num_timesteps, seconds
        self.progress.write(self.folder / PROGRESS)
        prune(self.folder, self.progress.checkpoint, self.config.keep_checkpoints)
        self.observer.on_checkpoint()
        now = time.monotonic()
        self.next_checkpoint = now + max(self.config.checkpoint_seconds, _TRAINING_PER_CHECKPOINT * (now - started))
