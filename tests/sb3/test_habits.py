"""What a working SB3 script already does."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import rlgumbel


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space, width):
        super().__init__(space, width)
        self.layers = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width))

    def forward(self, observations):
        return self.layers(observations)


class OwnCritic(rlgumbel.Critic):
    def __init__(self, in_features, sizes):
        super().__init__()
        self.table = nn.Linear(in_features, sum(sizes))

    def forward(self, features, actions):
        return (self.table(features) * actions).sum(-1)


@pytest.mark.parametrize("shared", [True, False])
def test_policy_kwargs_and_a_users_critic(algorithm, shared, tmp_path):
    policy_kwargs = {
        "net_arch": {"pi": [7], "qf": [9]},
        "activation_fn": nn.ELU,
        "features_extractor_class": Extractor,
        "features_extractor_kwargs": {"width": 5},
        "share_features_extractor": shared,
        "optimizer_class": torch.optim.RMSprop,
        "optimizer_kwargs": {"alpha": 0.9},
    }
    model = algorithm(
        "MlpPolicy", "CartPole-v1", critic=OwnCritic, policy_kwargs=policy_kwargs, max_grad_norm=0.5, seed=0
    )
    before = [parameter.clone() for parameter in model.policy.parameters()]
    networks = model.learn(512).policy.networks
    assert not any(torch.equal(*pair) for pair in zip(before, model.policy.parameters(), strict=True))
    assert networks.body[0].weight.shape == (7, 5) and isinstance(networks.body[1], nn.ELU)
    assert model.policy.optimizer.defaults["alpha"] == 0.9 and (networks.actor_extractor is None) == shared
    assert networks.extractor.layers[1].num_batches_tracked == model._n_updates
    model.policy.save(tmp_path / "policy")
    seen = np.random.default_rng(0).normal(size=(50, 4))
    assert np.array_equal(
        rlgumbel.MlpPolicy.load(tmp_path / "policy").predict(seen, deterministic=True)[0],
        model.predict(seen, deterministic=True)[0],
    )


def test_a_learning_rate_schedule_sets_both_rates(algorithm):
    model = algorithm("MlpPolicy", "CartPole-v1", learning_rate=lambda left: 1e-3 * (1 + left), actor_lr_ratio=0.5)
    assert [group["lr"] for group in model.learn(512).policy.optimizer.param_groups] == pytest.approx([1e-3, 5e-4])


def test_frame_stacking_and_vec_normalize_with_the_eval_callback(algorithm, recwarn):
    training, evaluation = (VecNormalize(VecFrameStack(make_vec_env("CartPole-v1", 8), 2)) for _ in range(2))
    steps = 8000 if algorithm is rlgumbel.GumbelAC else 3200
    callback = EvalCallback(evaluation, eval_freq=steps // 32, verbose=0)
    model = algorithm("MlpPolicy", training, seed=0).learn(steps, callback)
    assert model.get_env() is model.get_vec_normalize_env() is training
    assert callback.best_mean_reward > 100 and evaluate_policy(model, evaluation)[0] > 100
    assert not recwarn.list


def test_callbacks_see_sb3s_locals_and_can_stop_training(algorithm):
    class Counter(BaseCallback):
        rollouts = 0

        def _on_rollout_end(self):
            self.rollouts += 1

        def _on_step(self):
            assert all(len(self.locals[name]) == 16 for name in ("actions", "new_obs", "rewards", "dones", "infos"))
            assert self.num_timesteps == 16 * self.n_calls
            return True

    counter = Counter()
    model = algorithm("MlpPolicy", "CartPole-v1", n_envs=16, seed=0).learn(
        10**5, [counter, StopTrainingOnMaxEpisodes(2)], progress_bar=True
    )
    assert counter.rollouts and model.num_timesteps == 16 * counter.n_calls < 10_000


def test_predict_explains_bad_observations():
    model = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1")
    for bad, message in [(np.zeros(3), "shape"), (np.full(4, np.nan), "NaN"), ((np.zeros(4), {}), "observation alone")]:
        with pytest.raises(ValueError, match=message):
            model.predict(bad)
