import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import ACTIONS, OBSERVATIONS, ZERO, Match, Read

import rlgumbel
from rlgumbel import GumbelPolicy


@pytest.mark.parametrize("stock", [PPO, A2C])
@pytest.mark.parametrize("case", [ACTIONS["start"], ACTIONS["unequal"], (spaces.MultiBinary(3), np.int8([1, 0, 1]))])
def test_stock_algorithms_learn_with_it(stock, case):
    model = stock(GumbelPolicy, make_vec_env(lambda: Match(*case), 8), n_steps=16, learning_rate=0.01, seed=0).learn(
        1500
    )
    assert np.array_equal(model.predict(ZERO, deterministic=True)[0], case[1])


def test_it_scores_actions_exactly_as_sb3s_own_policy_does():
    env = Match(spaces.MultiDiscrete([3, 2]), None)
    ours, theirs = PPO(GumbelPolicy, env).policy, PPO("MlpPolicy", env).policy
    torch.nn.init.normal_(ours.action_net.linear.weight)
    theirs.load_state_dict({key.replace("linear.", ""): value for key, value in ours.state_dict().items()})
    observations = torch.randn(20, 1)
    actions = ours(observations)[0].float()
    torch.testing.assert_close(
        ours.evaluate_actions(observations, actions), theirs.evaluate_actions(observations, actions)
    )


@pytest.mark.parametrize(("policy", "name"), [("GumbelCnnPolicy", "image"), ("GumbelMultiInputPolicy", "dict")])
def test_the_image_and_dict_forms_give_a_differentiable_action(policy, name, tmp_path):
    _, space, first, second = OBSERVATIONS[name]
    model = PPO(getattr(rlgumbel, policy), Read(space, first, second), n_steps=64, n_epochs=1).learn(64)
    model.policy.save(tmp_path / "policy")
    loaded = type(model.policy).load(tmp_path / "policy")
    action = loaded.get_distribution(loaded.obs_to_tensor(space.sample())[0]).rsample()
    action[0, 0].backward()
    assert sorted(action[0].tolist()) == [0, 1]
    assert any(parameter.grad.any() for parameter in loaded.features_extractor.parameters())


def test_ppo_load_alone_opens_it_in_a_new_process(tmp_path):
    settings = {"estimator": "gumbel_rao(draws=3)", "temperature": 0.5}
    PPO(GumbelPolicy, "CartPole-v1", policy_kwargs=settings).save(tmp_path / "model")
    code = """from stable_baselines3 import PPO
policy = PPO.load("model").policy
head = policy.action_net
print(type(policy).__module__, head.estimator.draws, head.temperature(), policy.predict([0] * 4)[0] < 2)"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() == [
        "rlgumbel",
        "3",
        "0.5",
        "True",
    ]
