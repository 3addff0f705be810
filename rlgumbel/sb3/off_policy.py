"""`GumbelSAC`: off-policy, for the fewest steps to a solved task."""

import copy
import math
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, Schedule, TrainFreq
from torch import Tensor, nn

from rlgumbel.core.actor_critic import map_leaves
from rlgumbel.core.learner import Taken
from rlgumbel.sb3 import saving
from rlgumbel.sb3.algorithm import AnyEnv, GumbelAlgorithm
from rlgumbel.sb3.buffers import Columns, TransitionBuffer, flat_rows
from rlgumbel.sb3.exploration import LONGEST_HOLD
from rlgumbel.sb3.policies import MlpPolicy
from rlgumbel.spaces.observations import arrays_in
from rlgumbel.support.names import check_range, public

TRANSITIONS_BETWEEN_UPDATES = 32
ENTROPY_WEIGHT_BOUNDS = (1e-4, 10.0)
_ENTROPY_WEIGHT_RATE = 0.01
_ENTROPY_SHARE_OF_ONE_FACTOR = 0.25
"""The factors' noise adds up in the return, so the more there are, the less each explores."""
_EARLY_STEPS = 8000
_FIRST_ENTROPY_SHARE, _EXPLORING_EPISODES, _MOST_EXPLORING_STEPS = 0.9, 25, 32_000
"""The entropy target starts high. Where episodes are long it falls more slowly, or the first habit found would stay."""
_FIRST_N_STEPS, _LAST_N_STEPS = 10, 2
"""Long returns teach a new critic quickly. Short ones carry less noise, and less of older policies."""
_CAUTION_WITH_FACTORS = 0.5
"""The policy combines each factor's best-looking choice, errors included, into an action that nobody has tried."""
_ADVANTAGE_SIZE_RATE = 0.01
_UPDATES_PER_SAMPLE = 8
"""Sampling and targets are done for up to this many updates at once."""


@public
class GumbelSAC(GumbelAlgorithm, OffPolicyAlgorithm):
    """Fits a critic on actions to n-step returns from a replay buffer, and backpropagates it into the actor.

    The entropy weight starts at `ent_coef`, and is tuned until the entropy is the share `target_entropy` of
    the most that the legal choices allow; with `target_entropy=None` it stays fixed. `train_freq=None` and
    `gradient_steps=None` give `updates_per_step` updates a transition, however many environments there are.
    `n_steps=None` shortens the returns as the run goes on. A return ends in the policy's value, moved by the share
    `caution` toward the value of the action that was really taken there.
    Other keywords, such as `estimator`, `critic`, `seed` and `policy_kwargs`, are those of `GumbelAlgorithm`.
    """

    name = "GumbelSAC"
    default_n_envs = 4
    default_log_interval = 4
    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [64, 64], "qf": [128, 128]}
    replay_buffer: Any
    train_freq: Any
    target_entropy: Any
    caution: Any

    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: AnyEnv | None,
        *,
        learning_rate: float | Schedule = 1e-3,
        actor_lr_ratio: float = 1.0,
        buffer_size: int = 1_000_000,
        learning_starts: int = 256,
        batch_size: int = 256,
        updates_per_step: float = 0.5,
        train_freq: int | None = None,
        gradient_steps: int | None = None,
        n_steps: int | None = None,
        gamma: float = 0.99,
        tau: float = 0.05,
        caution: float | None = None,
        ent_coef: float = 0.1,
        target_entropy: float | Literal["auto"] | None = "auto",
        longest_hold: int | None = None,
        max_grad_norm: float | None = None,
        _init_setup_model: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            n_steps=n_steps,
            gamma=gamma,
            tau=tau,
            longest_hold=longest_hold,
            support_multi_env=True,
            sde_support=False,
            **shared,
        )
        self.actor_lr_ratio, self.max_grad_norm = actor_lr_ratio, max_grad_norm
        self.ent_coef, self.target_entropy, self.caution = ent_coef, target_entropy, caution
        self.updates_per_step, self.given_train_freq, self.given_gradient_steps = (
            updates_per_step,
            train_freq,
            gradient_steps,
        )
        self._updates_owed = 0.0
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        rows = (
            math.ceil(TRANSITIONS_BETWEEN_UPDATES / self.n_envs)
            if self.given_train_freq is None
            else self.given_train_freq
        )
        check_range("train_freq", rows, 1, whole=True)
        if self.given_gradient_steps is not None:
            check_range("gradient_steps", self.given_gradient_steps, -1, whole=True)
            self.updates_per_step = (
                1.0 if self.given_gradient_steps < 0 else self.given_gradient_steps / rows / self.n_envs
            )
        check_range("updates_per_step", self.updates_per_step, 0)
        check_range("buffer_size", self.buffer_size, max(rows, 2) * self.n_envs)
        check_range("learning_starts", self.learning_starts, 0)
        check_range("n_steps", 1 if self.n_steps is None else self.n_steps, 1, whole=True)
        check_range("tau", self.tau, 0, 1)
        super()._setup_model()
        n_factors = len(self.policy.codec.sizes)
        if self.caution is None:
            self.caution = _CAUTION_WITH_FACTORS if n_factors > 1 else 0.0
        check_range("caution", self.caution, 0, 1)
        if self.target_entropy == "auto":
            self.target_entropy = _ENTROPY_SHARE_OF_ONE_FACTOR / math.sqrt(n_factors)
        check_range("target_entropy, a share of the largest entropy,", self.target_entropy or 0, 0, 1)
        self.train_freq = rows
        self._convert_train_freq()
        self.replay_buffer = TransitionBuffer(int(self.buffer_size) // self.n_envs, self.n_envs)
        networks = self.policy.networks
        self._critic = nn.ModuleDict({"extractor": networks.extractor, "critic": networks.critic})
        self.target = copy.deepcopy(self._critic).requires_grad_(False).eval()
        self._lagging: list[Tensor] = list(self.target.parameters())
        self._leading: list[Tensor] = list(self._critic.parameters())

    def _on_reset(self) -> None:
        super()._on_reset()
        self.replay_buffer.end_episodes()

    def collect_rollouts(  # type: ignore[override]
        self,
        env: Any,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: Any,
        log_interval: int | None = None,
        **_: Any,
    ) -> RolloutReturn:
        episodes = self._episode_num
        keep_going = self._collect(env, callback, replay_buffer, train_freq.frequency)
        transitions = train_freq.frequency * env.num_envs
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self.gradient_steps = 0
        if keep_going:
            latest = replay_buffer.latest(train_freq.frequency, "observations", "rewards", "ended")
            seen = self._as_seen({"observations": flat_rows(latest["observations"])})
            self._observe(seen["observations"], self._rescaled(latest["rewards"]), latest["ended"])
            if self.num_timesteps > self.learning_starts:
                owed = round(self._updates_owed + transitions * self.updates_per_step, 9)
                self.gradient_steps, self._updates_owed = int(owed), owed % 1
            if log_interval and self._episode_num // log_interval > episodes // log_interval:
                self.dump_logs()
        return RolloutReturn(transitions, self._episode_num - episodes, keep_going)

    def _store(self, buffer: TransitionBuffer, step: Columns) -> None:
        """Under `VecNormalize`, store what the environment gave: the statistics will have moved when it is sampled."""
        normalizer: Any = self._vec_normalize_env
        if normalizer is not None:
            original, ended = normalizer.get_original_obs(), step["ended"]
            final = normalizer.unnormalize_obs(step["next_observations"])
            reached = copy.deepcopy(original)
            for array, last in zip(arrays_in(reached), arrays_in(final), strict=True):
                array[ended] = last[ended]
            step |= {"observations": self._last_original_obs, "next_observations": reached}
            step["rewards"], self._last_original_obs = normalizer.get_original_reward(), original
        buffer.add(step)

    def _rescaled(self, rewards: np.ndarray) -> np.ndarray:
        return rewards if self._vec_normalize_env is None else self._vec_normalize_env.normalize_reward(rewards)

    def _as_seen(self, rows: Columns) -> Columns:
        """Tensors, with the observations as the policy gets them from the environment today."""
        if self._vec_normalize_env is not None:
            for name in rows.keys() & {"observations", "next_observations"}:
                rows[name] = self._vec_normalize_env.normalize_obs(rows[name])
        return self.policy.tensors(rows)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        self._update_schedules()
        learner, buffer = self.learner, self.replay_buffer
        at_once = min(self._batches_at_once(buffer, batch_size), _UPDATES_PER_SAMPLE)
        n_steps = self.n_steps or round(self._fading(_FIRST_N_STEPS, _LAST_N_STEPS, _EARLY_STEPS))
        for done in range(0, gradient_steps, at_once):
            count = min(at_once, gradient_steps - done)
            rows = self._as_seen(buffer.sample(count * batch_size, n_steps, self.gamma, self._rng, self._rescaled))
            batch = self._batch(rows, self._targets(rows))

            first = batch.rows(slice(batch_size))
            probs = learner.measure_advantages(first, 1 - (1 - _ADVANTAGE_SIZE_RATE) ** count)
            self._tune_entropy_weight(probs, first.masks, count)
            self._fit(batch, count)
            self._move_target(1 - (1 - self.tau) ** count)
        if self.longest_hold is None:  # Held noise biases the returns, so it is kept for when they show nothing.
            self._exploration.longest = LONGEST_HOLD if learner.sees_no_difference else 1

    def _targets(self, rows: Columns) -> Tensor:
        targets = rows["rewards"] / self.learner.return_scale.unit
        if not rows["discounts"].max():
            return targets
        taken = None
        if self.caution:
            taken = Taken(self._one_hot(rows["next_actions"]), rows["went_on"].float() * self.caution)
        values = self._bootstrap(rows["next_observations"], rows.get("next_masks"), taken, self.learner.noise)
        return targets + rows["discounts"] * values

    def _fading(self, first: float, last: float, stretch: float) -> float:
        """From `first` toward `last`, by a factor of e in each `stretch` of steps."""
        return last + (first - last) * math.exp(-self.num_timesteps / stretch)

    def _tune_entropy_weight(self, probs: Tensor, masks: Tensor | None, updates: int) -> None:
        factors = self.policy.networks.head.factors
        largest = sum(map(math.log, factors.sizes))
        if masks is not None:
            largest = float(factors.sum(masks.float()).log().sum(-1).mean())
        if self.target_entropy is not None and largest > 0:
            share = float(torch.special.entr(probs).sum(-1).mean()) / largest
            episode_length = self.num_timesteps / max(self._episode_num, 1)
            stretch = min(max(_EXPLORING_EPISODES * episode_length, _EARLY_STEPS), _MOST_EXPLORING_STEPS)
            wanted = self._fading(max(_FIRST_ENTROPY_SHARE, self.target_entropy), self.target_entropy, stretch)
            change = math.exp(updates * _ENTROPY_WEIGHT_RATE * (wanted - share))
            self.learner.entropy_weight.mul_(change).clamp_(*ENTROPY_WEIGHT_BOUNDS)

    @torch.no_grad()
    def _move_target(self, rate: float) -> None:
        torch._foreach_lerp_(self._lagging, self._leading, rate)
        if not self.policy.is_plain:
            for copied, buffer in zip(self.target.buffers(), self._critic.buffers(), strict=True):
                copied.copy_(buffer)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "target"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_critic", "_lagging", "_leading"]

    def save_replay_buffer(self, path: saving.File) -> None:
        """Write the filled part of the buffer, atomically, as NumPy arrays with no pickle."""
        saving.write_columns(path, self.replay_buffer.state())

    def load_replay_buffer(self, path: saving.File, truncate_last_traj: bool = True) -> None:
        """Replace the buffer's contents. It may have been saved with another number of environments."""
        columns = saving.read_columns(path)
        if columns:
            shapes = map_leaves(lambda array: array.shape[2:], columns["observations"]), columns["actions"].shape[2]
            if shapes != (self.policy.observation_shapes, len(self.policy.codec.sizes)):
                raise ValueError(f"{path} was filled in an environment with other spaces than this model's.")
        self.replay_buffer.restore(columns)
