"""Defaults that follow the action space, or that move during a run."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Match, Read

import rlgumbel


@pytest.mark.parametrize(("sizes", "critic"), [([3], rlgumbel.AdditiveCritic), ([3, 2], rlgumbel.PairwiseCritic)])
def test_the_critic_follows_the_action_space_and_is_saved_whole(algorithm, sizes, critic, tmp_path):
    env = make_vec_env(lambda: Match(gym.spaces.MultiDiscrete(sizes), np.ones(len(sizes), int)), 4)
    model = algorithm("MlpPolicy", env, seed=0).learn(300)
    model.save(tmp_path / "model")
    saved, loaded = model.policy.networks.critic, algorithm.load(tmp_path / "model", seed=1).policy.networks.critic
    assert type(loaded) is critic
    inputs = torch.randn(5, 1), torch.rand(5, sum(sizes))
    assert torch.equal(loaded(*inputs), saved(*inputs))


def weights_at(step, model):
    model.num_timesteps = step
    learner = model.learn(0, reset_num_timesteps=False).learner
    return learner.entropy_weight.item(), learner.kl_weight


@pytest.mark.parametrize(("factors", "weights"), [(1, (0.001, 0.1)), (4, (0.01, 0.3**0.5)), (40, (0.1, 3))])
def test_the_actors_weights_follow_the_factors_unless_they_are_given(factors, weights):
    env = Match(gym.spaces.MultiDiscrete([2] * factors), np.ones(factors, int))
    by_default, given = (rlgumbel.GumbelAC("MlpPolicy", env, **each) for each in ({}, {"ent_coef": 0, "kl_coef": 2}))
    assert weights_at(0, by_default) == pytest.approx(weights)
    assert weights_at(0, given) == (0, 2)


@pytest.mark.parametrize(
    ("given", "step", "weight"), [(None, 50_000, 0.1), (None, 100_000, 0.25), (None, 10**7, 1), (0.1, 10**7, 0.1)]
)
def test_the_kl_weight_rises_late_in_a_run_unless_it_is_given(given, step, weight):
    model = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1", kl_coef=given)
    assert weights_at(step, model)[1] == pytest.approx(weight)


@pytest.mark.parametrize(("states", "weights"), [(64, (0.01, 0.3**0.5)), (5000, (0.1, 3))])
def test_the_actors_weights_follow_the_number_of_discrete_states(states, weights):
    model = rlgumbel.GumbelAC("MlpPolicy", Read(gym.spaces.Discrete(states), 0, 1))
    assert weights_at(0, model) == pytest.approx(weights)


class Clock(gym.Env):
    """Shows how many steps it has taken."""

    observation_space, action_space, steps = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        return np.float32([self.steps]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 0.0, False, False, {}


def on_the_clock(**settings):
    options = {"normalize_observations": False}
    return rlgumbel.GumbelAC(
        "MlpPolicy", make_vec_env(Clock, 16), n_epochs=1, policy_kwargs=options, seed=0, **settings
    )


def rollouts_in_the_last_batch(model):
    return set((model.learner.last_batch.observations // 32).int().flatten().tolist())


@pytest.mark.parametrize(("n_steps", "rollouts", "oldest"), [(None, 4, 3), (None, 12, 9), (None, 80, 64), (32, 12, 11)])
def test_updates_draw_on_recent_rollouts_unless_their_length_is_given(n_steps, rollouts, oldest):
    model = on_the_clock(n_steps=n_steps).learn(512 * rollouts)
    assert rollouts_in_the_last_batch(model) == set(range(oldest, rollouts))


def test_no_return_runs_across_a_rollout_that_was_cut_short():
    model = on_the_clock().learn(512 * 12)
    model.learn(512, lambda *_: model.num_timesteps < 512 * 13, reset_num_timesteps=False)
    assert rollouts_in_the_last_batch(model.learn(512, reset_num_timesteps=False)) == {13}


@pytest.mark.parametrize(("env", "holds"), [(Clock, True), (Match, False)])
def test_off_policy_noise_is_held_only_while_no_reward_tells_actions_apart(env, holds):
    model = rlgumbel.GumbelSAC("MlpPolicy", make_vec_env(env, 4), batch_size=32, seed=0).learn(300)
    assert (model._exploration.longest > 1) == holds


@pytest.mark.parametrize(("sizes", "caution"), [([3], 0), ([3, 2], 0.5)])
def test_targets_are_cautious_with_several_factors(sizes, caution):
    env = Match(gym.spaces.MultiDiscrete(sizes), np.ones(len(sizes), int))
    assert rlgumbel.GumbelSAC("MlpPolicy", env).caution == caution
