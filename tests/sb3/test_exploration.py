"""Held noise: each draw is exact, and an environment's draws form a habit."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Match

import rlgumbel
from rlgumbel.sb3.exploration import SWAY, HeldNoise, uniform_at

ENVS, FEATURES = 4000, 16
HERE, ELSEWHERE = torch.randn(2, FEATURES, generator=torch.Generator().manual_seed(0))


def draws(longest, states, ended=False):
    """(steps, envs, choices), with every environment in the same state at each step."""
    noise, rows = HeldNoise((ENVS, 2), FEATURES, SWAY, longest, np.random.default_rng(0)), []
    for state in states:
        rows.append(uniform_at(state, torch.tensor(noise.directions), noise((ENVS, 2), state)))
        noise.advance(np.full(ENVS, ended))
    return torch.stack(rows).numpy()


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_each_draw_is_uniform_and_independent_of_the_other_choices():
    for step in draws(100, [HERE, ELSEWHERE, 1000 * HERE]):
        assert stats.kstest(step.ravel(), "uniform").pvalue > 1e-3
        assert abs(correlation(*step.T)) < 0.05


def test_noise_is_alike_in_like_states_until_its_time_is_up():
    first, elsewhere, back, later = draws(3, [HERE, ELSEWHERE, HERE, HERE])
    assert correlation(first, back) > 0.25
    assert abs(correlation(first, elsewhere)) < 0.05
    assert abs(correlation(first, later)) < 0.05


@pytest.mark.parametrize("case", [{"longest": 1}, {"longest": 100, "ended": True}])
def test_noise_is_fresh_when_holding_is_off_and_in_a_new_episode(case):
    assert abs(correlation(*draws(states=[HERE, HERE], **case))) < 0.05


def test_the_noise_stays_below_one_at_the_fold():
    assert uniform_at(torch.zeros(1), torch.zeros(1), torch.tensor([0.5, 1.5])).max() < 1


def test_collected_actions_follow_the_policys_probabilities():
    env = make_vec_env(lambda: Match(gym.spaces.Discrete(3), 0), 64)
    model = rlgumbel.GumbelAC("MlpPolicy", env, n_steps=100, learning_rate=0, seed=0)
    wanted = torch.tensor([0.05, 0.25, 0.7])
    model.policy.networks.head.linear.weight.data.zero_()
    model.policy.networks.head.linear.bias.data.copy_(wanted.log())
    counts = np.bincount(model.learn(6400).rollout_buffer.columns["actions"].ravel())
    assert stats.chisquare(counts, wanted.double().numpy() * 6400, sum_check=False).pvalue > 1e-3


@pytest.mark.parametrize(("env", "follows"), [("CartPole-v1", True), ("FrozenLake-v1", False)])
def test_noise_follows_the_state_unless_states_are_only_numbered(env, follows):
    assert rlgumbel.GumbelAC("MlpPolicy", env)._exploration.directions.any() == follows


def test_an_undecided_policy_repeats_itself_only_with_held_noise():
    def repeats(**settings):
        model = rlgumbel.GumbelAC("MlpPolicy", "MountainCar-v0", n_steps=200, seed=0, **settings).learn(3200)
        actions = model.rollout_buffer.columns["actions"]
        return (actions[1:] == actions[:-1]).mean()

    assert repeats() > 0.42
    assert repeats(longest_hold=1) == pytest.approx(1 / 3, abs=0.03)
