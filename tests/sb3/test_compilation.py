import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Masked, Match

import rlgumbel
from rlgumbel.core.descent import Descent
from rlgumbel.sb3 import runtime

# Plain gradient descent: Adam would blow a rounding error in a zero gradient up to a whole step.
SGD = {"optimizer_class": torch.optim.SGD}


def in_python_and_traced(monkeypatch, train):
    monkeypatch.setattr(runtime, "_UPDATES_THAT_REPAY_TRACING", np.inf)
    plain = train()
    monkeypatch.setattr(runtime, "_UPDATES_THAT_REPAY_TRACING", 0)
    traced = train()
    assert plain.learner.step == plain.learner.differentiate and traced.learner.step != traced.learner.differentiate
    return plain.policy.state_dict(), traced.policy.state_dict()


def trained(compile):
    """Wide enough for oneDNN's product. The observation statistics, temperature and target critic all move."""
    settings = {"policy_kwargs": SGD | {"net_arch": [128, 128]}, "learning_rate": 0.01, "learning_starts": 0, "seed": 0}
    env = make_vec_env("CartPole-v1", 4)
    return rlgumbel.GumbelSAC("MlpPolicy", env, temperature="linear(2, 1, 96)", compile=compile, **settings).learn(96)


@pytest.mark.filterwarnings("error:Training goes on uncompiled")
def test_compiled_and_eager_training_agree():
    eager, compiled = trained(False), trained(True)
    assert compiled.learner.step.compiled and eager.learner.step == eager.learner.differentiate
    torch.testing.assert_close(compiled.policy.state_dict(), eager.policy.state_dict(), atol=1e-5, rtol=1e-3)


@pytest.mark.filterwarnings("error:Training goes on uncompiled")
def test_compiled_and_eager_training_agree_on_policy_with_masks():
    settings = {"policy_kwargs": SGD | {"net_arch": [16]}, "learning_rate": 0.05, "temperature": "linear(2, 1, 1024)"}
    eager, compiled = (
        rlgumbel.GumbelAC("MlpPolicy", make_vec_env(Masked, 4), compile=compile, seed=0, **settings).learn(1024)
        for compile in (False, True)
    )
    torch.testing.assert_close(compiled.policy.state_dict(), eager.policy.state_dict(), atol=1e-4, rtol=1e-3)


def test_training_goes_on_without_a_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    no_compiler = torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "fx_graph_cache": False})
    with no_compiler, pytest.warns(UserWarning, match="uncompiled"):
        model = trained(True)
    monkeypatch.setattr(runtime, "_UPDATES_THAT_REPAY_TRACING", 0)
    torch.testing.assert_close(model.policy.state_dict(), trained(False).policy.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("critic", ["pairwise", "joint"])
@pytest.mark.parametrize("estimator", [name for name, cls in rlgumbel.ESTIMATORS.items() if cls.compiles_quickly])
def test_tracing_freezes_nothing_that_changes(estimator, critic, monkeypatch):
    settings = {"estimator": estimator, "temperature": "learned(2, 1)", "critic": critic, "seed": 0}
    settings |= {"batch_size": 16, "learning_starts": 0, "policy_kwargs": {"net_arch": [8]}, "max_grad_norm": 1}

    def train():
        return rlgumbel.GumbelSAC("MlpPolicy", Masked("observation"), **settings).learn(64)

    torch.testing.assert_close(*in_python_and_traced(monkeypatch, train))


@pytest.mark.parametrize("shape", [(5,), (6, 6, 2)])
def test_tracing_serves_unequal_factors_and_convolutions(shape, monkeypatch):
    def train():
        space = gym.spaces.Box(0, 1, shape, seed=0)
        env = Match(gym.spaces.MultiDiscrete([3, 2, 3]), np.array([2, 0, 1]))
        env = gym.wrappers.TransformObservation(env, lambda _: space.sample(), space)
        policy = "CnnPolicy" if len(shape) == 3 else "MlpPolicy"
        return rlgumbel.GumbelAC(policy, env, n_steps=32, policy_kwargs=SGD, seed=0).learn(96)

    torch.testing.assert_close(*in_python_and_traced(monkeypatch, train))


def test_a_users_hook_sees_every_update():
    model, calls = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1", batch_size=16, n_epochs=4), []
    model.policy.networks.critic.output.register_forward_hook(lambda *_: calls.append(None))
    assert model.learn(512)._n_updates == 128 <= len(calls)


def test_a_hook_on_the_preprocessor_sees_every_action():
    model, rows = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1", batch_size=16), []
    model.policy.preprocessor.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    model.learn(512).predict([0.0] * 4)
    assert (rows.count(16), rows[-1]) == (32, 1)


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "betas": (0.5, 0.9), "eps": 1e-3}])
def test_the_direct_adam_step_is_torchs(options):
    ours, theirs = ([torch.ones(3, 2, requires_grad=True), torch.ones(4, requires_grad=True)] for _ in range(2))
    optimizer = torch.optim.Adam([{"params": ours[:1]}, {"params": ours[1:], "lr": 0.1}], fused=True, **options)
    reference = torch.optim.Adam([{"params": theirs[:1]}, {"params": theirs[1:], "lr": 0.1}], **options)
    descent = Descent(optimizer, None)
    for _ in range(5):
        theirs[0].grad, theirs[1].grad = gradients = torch.randn(2, 3).T.clone(), torch.randn(4)
        descent.step(list(gradients))
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_a_long_run_is_compiled_only_once_it_has_gone_on_for_a_while(monkeypatch):
    compiled_at = []
    monkeypatch.setattr(runtime, "_UPDATES_THAT_REPAY_COMPILING", 24)
    monkeypatch.setattr("rlgumbel.sb3.algorithm.UPDATES_BEFORE_COMPILING", 8)
    monkeypatch.setattr("rlgumbel.core.tracing.step._compile", lambda *_: compiled_at.append(model._n_updates))
    model = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1", n_epochs=4, batch_size=256)
    assert model.learn(1536)._n_updates == 24 and compiled_at == [8]
