"""What `GumbelAC` and `GumbelSAC` share: everything but their buffer and their targets."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from rlgumbel.core.actor_critic import Observations
from rlgumbel.core.critics import Critic, default_critic
from rlgumbel.core.estimators import Estimator
from rlgumbel.core.learner import Batch, Learner, Taken
from rlgumbel.core.noise import Noise
from rlgumbel.core.temperature import Temperature
from rlgumbel.core.training_figures import training_figures
from rlgumbel.sb3 import saving
from rlgumbel.sb3.buffers import Columns, TransitionBuffer
from rlgumbel.sb3.collection import Collecting
from rlgumbel.sb3.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from rlgumbel.sb3.runtime import UPDATES_BEFORE_COMPILING, Pace, is_small, pace_for, paced, threads_for
from rlgumbel.sb3.vec_env import transposed_images, vectorised
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.spaces.observations import arrays_in
from rlgumbel.support.names import check_range, choose

AnyEnv = gym.Env | VecEnv | VectorEnv | str

_NUMBERS_AT_ONCE = 2**22


class GumbelAlgorithm(Collecting):
    """Comes before SB3's on- or off-policy base, and keeps its outer loop. docs/reference.md has the settings."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    name: ClassVar[str]
    default_n_envs: ClassVar[int]
    default_log_interval: ClassVar[int]
    default_net_arch: ClassVar[dict[str, list[int]]]
    gamma: float
    batch_size: int
    actor_lr_ratio: float
    max_grad_norm: Any
    ent_coef: float
    target_entropy: float | None = None
    updates_per_step: Any

    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: AnyEnv | None,
        *,
        estimator: str | Estimator = "gumbel_st",
        temperature: float | str | Temperature = 1.0,
        critic: str | type[Critic] | None = None,
        longest_hold: int | None,
        n_envs: int | None = None,
        compile: bool | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        **of_the_base: Any,
    ) -> None:
        self.estimator, self.temperature, self.critic = estimator, temperature, critic
        self.longest_hold, self.compile = longest_hold, compile
        self.rlgumbel_format, self.algorithm = saving.FORMAT, self.name
        self.fallback_net_arch = self.default_net_arch  # Saved, so that a model outlives a change of default.
        self.transposed_images: list[str] = []
        self._device_is_auto = device == "auto"
        self._compiles_later = False
        if n_envs is not None and not isinstance(env, str):
            raise ValueError("n_envs is for an environment given by its id. Leave it out, or pass the id.")
        super().__init__(
            policy=self.policy_aliases[choose("policy", policy, self.policy_aliases)]
            if isinstance(policy, str)
            else policy,
            env=vectorised(env, self.default_n_envs if n_envs is None else n_envs),
            policy_kwargs=policy_kwargs,
            tensorboard_log=tensorboard_log,
            stats_window_size=stats_window_size,
            verbose=verbose,
            seed=seed,
            device=device,
            **of_the_base,
        )

    # Set-up. `load` calls the constructor with no settings, so they are checked in `_setup_model`.

    def _setup_model(self) -> None:
        check_range("gamma", self.gamma, 0, 1)
        check_range("batch_size", self.batch_size, 1, whole=True)
        longest_hold = 1 if self.longest_hold is None else self.longest_hold
        check_range("longest_hold", longest_hold, 1, whole=True)
        check_range("ent_coef", self.ent_coef, 0)
        check_range("actor_lr_ratio", self.actor_lr_ratio, 0)
        check_range("max_grad_norm", self.max_grad_norm or 0, 0)
        check_range("learning_rate", self.learning_rate(1.0) if callable(self.learning_rate) else self.learning_rate, 0)
        if self.compile not in (None, True, False):
            raise ValueError(f"compile must be True, False or None, got {self.compile!r}.")
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)

        if self.critic is None:  # Saved by name, so that a model outlives a change of default.
            self.critic = default_critic(ActionCodec(self.action_space).sizes)
        head = {"estimator": self.estimator, "temperature": self.temperature, "critic": self.critic}
        for key in head.keys() & self.policy_kwargs.keys():
            raise ValueError(f"Give {key} to {self.name} itself, not in policy_kwargs.")
        options: dict[str, Any] = {"net_arch": self.fallback_net_arch} | head | self.policy_kwargs
        policy: Any = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **options)
        if self._device_is_auto and is_small(policy):
            self.device = torch.device("cpu")
        self.policy = policy.to(self.device)
        if self.env is not None:
            self.transposed_images = transposed_images(self.env)

        # Training has noise of its own, so that evaluation and diagnostics cannot change a run.
        self._rng = np.random.default_rng(None if self.seed is None else [self.seed, self.num_timesteps])
        self.learner = Learner(
            policy.networks,
            policy.optimizer,
            torch.Generator(self.device).manual_seed(int(self._rng.integers(2**63))),
            entropy_weight=self.ent_coef,
            max_grad_norm=self.max_grad_norm,
        ).to(self.device)
        self._setup_collection(longest_hold, self._rng)
        self._bootstrap: Callable[..., Tensor] = self._values

    # Learning

    def learn(
        self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """As in SB3. The TensorBoard run is named after the algorithm, the estimator and the seed."""
        if self.env is None:
            raise ValueError("This model has no environment. Pass one to load, or call set_env.")
        if reset_num_timesteps or self._last_obs is None:
            self._on_reset()
        pace = pace_for(self.policy, total_timesteps * self.updates_per_step, self.compile)
        self._compiles_later = pace is Pace.COMPILED and not self.compile and self._n_updates < UPDATES_BEFORE_COMPILING
        self._choose_steps(Pace.TRACED if self._compiles_later else pace)
        interval: Any = self.default_log_interval if log_interval == -1 else log_interval
        with threads_for(self.policy):
            super().learn(  # type: ignore[safe-super]
                math.ceil(total_timesteps),
                callback,
                interval,
                tb_log_name or self._run_name(),
                reset_num_timesteps,
                progress_bar,
            )
        return self

    def _choose_steps(self, pace: Pace) -> None:
        self.learner.step = paced(self.learner.step, pace)
        pace = min(pace, Pace.TRACED)  # The rest would not repay compiling.
        self.learner.survey = paced(self.learner.survey, pace)
        self._bootstrap, self._act = paced(self._bootstrap, pace), paced(self._act, pace)

    def _run_name(self) -> str:
        estimator = self.policy.networks.head.estimator
        words = [self.name, str(saving.as_text(estimator)).partition("(")[0]]
        return "_".join(words if self.seed is None else [*words, f"seed{self.seed}"])

    def _on_reset(self) -> None:
        """The environments are about to begin new episodes."""
        self.learner.return_scale.start_episodes()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        result = super()._setup_learn(*args, **kwargs)
        self._update_schedules()
        return result

    def _observe(self, observations: Observations, rewards: np.ndarray, ended: np.ndarray) -> None:
        """Bring the statistics up to date with new observations, and with (time, envs) rewards."""
        self.policy.preprocessor.observe(observations)
        self.learner.return_scale.observe(rewards, self.gamma * ~ended)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return self.policy.networks.head.factors.one_hot(indices.long())

    def _batch(self, rows: Columns, targets: Tensor) -> Batch:
        actions = self._one_hot(rows["actions"])
        return Batch(self.policy.preprocessor(rows["observations"]), rows.get("masks"), actions, targets)

    def _values(self, observations: Observations, masks: Tensor | None, taken: Taken | None, noise: Noise) -> Tensor:
        """The policy's value, to bootstrap from."""
        inputs = self.policy.preprocessor(observations)
        return self.learner.values(inputs, masks, noise, getattr(self, "target", None), taken)

    def _update_schedules(self) -> None:
        """Settings are read afresh, since a callback or an argument of `load` may have changed them."""
        if self.target_entropy is None:
            self.learner.entropy_weight.fill_(self.ent_coef)
        rate = self.lr_schedule(max(self._current_progress_remaining, 0.0))
        critic_group, actor_group = self.policy.optimizer.param_groups
        critic_group["lr"], actor_group["lr"] = rate, rate * self.actor_lr_ratio
        self.policy.networks.head.temperature.set_step(self.num_timesteps)

    def _batches_at_once(self, buffer: TransitionBuffer, batch_size: int) -> int:
        """Preparing many batches together saves time, as far as memory allows."""
        observation = sum(array[0, 0].size for array in arrays_in(buffer.columns["observations"]))
        return max(1, _NUMBERS_AT_ONCE // ((observation + self.policy.codec.width) * batch_size))

    def _fit(self, batch: Batch, n_batches: int) -> None:
        """Make an update on each of `n_batches` equal slices of `batch`."""
        self.policy.set_training_mode(True)
        outcome = self.learner.update(batch.split(n_batches))
        self.policy.set_training_mode(False)
        if not math.isfinite(outcome.critic_loss.item() + outcome.actor_loss.item()):
            raise ValueError(f"The losses are NaN or infinite at step {self.num_timesteps}. Lower the learning_rate.")
        self._n_updates += n_batches
        if self._compiles_later and self._n_updates >= UPDATES_BEFORE_COMPILING:
            self._compiles_later = False
            self._choose_steps(Pace.COMPILED)

    @property
    def current_temperature(self) -> float:
        with torch.no_grad():
            return float(self.policy.networks.head.temperature())

    def dump_logs(self, *args: Any) -> None:
        if not self.logger.output_formats:
            self.logger.dump(self.num_timesteps)  # Nobody would see the figures, but a callback's must be cleared.
            return
        self.logger.record("train/n_updates", self._n_updates)
        for name, value in training_figures(self.learner).items():
            self.logger.record(f"train/{name}", value)
        super().dump_logs(*args)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """As in SB3. `action_masks` is true where a choice is legal: flat or per factor, and one per observation."""
        return self.policy.predict(observation, state, episode_start, deterministic, action_masks)

    # Saving

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "learner"], []

    def _excluded_save_params(self) -> list[str]:
        ours = ["_rng", "_compiles_later", "_bootstrap", "_device_is_auto"]
        return [*super()._excluded_save_params(), *ours]

    def save(
        self, path: saving.File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Write the whole model, atomically."""
        saved = copy.copy(self)
        saved.estimator, saved.temperature = saving.as_text(self.estimator), saving.as_text(self.temperature)
        with saving.writing(path, "zip") as file:
            BaseAlgorithm.save(saved, file, exclude, include)

    @classmethod
    def load(cls, path: saving.File, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        """As in SB3, and like any pickle, only for files that you trust."""
        saving.check_archive(path, cls.name)
        return super().load(path, vectorised(env, cls.default_n_envs), *args, **kwargs)
