import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import ACTIONS, OBSERVATIONS, Masked, Match, Read

import rlgumbel


def exported(model, tmp_path):
    rlgumbel.export_onnx(model, tmp_path / "policy.onnx")
    return onnxruntime.InferenceSession(tmp_path / "policy.onnx")


@pytest.mark.parametrize("source", ["info", "observation"])
def test_it_picks_predicts_actions_on_10_000_masked_observations(algorithm, source, tmp_path):
    model = algorithm("MlpPolicy", make_vec_env(lambda: Masked(source), 8), seed=0).learn(600)
    rng = np.random.default_rng(0)
    seen, masks = rng.random((10_000, 7), np.float32), rng.random((10_000, 7)) < 0.4
    if source == "info":
        inputs, expected = {"observation": seen, "action_mask": masks}, model.predict(seen, None, None, True, masks)[0]
    else:
        inputs = {"seen": seen, "action_mask": masks.astype(np.int8)}
        expected = model.predict(inputs, deterministic=True)[0]
    assert np.array_equal(exported(model, tmp_path).run(["action"], inputs)[0], expected)
    assert len(np.unique(expected, axis=0)) == 12


@pytest.mark.parametrize("name", ["discrete", "tuple", "dict", "image"])
def test_inputs_are_the_environments_own_observations(name, tmp_path):
    policy, space, first, second = OBSERVATIONS[name]
    model = rlgumbel.GumbelAC(policy, Read(space, first, second), n_steps=64, seed=0).learn(64)
    seen = batch_space(space, 50).sample()
    inputs = (
        seen if name == "dict" else dict(zip("01", seen, strict=True)) if name == "tuple" else {"observation": seen}
    )
    assert np.array_equal(exported(model, tmp_path).run(None, inputs)[0], model.predict(seen, deterministic=True)[0])


def test_nested_actions_have_named_outputs_and_the_file_stands_alone(tmp_path):
    model = rlgumbel.GumbelAC("MlpPolicy", make_vec_env(lambda: Match(*ACTIONS["nested"]), 8), seed=0).learn(3000)
    exported(model, tmp_path)
    code = """import sys; sys.modules["rlgumbel"] = sys.modules["torch"] = None
import numpy, onnxruntime
names = ["action.move", "action.arms.0", "action.arms.1"]
session = onnxruntime.InferenceSession("policy.onnx")
print([a.tolist() for a in session.run(names, {"observation": numpy.float32([[0]])})])"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "[[1], [[0, 1]], [6]]"
    )
    assert b".py" not in (tmp_path / "policy.onnx").read_bytes()
