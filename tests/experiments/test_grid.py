import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from commands import QUICK, logged_steps, returns, run, snapshot, start, wait_until

import rlgumbel
from rlgumbel.experiments.folders import Progress, run_folders

GRID = f"compare --env CartPole-v1 --estimators gumbel_st score_function --baselines a2c --seeds 2 {QUICK}"


def test_workers_shards_and_added_seeds_give_the_same_returns(capsys):
    assert run(f"{GRID} --workers 1 --out one") == 0
    assert capsys.readouterr().out.rstrip().endswith("tensorboard --logdir one")
    assert {"env", "arm", "algo", "estimator", "critic", "seed", "step", "seconds", "return"} <= set(
        pd.read_csv("one/results.csv")
    )
    assert len(returns("one")) == 3 * 2 * 2 and returns("one")["return"].nunique() > 4
    assert {"gradient_bias/gumbel_st", "gradient_bias/score_function"} < logged_steps(
        "one/CartPole-v1/gumbel_st/seed_1"
    ).keys()

    assert run(f"{GRID} --workers 2 --seeds 1 --out two") == 0
    before = snapshot("two/CartPole-v1")
    assert run(f"{GRID} --workers 2 --out two") == 0
    assert before.items() < snapshot("two/CartPole-v1").items()

    assert run(f"{GRID} --shard 0/2 --out shards") == 0 and "1 of 2 seeds" in capsys.readouterr().out
    assert run(f"{GRID} --shard 1/2 --out shards") == 0
    assert returns("one").equals(returns("two")) and returns("one").equals(returns("shards"))

    before = snapshot("one")
    assert run(f"{GRID} --steps 2048 --out one") == 2 and "steps=1024, not 2048" in capsys.readouterr().err
    assert run(f"compare --env Acrobot-v1 {QUICK} --out one") == 2 and "another comparison" in capsys.readouterr().err
    assert snapshot("one") == before


def test_every_estimator_runs_from_one_python_call():
    summary = rlgumbel.compare(
        env="CartPole-v1", estimators=list(rlgumbel.ESTIMATORS), seeds=1, steps=512, eval_every=512, out=Path("all")
    )
    assert set(summary["arm"]) == set(rlgumbel.ESTIMATORS) and summary["iqm"].notna().all()
    assert set(rlgumbel.load_results("all").gradients["measured"]) == set(rlgumbel.ESTIMATORS)


@pytest.mark.parametrize("fault", ["raise", "die"])
def test_one_run_crashes_and_the_rest_finish(fault, capsys):
    env = f"toy_envs:Faulty('{fault}', after=100, seed=2)"
    assert run(f'compare --env "{env}" --set n_envs=1 --seeds 4 {QUICK} --out grid') == 1
    printed = capsys.readouterr()
    assert (
        "3 of 4 seeds" in printed.out and ("the simulator broke" if fault == "raise" else "process died") in printed.err
    )


def test_each_worker_has_one_torch_thread():
    Path("threads.py").write_text("import torch\ndef policy(observation):\n    return 1 + torch.get_num_threads()\n")
    assert run("compare --env toy_envs:Match --algo threads:policy --seeds 2 --workers 2 --out grid") == 0
    assert (returns("grid")["return"] == 1).all()


def test_two_commands_on_one_folder_train_each_run_once():
    commands = [start(f"{GRID} --workers 1 --out both", stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [command.wait() for command in commands] == [0, 0]
    assert len(returns("both")) == 12
    assert all(len(list(folder.glob("events.*"))) == 1 for folder in run_folders(Path("both")))


@pytest.mark.parametrize(
    ("number", "whole_group"), [(signal.SIGINT, True), (signal.SIGTERM, False), (signal.SIGKILL, False)]
)
def test_when_the_command_is_stopped_its_workers_save_and_leave(number, whole_group):
    command = start(
        "compare --env CartPole-v1 --seeds 3 --workers 2 --steps 1e6 --eval-every 1e3 --eval-episodes 1 --out grid"
    )
    wait_until(lambda: len(list(Path().glob("grid/*/*/*/progress.json"))) == 2)
    children = psutil.Process(command.pid).children(recursive=True)
    (os.killpg if whole_group else os.kill)(command.pid, number)
    assert command.wait() == (-number if number == signal.SIGKILL else 130)
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert [Progress.of(folder).checkpoint > 0 for folder in run_folders(Path("grid"))] == [True, True, False]
    assert run("report grid") == 0


def test_a_grid_killed_at_20_random_moments_loses_nothing_and_ends_complete():
    flags = "--steps 3072 --eval-every 256 --eval-episodes 1 --checkpoint-seconds 0.02"
    line = f"compare --env CartPole-v1 --algo gumbel_ac gumbel_sac --seeds 3 {flags} --out grid"
    # Forking spares each of the 20 starts its imports.
    script = f"""
import os, shlex, sys, rlgumbel.experiments.grid, torch._dynamo, multiprocessing
from rlgumbel.experiments.cli import main
fork = multiprocessing.get_context("fork")
multiprocessing.get_context = lambda _: fork
for _ in sys.stdin:
    if not (pid := os.fork()):
        os.setsid()
        print(os.getpid(), flush=True)
        sys.stdout = open(os.devnull, "w")
        os._exit(main(shlex.split({line!r})))
    os.waitpid(pid, 0)
"""
    rng, finished, resumed = random.Random(0), {}, 0
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as starter:
        for _ in range(20):
            print(file=starter.stdin, flush=True)
            group = int(starter.stdout.readline())
            time.sleep(rng.uniform(0.05, 0.8))
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
            states = {folder: Progress.of(folder) for folder in run_folders(Path("grid"))}
            assert all(states[folder] == progress for folder, progress in finished.items())
            finished = {folder: progress for folder, progress in states.items() if progress.finished}
            resumed += any(progress.checkpoint and not progress.finished for progress in states.values())
    assert resumed
    assert run(line) == 0
    assert all(Progress.of(folder) == progress for folder, progress in finished.items())
    for folder in run_folders(Path("grid")):
        steps = [row["step"] for row in Progress.of(folder).evaluations]
        assert steps[:11] == list(range(256, 3072, 256)) and len(steps) == 12
        assert logged_steps(folder)["eval/mean_reward"] == steps
        assert all(each == sorted(set(each)) for each in logged_steps(folder).values())


def test_a_two_node_ray_cluster_gives_the_same_returns_though_a_worker_is_killed(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then keeps to loopback.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    from ray.cluster_utils import Cluster

    Path("local.py").write_text(
        "import gymnasium, os, pathlib\n"
        "def make():\n"
        f"    pathlib.Path({str(Path.cwd())!r}, f'pid_{{os.getpid()}}').touch()\n"
        "    return gymnasium.make('CartPole-v1')\n"
    )
    line = "compare --env local:make --seeds 3 --steps 1e4 --eval-every 5e3 --eval-episodes 2 --checkpoint-seconds 0.05"
    assert run(f"{line} --out here") == 0
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    with contextlib.chdir(Path.home()):
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
    try:
        for path in Path().glob("pid_*"):
            path.unlink()
        command = start(f"{line} --ray {cluster.address} --out there")
        wait_until(lambda: any(Progress.of(folder).checkpoint for folder in run_folders(Path("there"))))
        workers = [path for path in Path().glob("pid_*") if path.name != f"pid_{command.pid}"]
        os.kill(int(min(workers, key=os.path.getmtime).name[4:]), signal.SIGKILL)
        assert command.wait() == 0
    finally:
        cluster.shutdown()
    assert len(list(Path().glob("pid_*"))) >= 4  # the command, both nodes' workers, and a replacement
    resumed = [int(folder.name[5:]) for folder in run_folders(Path("there")) if len(list(folder.glob("events.*"))) > 1]
    here, there = (
        returns(out).query("seed not in @resumed", local_dict={"resumed": resumed}) for out in ("here", "there")
    )
    assert len(resumed) <= 1 and here.equals(there)


def test_tune_gives_each_arm_the_same_trials_and_compare_reads_its_config():
    arms = "--env CartPole-v1 --baselines a2c --set gamma=0.9"
    line = f"tune {arms} {QUICK} --seeds 1 --trials 3 --trial-seeds 1 --out tuned"
    assert run(line) == 0
    trials = [rlgumbel.load_results(f"tuned/trials/trial_{number}").evaluations for number in range(3)]
    assert all(sorted(set(trial["arm"])) == ["a2c", "gumbel_st"] and (trial["seed"] >= 10**6).all() for trial in trials)
    before = snapshot("tuned")
    assert run(line) == 0 and snapshot("tuned") == before
    assert run("compare --config tuned/tuned.toml --out grid") == 0
    for arm in ("a2c", "gumbel_st"):
        best = max(range(3), key=lambda number: trials[number].query(f"arm == '{arm}'")["return"].mean())
        paths = (
            f"tuned/trials/trial_{best}/CartPole-v1/{arm}/seed_1000000/run.json",
            f"grid/CartPole-v1/{arm}/seed_0/run.json",
        )
        tried, used = (json.loads(Path(path).read_text())["config"]["settings"] for path in paths)
        assert tried == used
    assert used["gamma"] == 0.9


def test_a_run_folder_of_format_1_opens_reports_and_is_continued():
    shutil.copytree(Path(__file__).parent.parent / "fixtures" / "format_1_run", "old")
    stopped = Progress.of(Path("old"))
    assert run("report old") == 0 and run("evaluate old --episodes 1") == 0
    assert run("train --config old/run.json --out old") == 0
    done = Progress.of(Path("old"))
    assert done.finished and done.evaluations[: len(stopped.evaluations)] == stopped.evaluations != []
