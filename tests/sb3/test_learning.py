"""The update, and the rows under "Learning": tasks whose right values are known."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toy_envs import ZERO, Constant, Cycle, Faulty, Match

import rlgumbel
from rlgumbel import GumbelAC, GumbelSAC


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters())


def value(model, observation):
    policy = model.policy
    inputs = policy.preprocessor(policy.obs_to_tensor(observation)[0])
    return model.learner.values(inputs, None, model.learner.noise).item() * model.learner.return_scale.unit


def chance_of_best(model):
    return model.policy.get_distribution(torch.zeros(1, 1)).probs[0, 2].item()


class Spy(rlgumbel.JointCritic):
    cuts = False
    seen = None

    def frozen_at(self, features):
        frozen = super().frozen_at(features)

        def f(actions):
            if torch.is_grad_enabled():
                self.seen = actions
            return frozen(actions.detach() if self.cuts else actions)

        return f


class Cut(Spy):
    cuts = True


def test_the_critic_gets_exact_one_hots_that_carry_a_gradient(algorithm):
    env = make_vec_env(lambda: Match(gym.spaces.MultiDiscrete([3, 2]), np.array([2, 0])), 4)
    seen = algorithm("MlpPolicy", env, critic=Spy, seed=0).learn(1024).policy.networks.critic.seen
    assert seen.requires_grad and ((seen == 0) | (seen == 1)).all()
    assert (seen[:, :3].sum(1) == 1).all() and (seen[:, 3:].sum(1) == 1).all()


def test_with_the_path_through_the_action_cut_nothing_is_learned(algorithm):
    whole, cut = (algorithm("MlpPolicy", make_vec_env(Match, 8), critic=c, seed=0).learn(3000) for c in (Spy, Cut))
    assert chance_of_best(whole) > 0.6
    assert chance_of_best(cut) == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize("critic", ["additive", "joint"])
@pytest.mark.parametrize("estimator", ["gumbel_st", "score_function", "relax"])
def test_each_loss_reaches_its_own_network_alone(critic, estimator):
    grid = gym.spaces.Box(0, 1, (4, 4, 1))
    env = gym.wrappers.TransformObservation(Match(), lambda _: grid.sample(), grid)
    model = GumbelAC("CnnPolicy", env, critic=critic, estimator=estimator, n_steps=64, seed=0).learn(64)
    networks, learner = model.policy.networks, model.learner
    own = networks.critic_parameters(), networks.actor_parameters()
    losses = learner.losses(learner.last_batch, learner.weights, learner.noise)[:2]
    for loss, mine, theirs in zip(losses, own, reversed(own), strict=True):
        assert all(g is None for g in torch.autograd.grad(loss, theirs, allow_unused=True, retain_graph=True))
        assert any(g.any() for g in torch.autograd.grad(loss, mine, materialize_grads=True))


@pytest.mark.parametrize("estimator", rlgumbel.ESTIMATORS)
def test_every_estimator_finds_the_best_action(algorithm, estimator):
    model = algorithm("MlpPolicy", make_vec_env(Match, 8), estimator=estimator, batch_size=64, seed=0).learn(400)
    assert model.predict(ZERO, deterministic=True)[0] == 2 and chance_of_best(model) > 0.4


@pytest.mark.parametrize(("terminates", "expected"), [(False, 10), (True, None)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(algorithm, terminates, expected):
    steps = 25_000 if algorithm is GumbelAC else 4000
    model = algorithm("MlpPolicy", make_vec_env(lambda: Constant(terminates), 16), gamma=0.9, seed=0).learn(steps)
    # Ending after 4 steps, the value lies between the mean return to go, 2.26, and the one-step fixed point, 3.08.
    assert value(model, ZERO) == (pytest.approx(expected, rel=0.03) if expected else pytest.approx(2.65, abs=0.5))


class Pays(Constant):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


@pytest.mark.parametrize("critic", ["additive", "joint"])
@pytest.mark.parametrize(("caution", "expected"), [(0, 2), (0.5, 1.8125), (1, 1.625)])
def test_caution_blends_in_the_action_that_was_taken_unless_the_episode_was_cut(critic, caution, expected):
    """The data is from a coin, and the policy always gets 1. A share s of the way from its value to the coin's,
    V = 1 + (V - s / 2) / 2. One row in four is the last of its episode, so s is three quarters of the caution.
    """
    settings = {"gamma": 0.5, "n_steps": 1, "actor_lr_ratio": 0, "critic": critic, "caution": caution}
    model = GumbelSAC("MlpPolicy", make_vec_env(Pays, 16), learning_starts=4000, seed=0, **settings).learn(4000)
    with torch.no_grad():
        next(each for name, each in model.policy.networks.head.named_parameters() if name.endswith("bias"))[1] = 30
    model.train(400, 256)
    assert value(model, ZERO) == pytest.approx(expected, abs=0.04)


def vectorised(kind, make):
    if kind == "sb3":
        return make_vec_env(make, 16)
    return SyncVectorEnv([make] * 16, autoreset_mode=kind, copy=False)


@pytest.mark.parametrize("kind", ["sb3", *AutoresetMode])
@pytest.mark.parametrize(("terminates", "values"), [(False, [1, 2]), (True, [0.5, 1])])
def test_episode_ends_use_the_true_last_observation_in_every_kind_of_vector_env(algorithm, kind, terminates, values):
    model = algorithm("MlpPolicy", vectorised(kind, lambda: Cycle(2, terminates)), gamma=0.5, seed=0)
    model.learn(6000 if algorithm is GumbelAC else 1000)
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(1, 2)}
    assert [value(model, 0), value(model, 1)] == pytest.approx(values, abs=0.08)


def test_the_units_of_rewards_and_observations_do_not_matter(algorithm):
    def steps_to_learn(scale, offset):
        def make():
            env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: scale * reward)
            return gym.wrappers.TransformObservation(env, lambda seen: seen + offset, gym.spaces.Box(-2e3, 2e3, (4,)))

        model, judge = algorithm("MlpPolicy", make_vec_env(make, 16), seed=0), make_vec_env(make, 8, seed=1)
        while model.num_timesteps < 20_000 and rlgumbel.evaluate(model, judge, 8).mean() / scale < 200:
            model.learn(512, reset_num_timesteps=False)
        return model.num_timesteps

    plain = steps_to_learn(1, 0)
    assert plain < 8000
    assert max(steps_to_learn(1e-3, 0), steps_to_learn(1e3, 0), steps_to_learn(1, 1e3)) <= 1.5 * plain + 512


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("fault", ["observation", "reward"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_stops_training_at_once_and_names_where(algorithm, fault, normalize):
    env = DummyVecEnv([Constant, lambda: Faulty(fault, after=301)])
    model = algorithm("MlpPolicy", VecNormalize(env) if normalize else env, seed=0)
    with pytest.raises(ValueError, match=f"Environment 1 returned a NaN or infinite {fault} at step 602"):
        model.learn(1000)
    assert weights(model).isfinite().all()


def test_diverging_weights_stop_training(algorithm):
    with pytest.raises(ValueError, match="learning_rate"):
        algorithm("MlpPolicy", "CartPole-v1", learning_rate=1e30, seed=0).learn(2000)


@pytest.mark.parametrize("seed", range(3))
def test_a_policy_that_is_almost_sure_of_the_wrong_action_recovers(algorithm, seed):
    model = algorithm("MlpPolicy", make_vec_env(Match, 16), seed=seed)
    model.policy.networks.head.linear.bias.data[0] = 8
    assert chance_of_best(model) < 0.001
    assert chance_of_best(model.learn(25_000 if algorithm is GumbelAC else 6000)) > 0.5


def test_updates_follow_transitions_whatever_the_number_of_environments(algorithm):
    models = [algorithm("MlpPolicy", "CartPole-v1", n_envs=n, seed=0).learn(2048) for n in (1, 7, 64)]
    rates = [model._n_updates / model.num_timesteps for model in models]
    assert rates[0] > 0 and rates == pytest.approx([rates[0]] * 3, rel=0.03)


def test_evaluation_and_diagnostics_leave_the_weights_as_they_would_be(algorithm):
    def train(seed, callback=None):
        return weights(algorithm("MlpPolicy", "CartPole-v1", estimator="relax", seed=seed).learn(1100, callback))

    diagnostics = rlgumbel.GradientDiagnostics(list(rlgumbel.ESTIMATORS), every=300)
    evaluation = EvalCallback(
        make_vec_env("CartPole-v1"), eval_freq=20, n_eval_episodes=1, deterministic=False, verbose=0
    )
    assert torch.equal(train(0), train(0, [diagnostics, evaluation]))
    assert {row["estimator"] for row in diagnostics.history} == set(
        rlgumbel.ESTIMATORS
    ) and evaluation.last_mean_reward > 0
    assert not torch.equal(train(0), train(1))


@pytest.mark.parametrize("legal", [1, 3])
def test_the_entropy_follows_the_number_of_legal_choices_and_its_weight_stays_bounded(legal):
    def make():
        env = Match(gym.spaces.Discrete(50), 0)
        env.action_masks = lambda: np.arange(50) < legal
        return env

    model = GumbelSAC("MlpPolicy", make_vec_env(make, 16), target_entropy=0.9, seed=0).learn(4000)
    entropy = model.policy.get_distribution(torch.zeros(1, 1), torch.arange(50)[None] < legal).entropy().item()
    assert entropy == pytest.approx(0.9 * np.log(legal), abs=0.1)
    assert 1e-4 < model.learner.entropy_weight.item() <= 100


def test_training_leaves_torchs_global_settings_as_they_were(algorithm):
    torch.set_num_threads(2)
    try:
        algorithm("MlpPolicy", "CartPole-v1").learn(512)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    "setting",
    [{"gamma": 1.5}, {"batch_size": 0}, {"learning_rate": -1}, {"temperature": 0}, {"critic": "jiont"}, {"n_steps": 0}],
)
def test_a_bad_setting_is_named(algorithm, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        algorithm("MlpPolicy", "CartPole-v1", **setting)
