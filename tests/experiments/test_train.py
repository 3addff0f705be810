import errno
import json
import os
import signal
from pathlib import Path

import imageio.v3 as imageio
import onnxruntime
import pytest
from commands import QUICK, logged_steps, run

import rlgumbel
from rlgumbel.experiments.folders import Progress
from rlgumbel.experiments.running import run as run_module


def test_train_then_evaluate_film_export_and_rerun(capsys, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert (
        run("train --env CartPole-v1 --steps 6e3 --eval-every 2e3 --temperature 'linear(1, 0.5, 6e3)' --out one") == 0
    )
    assert capsys.readouterr().out.rstrip().endswith("tensorboard --logdir one")
    tags = {"eval/mean_reward", "rollout/ep_rew_mean", "train/temperature", "gradient_variance/gumbel_st"}
    assert tags < logged_steps("one").keys()
    assert run("evaluate one --best --episodes 5 --video") == 0
    assert float(capsys.readouterr().out.split("Mean return ")[1].split()[0]) > 100
    assert len(imageio.imread("one/video.mp4")) > 50
    assert run("export one") == 0
    assert [each.name for each in onnxruntime.InferenceSession("one/policy.onnx").get_inputs()] == ["observation"]
    assert run("train --config one/run.json --out again") == 0
    first, second = (rlgumbel.load_results(out).evaluations.drop(columns="seconds") for out in ("one", "again"))
    assert first.equals(second) and len(first) == 3 and first["step"].iloc[-1] >= 6000


@pytest.mark.parametrize(
    "flags",
    [
        "--env Pendulum-v1 --bins 3 --algo gumbel_sac",
        "--env 'toy_envs:Cycle(length=9)' --wrappers 'TimeLimit(3)'",
        "--env Taxi-v4 --algo maskable_ppo --set n_steps=512 n_epochs=1",
        "--env MinAtar/Breakout-v1 --set policy=CnnPolicy",
        "--env CartPole-v1 --algo reinforce",
        "--env CartPole-v1 --algo ppo --set policy=rlgumbel:GumbelPolicy n_epochs=1 policy_kwargs.activation_fn=relu",
        "--env rlgumbel/Inventory-v0 --algo 'rlgumbel.envs:reorder_point_policy(safety=2)'",
    ],
)
def test_each_kind_of_run_trains_and_evaluates(flags, capsys):
    assert run(f"train {flags} {QUICK} --out one") == 0
    assert Progress.of(Path("one")).evaluations[-1]["step"] >= 1024
    assert run("evaluate one --episodes 2") == 0 and "Mean return" in capsys.readouterr().out


def interrupt_at(monkeypatch, step, action):
    on_step = run_module._Training._on_step

    def interrupted(self):
        if self.previous_step < step <= self.num_timesteps:
            action()
        return on_step(self)

    monkeypatch.setattr(run_module._Training, "_on_step", interrupted)


def assert_no_step_twice(folder):
    steps = [row["step"] for row in Progress.of(Path(folder)).evaluations]
    logged = logged_steps(folder)
    assert logged["eval/mean_reward"] == steps
    assert all(each == sorted(set(each)) for each in logged.values())


@pytest.mark.parametrize(
    "flags", ["--algo gumbel_ac", "--algo gumbel_sac", "--algo a2c --set normalize=true", "--algo dqn"]
)
def test_a_signal_saves_and_the_same_command_continues(flags, monkeypatch):
    line = f"train --env CartPole-v1 {flags} --steps 1024 --eval-every 256 --eval-episodes 1 --out one"
    with monkeypatch.context() as patch:
        interrupt_at(patch, 640, lambda: os.kill(os.getpid(), signal.SIGTERM))
        assert run(line) == 130
    stopped = Progress.of(Path("one"))
    assert stopped.checkpoint == 640 and not stopped.finished
    assert run("evaluate one --episodes 1") == 0

    seen = []
    monkeypatch.setattr(run_module._Training, "_on_training_start", lambda self: seen.append(self.model))
    assert run(line) == 0
    done = Progress.of(Path("one"))
    assert done.finished and done.evaluations[:2] == stopped.evaluations
    assert done.evaluations[2]["seconds"] > stopped.checkpoint_seconds
    assert_no_step_twice("one")
    if "sac" in flags or "dqn" in flags:
        assert seen[0].replay_buffer.size() * seen[0].n_envs >= 1000
    assert {path.name for path in Path("one").glob("*.zip")} == {"model.zip", "best_model.zip"}


def test_a_full_disk_keeps_the_last_checkpoints_and_what_came_after_is_redone(monkeypatch, capsys):
    line = "train --env CartPole-v1 --algo gumbel_sac --steps 1024 --eval-every 128 --eval-episodes 1 --out one"

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    on_step = run_module._Training._on_step

    def checkpoint_early_then_fill_the_disk(self):
        self.next_checkpoint = 0 if self.num_timesteps in (64, 192, 320) else float("inf")
        if self.num_timesteps == 720:
            patch.setattr(os, "fsync", full)
        return on_step(self)

    with monkeypatch.context() as patch:
        patch.setattr(run_module._Training, "_on_step", checkpoint_early_then_fill_the_disk)
        assert run(line) == 2 and "No space left" in capsys.readouterr().err
    names = sorted(path.name for path in Path("one").glob("checkpoint*"))
    assert names == ["checkpoint_192.zip", "checkpoint_320.replay", "checkpoint_320.zip"]
    assert max(logged_steps("one")["eval/mean_reward"]) == 640
    assert run(line) == 0
    assert_no_step_twice("one")
    assert not Path("one/error.txt").exists()


def test_a_run_folder_from_a_newer_version_says_so(capsys):
    assert run(f"train --env CartPole-v1 {QUICK} --out one") == 0
    Path("one/run.json").write_text(json.dumps({"format": 2}))
    assert run("report one") == 2 and "newer" in capsys.readouterr().err
