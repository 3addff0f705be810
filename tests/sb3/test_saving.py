import base64
import json
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Cycle, Masked

import rlgumbel
from rlgumbel import GumbelAC, GumbelSAC

FIXTURES = Path(__file__).parent.parent / "fixtures"
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.3, (200, 4)).astype(np.float32)


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_saved_model_is_whole(algorithm, tmp_path):
    settings = {"estimator": rlgumbel.Relax(hidden=3), "temperature": rlgumbel.LinearTemperature(1, 0.5, 2048)}
    model = algorithm("MlpPolicy", "CartPole-v1", seed=0, **settings).learn(1024)
    model.save(tmp_path / "new" / "model")
    loaded = algorithm.load(tmp_path / "new" / "model")
    assert_same(loaded.policy.state_dict(), model.policy.state_dict())
    assert_same(loaded.learner.state_dict(), model.learner.state_dict())
    assert_same(loaded.policy.optimizer.state_dict()["state"], model.policy.optimizer.state_dict()["state"])
    assert loaded.learner.return_scale.unit == model.learner.return_scale.unit != 1
    assert (loaded.num_timesteps, loaded.current_temperature) == (1024, 0.75)


def test_a_new_process_in_another_folder_picks_the_same_actions(algorithm, tmp_path):
    model = algorithm("MlpPolicy", "CartPole-v1", seed=0).learn(1024)
    model.save(tmp_path / "model.zip")
    np.save(tmp_path / "seen.npy", OBSERVATIONS)
    code = f"""import numpy, rlgumbel
model = rlgumbel.{algorithm.__name__}.load("model.zip")
print(model.predict(numpy.load("seen.npy"), deterministic=True)[0].tolist())"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert json.loads(printed) == model.predict(OBSERVATIONS, deterministic=True)[0].tolist()


def test_an_archive_names_public_paths_only(algorithm, tmp_path):
    settings = {
        "estimator": rlgumbel.GumbelRao(3),
        "temperature": rlgumbel.LearnedTemperature(),
        "critic": rlgumbel.JointCritic,
    }
    algorithm("MlpPolicy", Masked(), seed=0, **settings).learn(300).save(tmp_path / "model")
    data = json.loads(zipfile.ZipFile(tmp_path / "model.zip").read("data"))
    pickles = [
        base64.b64decode(item[":serialized:"]) for item in data.values() if isinstance(item, dict) and ":type:" in item
    ]
    names = {text for each in pickles for _, text, _ in pickletools.genops(each) if isinstance(text, str)}
    assert {name for name in names if name.startswith("rlgumbel")} == {"rlgumbel"}
    assert (data["estimator"], data["rlgumbel_format"]) == ("gumbel_rao(draws=3)", 1)


def test_a_users_estimator_is_trained_and_saved(tmp_path):
    class Scaled(rlgumbel.Estimator):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, f, policy):
            return f(policy.probs * self.scale)

    model = GumbelAC("MlpPolicy", "CartPole-v1", estimator=Scaled(), seed=0).learn(512)
    model.save(tmp_path / "model")
    assert GumbelAC.load(tmp_path / "model").policy.networks.head.estimator.scale == model.estimator.scale != 1


def test_training_goes_on_where_it_stopped(algorithm, tmp_path):
    model = algorithm(
        "MlpPolicy", "CartPole-v1", temperature="linear(1, 0.2, 4096)", tensorboard_log=str(tmp_path), seed=0
    )
    model.learn(2048).save(tmp_path / "model")
    model = algorithm.load(tmp_path / "model", make_vec_env("CartPole-v1", 4)).learn(2048, reset_num_timesteps=False)
    (folder,) = (path for path in tmp_path.iterdir() if path.is_dir())
    assert "gumbel_st" in folder.name and "seed0" in folder.name
    events = EventAccumulator(str(folder)).Reload()
    usual = {
        "rollout/ep_rew_mean",
        "time/fps",
        "train/learning_rate",
        "train/n_updates",
        "train/entropy",
        "train/critic_loss",
    }
    assert usual | {"train/actor_grad_norm", "train/critic_grad_norm", "train/approx_kl"} <= set(
        events.Tags()["scalars"]
    )
    steps, temperatures = zip(
        *((event.step, event.value) for event in events.Scalars("train/temperature")), strict=True
    )
    assert list(steps) == sorted(set(steps)) and steps[0] <= 2048 < steps[-1] and model.num_timesteps == 4096
    assert list(temperatures) == sorted(temperatures, reverse=True) and model.current_temperature == pytest.approx(0.2)


@pytest.mark.parametrize("n_envs", [4, 3])
def test_the_replay_buffer_is_saved_and_loaded_for_any_number_of_environments(tmp_path, n_envs):
    callback = CheckpointCallback(100, str(tmp_path), save_replay_buffer=True)
    GumbelSAC("MlpPolicy", make_vec_env(lambda: Cycle(7), 4), buffer_size=240, seed=0).learn(400, callback)
    model = GumbelSAC.load(tmp_path / "rl_model_400_steps", make_vec_env(lambda: Cycle(7), n_envs))
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_400_steps")
    assert model.replay_buffer.size() * n_envs == 240
    sample = model.replay_buffer.sample(2000, 3, 0.5, np.random.default_rng(0), lambda rewards: rewards)
    # Whatever the length of a stretch, its return must agree with the true values, 1 and 2.
    assert (sample["rewards"] + 2 * sample["discounts"]).tolist() == (sample["observations"] + 1).tolist()
    assert model.learn(100, reset_num_timesteps=False).num_timesteps >= 500


def test_a_save_that_fails_leaves_the_previous_file(algorithm, tmp_path, monkeypatch):
    model = algorithm("MlpPolicy", "CartPole-v1")
    model.save(tmp_path / "model")
    before = (tmp_path / "model.zip").read_bytes()
    monkeypatch.setattr(torch, "save", lambda *_: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_damaged_newer_and_foreign_files_say_so(algorithm, tmp_path):
    path = tmp_path / "model.zip"
    model = algorithm("MlpPolicy", "CartPole-v1")
    model.save(path)
    whole = path.read_bytes()
    with pytest.raises(ValueError, match=f"{algorithm.__name__}.load"):
        (GumbelSAC if algorithm is GumbelAC else GumbelAC).load(path)
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            algorithm.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps({"rlgumbel_format": 2}))
    with pytest.raises(ValueError, match="newer"):
        algorithm.load(path)


def test_models_of_format_1_open_whole_and_train_on(algorithm):
    model = algorithm.load(FIXTURES / f"format_1_{algorithm.__name__}.zip", make_vec_env("CartPole-v1", 2))
    expected = json.loads((FIXTURES / "format_1_actions.json").read_text())[algorithm.__name__]
    assert "".join(map(str, model.predict(OBSERVATIONS, deterministic=True)[0])) == expected
    assert model.num_timesteps == 2048 and model.current_temperature == 0.75 and model.policy.optimizer.state
    assert model.learn(2048, reset_num_timesteps=False).current_temperature == 0.5


def test_a_pairwise_critic_of_format_1_gives_the_values_that_it_gave_when_saved():
    model = GumbelSAC.load(FIXTURES / "format_1_pairwise.zip", "rlgumbel/Team-v0(factors=3)")
    actions = model.policy.networks.head.factors.one_hot(torch.tensor([[0, 1, 2], [4, 4, 0], [3, 0, 1]]))
    values = model.policy.networks.critic(torch.linspace(-1, 1, 12).view(3, 4), actions)
    assert values.tolist() == pytest.approx([-0.027593, -0.935230, 0.399282], abs=1e-5)
    assert model.learn(320, reset_num_timesteps=False).num_timesteps == 928


def test_settings_given_to_load_take_effect(tmp_path):
    GumbelAC("MlpPolicy", "CartPole-v1").save(tmp_path / "model")
    weights = GumbelAC.load(tmp_path / "model", "CartPole-v1", ent_coef=0.5, kl_coef=2).learn(1).learner.weights
    assert (weights.entropy, weights.kl) == (0.5, 2)
