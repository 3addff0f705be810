"""Defaults that follow the action space, or that move during a run."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Match

import rlgumbel
from rlgumbel.sb3.exploration import HeldNoise


@pytest.mark.parametrize(("sizes", "critic"), [([3], rlgumbel.AdditiveCritic), ([3, 2], rlgumbel.PairwiseCritic)])
def test_the_critic_follows_the_action_space_and_is_saved_whole(algorithm, sizes, critic, tmp_path):
    env = make_vec_env(lambda: Match(gym.spaces.MultiDiscrete(sizes), np.ones(len(sizes), int)), 4)
    model = algorithm("MlpPolicy", env, seed=0).learn(300)
    model.save(tmp_path / "model")
    saved, loaded = model.policy.networks.critic, algorithm.load(tmp_path / "model", seed=1).policy.networks.critic
    assert type(loaded) is critic
    inputs = torch.randn(5, 1), torch.rand(5, sum(sizes))
    assert torch.equal(loaded(*inputs), saved(*inputs))


@pytest.mark.parametrize(("n_steps", "taken", "rollout"), [(None, 0, 512), (None, 10**6, 4096), (8, 10**6, 128)])
def test_rollouts_grow_unless_their_length_is_given(n_steps, taken, rollout):
    model = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1", n_steps=n_steps, n_epochs=1)
    model.num_timesteps = taken
    assert model.learn(1, reset_num_timesteps=False).num_timesteps == taken + rollout


def draws(longest, ended=False, steps_taken=10**6):
    noise, rows = HeldNoise((500, 2), longest, np.random.default_rng(0)), []
    for _ in range(200):
        noise.after_step(np.full(500, ended), steps_taken)
        rows.append(noise((500, 2), torch.zeros(())).clone())
    return torch.stack(rows)


def test_held_noise_is_uniform_and_lasts_as_long_as_it_should():
    held = draws(3)
    assert torch.histc(held, 4, 0, 1) / held.numel() == pytest.approx([0.25] * 4, abs=0.01)
    one, two = 6 / np.pi**2, 6 / np.pi**2 / 4
    mean_hold = one + 2 * two + 3 * (1 - one - two)
    assert (held[1:] != held[:-1]).float().mean() == pytest.approx(1 / mean_hold, abs=0.01)


@pytest.mark.parametrize("case", [{"longest": 1}, {"longest": 50, "ended": True}, {"longest": 50, "steps_taken": 0}])
def test_noise_is_fresh_when_holding_is_off_in_a_new_episode_and_early_in_a_run(case):
    fresh = draws(**case)
    assert (fresh[1:] != fresh[:-1]).any(-1).all()
