import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Masked

import rlgumbel


def trained(compile):
    # Plain gradient descent: Adam would blow a rounding error in a zero gradient up to a whole step.
    settings = {"policy_kwargs": {"optimizer_class": torch.optim.SGD, "net_arch": [16]}, "learning_rate": 0.05}
    model = rlgumbel.GumbelAC(
        "MlpPolicy", make_vec_env(Masked, 4), temperature="linear(2, 1, 1024)", compile=compile, seed=0, **settings
    )
    return model.learn(1024)


@pytest.mark.filterwarnings("error:Training goes on uncompiled")
def test_compiled_and_eager_training_agree():
    eager, compiled = trained(False), trained(True)
    assert compiled.learner.compiled and not eager.learner.compiled
    torch.testing.assert_close(compiled.policy.state_dict(), eager.policy.state_dict(), atol=1e-4, rtol=1e-3)


def test_training_goes_on_without_a_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    no_compiler = torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "fx_graph_cache": False})
    with no_compiler, pytest.warns(UserWarning, match="uncompiled"):
        model = trained(True)
    assert torch.equal(
        *(torch.nn.utils.parameters_to_vector(each.policy.parameters()) for each in (model, trained(False)))
    )


@pytest.mark.parametrize("estimator", [name for name, cls in rlgumbel.ESTIMATORS.items() if cls.compiles_quickly])
def test_tracing_freezes_nothing_that_changes(estimator, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda graph, **_: graph)
    settings = {"estimator": estimator, "temperature": "learned(2, 1)", "critic": "joint", "seed": 0}
    settings |= {"batch_size": 16, "learning_starts": 0, "policy_kwargs": {"net_arch": [8]}}
    eager, traced = (
        rlgumbel.GumbelSAC("MlpPolicy", Masked("observation"), compile=compile, **settings).learn(64)
        for compile in (False, True)
    )
    torch.testing.assert_close(traced.policy.state_dict(), eager.policy.state_dict())
