"""`GumbelAC`: on-policy, for the least time to a solved task. Close to REPPO (arXiv 2507.11019)."""

import math
from typing import Any, ClassVar

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import Schedule

from rlgumbel.core.actor_critic import map_leaves
from rlgumbel.core.returns import lambda_returns
from rlgumbel.sb3.algorithm import AnyEnv, GumbelAlgorithm
from rlgumbel.sb3.buffers import TransitionBuffer
from rlgumbel.sb3.policies import MlpPolicy
from rlgumbel.support.names import check_range, public

_ROLLOUT_BOUNDS, _ROLLOUTS_IN_THE_PAST = (512, 4096), 32
"""Early progress wants frequent updates, and late progress wants precise ones, so rollouts grow with the run."""


@public
class GumbelAC(GumbelAlgorithm, OnPolicyAlgorithm):  # type: ignore[misc]
    """Fits a critic on actions to each rollout's λ-returns, and backpropagates it into the actor through the action.

    `n_steps=None` makes a rollout 512 transitions at first and 4,096 in the end, however many environments there
    are. Other keywords, such as `estimator`, `temperature`, `critic` and `seed`, are those of `GumbelAlgorithm`.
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
        learning_rate: float | Schedule = 3e-3,
        actor_lr_ratio: float = 0.3,
        n_steps: int | None = None,
        batch_size: int = 256,
        n_epochs: int = 4,
        gamma: float = 0.995,
        gae_lambda: float = 0.9,
        ent_coef: float = 0.01,
        kl_coef: float = 1.0,
        longest_hold: int = 50,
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
        self.actor_lr_ratio, self.batch_size, self.n_epochs, self.kl_coef = (
            actor_lr_ratio,
            batch_size,
            n_epochs,
            kl_coef,
        )
        self.n_steps_is_auto = n_steps is None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._size_rollout()
        check_range("n_steps", self.n_steps, 1, whole=True)
        check_range("n_epochs", self.n_epochs, 1, whole=True)
        check_range("gae_lambda", self.gae_lambda, 0, 1)
        check_range("kl_coef", self.kl_coef, 0)
        super()._setup_model()
        self.rollout_buffer = TransitionBuffer(self.n_steps, self.n_envs)

    def _size_rollout(self) -> None:
        if self.n_steps_is_auto:
            least, most = _ROLLOUT_BOUNDS
            wanted = self.num_timesteps // _ROLLOUTS_IN_THE_PAST // least * least
            self.n_steps = math.ceil(min(max(wanted, least), most) / self.n_envs)

    @property
    def updates_per_step(self) -> float:
        return self.n_epochs / self.batch_size

    def collect_rollouts(self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        self._size_rollout()
        if rollout_buffer.buffer_size != self.n_steps:
            self.rollout_buffer = TransitionBuffer(self.n_steps, self.n_envs)
        self.rollout_buffer.reset()
        return self._collect(env, callback, self.rollout_buffer, self.n_steps)

    def train(self) -> None:
        self._update_schedules()
        learner = self.learner
        rows = self.policy.tensors(self.rollout_buffer.columns)
        self._observe(rows)
        flat = map_leaves(lambda column: column.flatten(0, 1), rows)

        rewards = rows["rewards"] / learner.return_scale.unit
        values = self._bootstrap(flat["next_observations"], flat.get("next_masks"), learner.noise).view_as(rewards)
        targets = lambda_returns(rewards, values, self.gamma * ~rows["terminated"], ~rows["ended"], self.gae_lambda)
        batch = self._batch(flat, targets.flatten())
        if not flat["real"].all():
            real = flat["real"].nonzero()[:, 0]
            if not len(real):
                return
            # Reset steps are replaced by other rows, so that every batch has one shape.
            spare = self._rng.integers(len(real), size=rewards.numel() - len(real))
            batch = batch.rows(torch.cat([real, real[spare]]))
        batch = batch._replace(old_probs=learner.measure_advantages(batch, 1.0))

        for _ in range(self.n_epochs):
            order = torch.as_tensor(self._rng.permutation(rewards.numel()), device=self.device)
            self._fit(batch.rows(order), max(1, round(len(order) / self.batch_size)))
