import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from rlgumbel.envs import BinActions, InventoryEnv, inventory, reorder_point_policy
from rlgumbel.envs.team import Team

TASKS = ["rlgumbel/Team-v0", "rlgumbel/Inventory-v0"]


@pytest.mark.filterwarnings("ignore:.*is different from the unwrapped")
@pytest.mark.parametrize("name", [*TASKS, "bins"])
def test_both_checkers_pass(name):
    env = BinActions(gym.make("Pendulum-v1")) if name == "bins" else gym.make(name).unwrapped
    check_env(env, skip_render_check=True)
    sb3_check_env(env)
    assert isinstance(env.action_space, gym.spaces.MultiDiscrete)


@pytest.mark.parametrize("name", TASKS)
def test_the_vector_form_plays_like_the_single_one(name):
    single, vector = gym.make(name), gym.make_vec(name, 1)
    assert np.array_equal(single.reset(seed=1)[0], vector.reset(seed=1)[0][0])
    for _ in range(120):
        action = single.action_space.sample()
        observation, reward, terminated, truncated, _ = single.step(action)
        observations, rewards, *ended, info = vector.step(action[None])
        if terminated or truncated:
            assert np.array_equal(info["final_obs"][0], observation)
            observation, _ = single.reset()
        assert np.array_equal(observations[0], observation) and rewards[0] == reward
        assert [each[0] for each in ended] == [terminated, truncated]


def test_bins_span_each_entrys_own_bounds():
    env = gym.make("Pendulum-v1")
    env.action_space = gym.spaces.Box(np.float32([[0, -2]]), np.float32([[1, 2]]))
    assert BinActions(env, 5).action([1, 4]).tolist() == [[0.25, 2]]
    with pytest.raises(ValueError, match="bins must be"):
        BinActions(env, 1)
    env.action_space = gym.spaces.Box(0, np.inf)
    with pytest.raises(ValueError, match="finite bounds"):
        BinActions(env)


def test_the_teams_optimum_is_the_best_of_all_actions():
    team, contexts = Team(factors=5, choices=3), np.random.default_rng(0).uniform(-1, 1, (4, 4))
    actions = np.array(list(itertools.product(range(3), repeat=5)))
    best = [team.reward(np.tile(context, (len(actions), 1)), actions).max() for context in contexts]
    assert team.optimum(contexts) == pytest.approx(best)


@pytest.mark.parametrize("factors", [2, 8, 24])
def test_a_third_of_the_teams_variance_is_beyond_any_additive_model(factors):
    team, rng = Team(factors), np.random.default_rng(0)
    contexts, actions = rng.uniform(-1, 1, (60_000, 4)), rng.integers(5, size=(60_000, factors))
    rewards = team.reward(contexts, actions)
    one_hots = np.eye(5, dtype=np.float32)[actions].reshape(len(actions), -1)
    design = (one_hots[:, :, None] * np.float32(np.c_[contexts, np.ones(len(contexts))])[:, None]).reshape(
        len(actions), -1
    )
    weights = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ rewards)
    unexplained = np.square(rewards - design @ weights).sum() / (len(rewards) - 20 * factors)
    assert rewards.var() == pytest.approx(1, abs=0.03)
    assert unexplained / rewards.var() > 1 / 3


def play(policy, episodes=10):
    env, total = InventoryEnv(), 0
    for episode in range(episodes):
        (observation, info), over = env.reset(seed=episode), False
        while not over:
            action = policy(observation, info["action_mask"].reshape(8, -1))
            assert env.action_masks().reshape(8, -1)[range(8), action].all()
            observation, reward, _, over, info = env.step(action)
            assert observation[:8].sum() <= 8 * inventory.ROOM_PER_PRODUCT + 1e-4
            total += reward
    return total / episodes


def test_the_textbook_rule_is_legal_and_beats_ordering_always_or_never():
    others = [lambda _, mask: mask.sum(1) - 1, lambda _, mask: mask[:, 1].astype(int), lambda *_: np.zeros(8, int)]
    assert play(lambda observation, _: reorder_point_policy(observation)) > 1.2 * max(map(play, others))
