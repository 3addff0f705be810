"""`GumbelAC`: on-policy, for the least time to a solved task. Close to REPPO (arXiv 2507.11019)."""

import math
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from rlgumbel.core.actor_critic import map_leaves
from rlgumbel.core.learner import Batch
from rlgumbel.core.returns import lambda_returns
from rlgumbel.sb3.algorithm import AnyEnv, GumbelAlgorithm
from rlgumbel.sb3.buffers import RecentRollouts, TransitionBuffer, flat_rows
from rlgumbel.sb3.exploration import LONGEST_HOLD
from rlgumbel.sb3.policies import MlpPolicy
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.support.names import check_range, public

_ROLLOUT = 512
_RECENT_SHARE, _MOST_ROLLOUTS = 0.25, 16
"""Early on, the policy changes too fast for older data to help. Later, one rollout cannot tell close choices apart."""
_MANY_FACTORS, _ENT_COEFS, _KL_COEFS = 16, (0.001, 0.1), (0.1, 3.0)
"""The other factors' noise hides what each is worth, so with many a fast policy settles on wrong choices."""
_MANY_STATES = 4096
"""So it does with many numbered states, since a visit to one says nothing about the next."""
_SETTLED_KL_COEF, _SETTLED_AT = 1.0, 200_000
"""The long steps that find a good policy early would later shake it."""
_KEPT_AS_ARRAYS = {"rewards", "terminated", "ended", "real"}


@public
class GumbelAC(GumbelAlgorithm, OnPolicyAlgorithm):  # type: ignore[misc]
    """Fits a critic on actions to λ-returns, and backpropagates it into the actor through the action.

    With `n_steps=None` a rollout is 512 transitions, however many environments there are, and the updates after it
    draw on the latest few rollouts. With a number they draw on that rollout alone. Other keywords, such as
    `estimator`, `temperature`, `critic` and `seed`, are those of `GumbelAlgorithm`.
    """

    name = "GumbelAC"
    default_n_envs = 16
    default_log_interval = 1
    default_net_arch: ClassVar[dict[str, list[int]]] = {"pi": [64, 64], "qf": [64, 64]}
    rollout_buffer: Any

    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: AnyEnv | None,
        *,
        learning_rate: float | Schedule = 6e-3,
        actor_lr_ratio: float = 0.15,
        n_steps: int | None = None,
        batch_size: int = 128,
        n_epochs: int = 4,
        gamma: float = 0.99,
        gae_lambda: float = 0.9,
        ent_coef: float | None = None,
        kl_coef: float | None = None,
        longest_hold: int = LONGEST_HOLD,
        max_grad_norm: float | None = None,
        _init_setup_model: bool = True,
        **shared: Any,
    ) -> None:
        unused: dict[str, Any] = {"vf_coef": 1.0, "use_sde": False, "sde_sample_freq": -1, "_init_setup_model": False}
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda,
            ent_coef=ent_coef,
            max_grad_norm=max_grad_norm,
            longest_hold=longest_hold,
            **unused,
            **shared,
        )
        self.actor_lr_ratio, self.kl_coef = actor_lr_ratio, kl_coef
        self.batch_size, self.n_epochs = batch_size, n_epochs
        self.n_steps_is_auto = n_steps is None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if self.n_steps_is_auto:
            self.n_steps = math.ceil(_ROLLOUT / self.n_envs)
        check_range("n_steps", self.n_steps, 1, whole=True)
        check_range("n_epochs", self.n_epochs, 1, whole=True)
        check_range("gae_lambda", self.gae_lambda, 0, 1)
        check_range("kl_coef", 0 if self.kl_coef is None else self.kl_coef, 0)
        if self.ent_coef is None:
            self.ent_coef = self._by_crowding(*_ENT_COEFS)
        self._first_kl_coef = self._by_crowding(*_KL_COEFS)
        super()._setup_model()
        self.rollout_buffer = TransitionBuffer(self.n_steps, self.n_envs)
        self._recent = RecentRollouts()

    def _by_crowding(self, one: float, many: float) -> float:
        """A weight between that for one factor and one state, and that for many of either."""
        n_factors = len(ActionCodec(self.action_space).sizes)
        n_states = self.observation_space.n if isinstance(self.observation_space, spaces.Discrete) else 1
        crowding = min(max(math.log(n_factors, _MANY_FACTORS), math.log(n_states, _MANY_STATES)), 1)
        return one * (many / one) ** crowding

    def _update_schedules(self) -> None:
        super()._update_schedules()
        settled = _SETTLED_KL_COEF * min(self.num_timesteps / _SETTLED_AT, 1) ** 2
        self.learner.kl_weight = max(self._first_kl_coef, settled) if self.kl_coef is None else self.kl_coef

    def _on_reset(self) -> None:
        super()._on_reset()
        self._recent = RecentRollouts()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_recent", "_first_kl_coef"]

    @property
    def updates_per_step(self) -> float:
        return self.n_epochs / self.batch_size

    def collect_rollouts(self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        if rollout_buffer.buffer_size != self.n_steps:
            self.rollout_buffer = TransitionBuffer(self.n_steps, self.n_envs)
        self.rollout_buffer.reset()
        return self._collect(env, callback, self.rollout_buffer, self.n_steps)

    def train(self) -> None:
        self._update_schedules()
        self._keep_rollout()
        size, recent = self.n_steps * self.n_envs, self._recent
        rows, targets = recent.joined("observations", "masks", "actions", "real"), self._lambda_returns()

        def batch_of(index: np.ndarray) -> Batch:
            take = methodcaller("index_select", 0, torch.as_tensor(index, device=self.device))
            chosen = map_leaves(take, rows)
            return self._batch(chosen, take(targets))._replace(old_probs=chosen.get("probs"))

        # Steps that only reset an environment are replaced by others, so that every batch has one shape.
        is_real = rows.pop("real")
        real = is_real.nonzero()[0]
        if not len(real):
            return
        latest = np.where(is_real[-size:], np.arange(len(targets))[-size:], _filled(real[-size:], size))
        recent.rollouts[-1]["probs"] = self.learner.measure_advantages(batch_of(latest), 1.0).clone()
        rows |= recent.joined("probs")

        count = max(1, round(size / self.batch_size))
        epochs = [_filled(self._rng.permutation(real), size - size % count) for _ in range(self.n_epochs)]
        batches = np.concatenate(epochs).reshape(-1, size // count)
        at_once = self._batches_at_once(self.rollout_buffer, size // count)
        for first in range(0, len(batches), at_once):
            some = batches[first : first + at_once]
            self._fit(batch_of(some.ravel()), len(some))

    def _keep_rollout(self) -> None:
        newest = self.rollout_buffer.latest(self.n_steps)
        rollout = flat_rows(newest)
        rollout |= {name: self.policy.tensors(rollout[name]) for name in rollout.keys() - _KEPT_AS_ARRAYS}
        self._observe(rollout["observations"], newest["rewards"], newest["ended"])
        share = int(self.num_timesteps * _RECENT_SHARE / (self.n_steps * self.n_envs))
        keep = min(share, _MOST_ROLLOUTS) if self.n_steps_is_auto else 1
        self._recent.add(rollout, self.num_timesteps, keep=keep)

    def _lambda_returns(self) -> Tensor:
        """Of all the recent rollouts, by today's critic and policy."""
        values = [
            self._bootstrap(each["next_observations"], each.get("next_masks"), None, self.learner.noise).clone()
            for each in self._recent.rollouts
        ]
        columns = *self._recent.joined("rewards", "terminated", "ended").values(), torch.cat(values).numpy(force=True)
        rewards, terminated, ended, next_values = (column.reshape(-1, self.n_envs) for column in columns)
        rewards = rewards / self.learner.return_scale.unit
        returns = lambda_returns(rewards, next_values, self.gamma * ~terminated, ~ended, self.gae_lambda)
        return self.policy.tensors(returns.astype(np.float32).ravel())


def _filled(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of `rows`, over again if there are too few."""
    return rows.take(np.arange(count), mode="wrap")
