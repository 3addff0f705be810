import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from sb3_contrib.common.maskable.evaluation import evaluate_policy as maskable_evaluate_policy
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from toy_envs import ACTIONS, OBSERVATIONS, ZERO, Cycle, Masked, Match, Read

import rlgumbel
from rlgumbel import GumbelAC, GumbelSAC


def steps(algorithm):
    return 3000 if algorithm is GumbelAC else 800


@pytest.mark.parametrize("name", ACTIONS)
def test_every_action_space_is_respected_and_its_best_action_learned(algorithm, name):
    space, best = ACTIONS[name]
    model = algorithm("MlpPolicy", make_vec_env(lambda: Match(space, best), 8), seed=0).learn(steps(algorithm))
    action, _ = model.predict(ZERO, deterministic=True)
    assert space.contains(action) and np.array_equal(spaces.flatten(space, action), spaces.flatten(space, best))
    assert evaluate_policy(model, model.get_env(), 8)[0] == 1


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_every_observation_space_trains_unwrapped(algorithm, name):
    policy, space, first, second = OBSERVATIONS[name]
    env = make_vec_env(lambda: Read(space, first, second), 8)
    short = {"n_steps": 8, "n_epochs": 2} if algorithm is GumbelAC else {"learning_starts": 64, "buffer_size": 400}
    model = algorithm(policy, env, batch_size=16, seed=0, **short).learn(384)
    assert [model.predict(each, deterministic=True)[0] for each in (first, second)] == [0, 1]


def test_blackjack_trains_from_its_id(algorithm):
    model = algorithm("MlpPolicy", "Blackjack-v1", seed=0).learn(2 * steps(algorithm))
    assert model.predict((20, 6, 0), deterministic=True)[0] == 0
    assert rlgumbel.evaluate(model, model.get_env(), 1000).mean() > -0.25  # random play makes −0.39


def test_continuous_actions_point_to_the_bins(algorithm):
    with pytest.raises(ValueError, match=r"--bins 5.*rlgumbel\.envs\.BinActions"):
        algorithm("MlpPolicy", "Pendulum-v1")


@pytest.mark.parametrize(
    ("source", "per_factor"), [("info", False), ("info", True), ("method", True), ("observation", False)]
)
def test_masks_are_found_and_obeyed_in_training_evaluation_and_predict(algorithm, source, per_factor):
    model = algorithm("MlpPolicy", make_vec_env(lambda: Masked(source, per_factor), 8), seed=0).learn(
        2 * steps(algorithm)
    )
    env = Masked(source, per_factor)
    assert rlgumbel.evaluate(model, env, 20).mean() > -1  # random legal play makes −7
    observation, _ = env.reset(seed=0)
    env.step(model.predict(observation, action_masks=env.shown_mask())[0])
    if source == "observation":
        assert evaluate_policy(model, model.get_env(), 8, deterministic=False)[0] > -5
    else:
        with pytest.raises(ValueError, match="action_masks=mask"):
            evaluate_policy(model, model.get_env())
    if source == "method":
        assert maskable_evaluate_policy(model, make_vec_env(lambda: Masked("method"), 2))[0] > -1


@pytest.mark.parametrize("source", ["info", "method", "observation"])
@pytest.mark.parametrize("kind", ["subprocess", *AutoresetMode])
def test_masks_cross_processes_and_gymnasium_vector_envs(algorithm, source, kind):
    makers = [lambda: Masked(source)] * 2
    env = SubprocVecEnv(makers, "fork") if kind == "subprocess" else SyncVectorEnv(makers, autoreset_mode=kind)
    model = algorithm("MlpPolicy", env, seed=0).learn(400)
    assert model.policy.needs_masks
    env.close()


def test_an_inactive_factor_adds_no_entropy_or_gradient():
    model = GumbelAC("MlpPolicy", Masked(), seed=0)
    masks = torch.as_tensor(model.policy.codec.masks([[1, 1, 0, 0, 0, 0, 0]]))
    policy = model.policy.get_distribution(torch.zeros(1, 7), masks)
    (policy.entropy() + policy.rsample() @ torch.arange(7.0)).backward()
    assert policy.entropy().item() == pytest.approx(np.log(2), abs=1e-3)
    assert model.policy.networks.head.linear.bias.grad.nonzero().flatten().tolist() == [0, 1]


@pytest.mark.parametrize("critic", ["additive", "joint"])
def test_targets_use_the_next_states_mask(algorithm, critic):
    class Tempting(gym.Wrapper):
        """Action 1 pays 4, and is legal only in state 0. An episode is cut as it reaches state 1, or a step later."""

        def reset(self, **options):
            observation, _ = self.env.reset(**options)
            self.env.length = self.np_random.integers(1, 3)
            return observation, {"action_mask": [1, 1]}

        def step(self, action):
            observation, _, terminated, truncated, _ = self.env.step(action)
            return observation, 4.0 * action, terminated, truncated, {"action_mask": [1, 0]}

    # The answer rests on the value of action 0 in state 0, so the policy must keep trying it.
    env = make_vec_env(lambda: Tempting(Cycle()), 16)
    model = algorithm("MlpPolicy", env, gamma=0.9, ent_coef=3, critic=critic, seed=0)
    model.learn(3 * steps(algorithm))
    value = model.policy.networks.critic(torch.eye(2)[:1], torch.eye(2)[1:]).item() * model.learner.return_scale.unit
    assert value == pytest.approx(4, abs=0.4)


def test_the_masked_eval_callback_evaluates_and_saves_under_vec_normalize(algorithm, tmp_path):
    training, evaluation = (VecNormalize(make_vec_env(Masked, 4)) for _ in range(2))
    callback = rlgumbel.MaskedEvalCallback(evaluation, eval_freq=100, best_model_save_path=str(tmp_path), verbose=0)
    algorithm("MlpPolicy", training, seed=0).learn(800, callback)
    assert callback.best_mean_reward > -8 and evaluation.obs_rms.count > 400
    assert algorithm.load(tmp_path / "best_model.zip").policy.needs_masks


def test_evaluating_a_model_that_ignores_masks_is_an_error():
    with pytest.raises(ValueError, match="mask forbids"):
        rlgumbel.evaluate(PPO("MlpPolicy", Masked(), seed=0), Masked())


def test_normalising_the_mask_is_refused():
    env = make_vec_env(lambda: Masked("observation"))
    env.observation_space["action_mask"] = spaces.Box(0, 1, (7,))
    with pytest.raises(ValueError, match="norm_obs_keys"):
        GumbelAC("MlpPolicy", VecNormalize(env))


def test_no_tensor_is_larger_than_the_sum_of_the_sizes_needs(algorithm):
    space = spaces.MultiDiscrete([5000] + [2] * 200)
    model = algorithm("MlpPolicy", make_vec_env(lambda: Match(space, space.sample()), 4), batch_size=8, n_steps=2)
    model.learning_starts = 0
    with torch.profiler.profile(profile_memory=True) as profile:
        model.learn(8)
    assert model._n_updates
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 8 * 4 * 201 * 5000 / 4


def test_a_replay_buffer_too_large_for_memory_is_refused_with_its_size():
    _, space, first, second = OBSERVATIONS["image"]
    model = GumbelSAC("CnnPolicy", Read(space, first, second), buffer_size=10**10)
    with pytest.raises(ValueError, match=r"needs \d+\.\d GB.*buffer_size"):
        model.learn(1000)
    assert model._n_updates == 0
