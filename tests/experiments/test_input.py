"""Flags and configs as people type them."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
from commands import QUICK, run, snapshot

import rlgumbel
from rlgumbel.experiments.config import grid_config, read_toml, suite_config
from rlgumbel.experiments.plan import plan

CLEAN = 'env = "CartPole-v1"\nestimators = ["gumbel_st"]\nsteps = 100000\nseeds = 2\n[settings]\nbatch_size = 100\n'


def planned(content):
    Path("grid.toml").write_bytes(content)
    return plan(grid_config(read_toml(Path("grid.toml"))))


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("env", "\ufeffenv"),
        ("\n", "\r\n"),
        ("100000", "1e5"),
        ("100000", '"100_000"'),
        ("batch_size = 100", "batch-size = 1e2"),
        ("CartPole-v1", " cartpole-v1"),
        ('estimators = ["gumbel_st"]', 'Estimator = "Gumbel-ST"'),
        ("seeds = 2", "seeds = [0, 1]"),
    ],
)
def test_a_config_as_people_save_it_plans_the_same_runs(clean, typed):
    assert planned(CLEAN.replace(clean, typed).encode()) == planned(CLEAN.encode())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "--env"),
        ("train --env CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train --env CartPole-v1 --estimator gumble", "Did you mean 'gumbel_st'"),
        ("train --env CartPole-v1 --setps 5", "Did you mean '--steps'"),
        ("train --env CartPole-v1 --set gama=0.9", "Did you mean 'gamma'"),
        ("train --env CartPole-v1 --set gamma=2", "gamma must be"),
        ("train --env CartPole-v1 --set policy_kwargs.netarch=[8]", "netarch"),
        ("train --env CartPole-v1 --steps 1.5", "Bad steps"),
        ("train --env CartPole-v1 --temperature 0", "temperature must be a positive"),
        ("train --env CartPole-v1 --temperature nan", "temperature must be a positive"),
        ("train --env CartPole-v1 --algo ppo --estimator rebar", "is for gumbel_ac"),
        ("train --env 'CartPole-v1(size=3)'", "size"),
        ("train --env missing:Env", "Cannot import"),
        ("train --env Pendulum-v1", "Bin them with --bins 5"),
        ("train --env CartPole-v1 --bins 5", "Only Box actions"),
        ("train --config missing.toml", "missing.toml"),
        ("train --config typo.toml", "Did you mean 'steps'"),
        ("train --config utf16.toml", "UTF-8"),
        ("compare --env Taxi-v4 --baselines ppo", "maskable_ppo"),
        ("compare --env rlgumbel/Team-v0 --baselines dqn", "one Discrete action"),
        ("compare --env CartPole-v1 --baselines ppo --set pop.gamma=0.9", "'ppo'"),
        ("compare --env CartPole-v1 --estimators reinmax --temperature 1 0.5", "at least 1"),
        ("compare --env CartPole-v1 --seeds 1e9", "the limit is 10000"),
        ("compare --env CartPole-v1 --shard 2/2", "0 to N-1"),
        ("report .", "holds no runs"),
        ("evaluate nowhere", "not a run's folder"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, message, capsys):
    Path("typo.toml").write_text('env = "CartPole-v1"\nstep = 5')
    Path("utf16.toml").write_text(CLEAN, encoding="utf-16")
    assert run(line) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "modules", "extra"),
    [
        ("--env LunarLander-v3", ["Box2D"], "box2d"),
        ("--env HalfCheetah-v5 --bins 5", ["mujoco"], "mujoco"),
        ("--env Taxi-v4 --algo maskable_ppo", ["sb3_contrib"], "contrib"),
    ],
)
def test_a_missing_extra_gives_the_install_command(flags, modules, extra, monkeypatch, capsys):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    for name in modules:
        monkeypatch.setitem(sys.modules, name, None)
    assert run(f"train {flags}") == 2
    assert f'pip install ".[{extra}]"' in capsys.readouterr().err


def test_a_dry_run_lists_the_grid_with_distinct_arms(capsys):
    flags = (
        "--estimators gumbel_rao 'gumbel_rao(draws=2)' --temperature 1 0.5 --baselines ppo --sweep ppo.gamma=0.9,0.99"
    )
    assert run(f"compare --env CartPole-v1 Acrobot-v1 {flags} --seeds 3 --dry-run") == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(set(lines)) == len(lines) == 2 * 6 * 3
    assert {"gumbel_rao", "gumbel_rao(draws=2) temperature=0.5", "ppo gamma=0.9"} < {
        line.split("\t")[1] for line in lines
    }
    assert not Path("runs").exists()


def test_baselines_get_the_zoos_settings_and_none_of_ours():
    grid = {
        "env": "Acrobot-v1",
        "baselines": ["ppo", "reinforce"],
        "seeds": 1,
        "settings": {"gamma": 0.5, "ppo": {"n_epochs": 3}},
    }
    ours, ppo, reinforce = (record.config.settings for record in plan(grid_config(grid)))
    assert (ours["gamma"], ppo["gamma"], ppo["gae_lambda"], ppo["normalize"], ppo["n_epochs"]) == (
        0.5,
        0.99,
        0.94,
        True,
        3,
    )
    assert (reinforce["gae_lambda"], reinforce["n_steps"]) == (1, 500)


@pytest.mark.parametrize(
    "path", sorted(Path(rlgumbel.__file__).with_name("configs").glob("*.toml")), ids=lambda path: path.name
)
def test_the_shipped_configs_are_valid(path):
    grids = suite_config(read_toml(path), {})
    # MuJoCo is not among the test dependencies; a small continuous task stands in for each of its own.
    binned = [grid for grid in grids if grid.bins != [None]]
    names = [name for grid in binned for name in grid.env]
    for grid in binned:
        grid.env = [f"Pendulum-v1(g={1 + names.index(name)})" for name in grid.env]
    assert plan(*grids)


SUITE = """
steps = 1000
seeds = 2
settings = { gamma = 0.9, batch_size = 64 }
[[grids]]
env = "CartPole-v1"
[[grids]]
env = "rlgumbel/Team-v0(factors=3)"
Steps = 2000
settings = { gamma = 0.5 }
"""


def test_a_suites_grids_win_over_its_shared_keys_and_flags_win_over_both():
    def runs(flags):
        records = plan(*suite_config(tomllib.loads(SUITE), flags))
        return [(each.config.seed, each.factors, each.config.steps, each.config.settings["gamma"]) for each in records]

    assert runs({}) == [(0, 1, 1000, 0.9), (0, 3, 2000, 0.5), (1, 1, 1000, 0.9), (1, 3, 2000, 0.5)]
    assert runs({"steps": 7, "seeds": 1}) == [(0, 1, 7, 0.9), (0, 3, 7, 0.5)]


def test_a_suite_runs_into_one_report():
    Path("suite.toml").write_text(SUITE)
    assert run("compare --config suite.toml --seeds 1 --eval-every 1000 --out suite") == 0
    assert rlgumbel.load_results("suite").evaluations.groupby("env")["step"].max().tolist() == [1024, 2048]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (SUITE, "compare --env Acrobot-v1", "Two grids both run gumbel_st on Acrobot-v1"),
        (SUITE, "compare --seeds 6000", "the limit is 10000"),
        (SUITE, "train", "holds 2 grids"),
        (SUITE, "tune", "holds 2 grids"),
        (SUITE + 'out = "here"', "compare", "above the first [[grids]]"),
        (SUITE + "step = 5", "compare", "Did you mean 'steps'"),
        (SUITE.replace("[[grids]]", "[[grid]]"), "compare", "Did you mean 'grids'"),
        ('[grids]\nenv = "CartPole-v1"', "compare", "Head each one with [[grids]]"),
    ],
)
def test_a_bad_suite_is_refused(text, line, message, capsys):
    Path("suite.toml").write_text(text)
    assert run(f"{line} --config suite.toml") == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_folder_that_holds_something_else_is_refused_untouched(capsys):
    Path("mine.py").write_text(
        "import rlgumbel\nclass Mine(rlgumbel.GumbelST):\n    def __init__(self, k=1): super().__init__()\n"
    )
    line = f"train --env CartPole-v1 --estimator 'mine:Mine(k=2)' {QUICK} --out one"
    assert run(line) == 0
    before = snapshot("one")
    assert run(line) == 0
    for other, message in [
        (f"{line} --seed 1", "seed=0, not 1"),
        (f"{line} --set gamma=0.5", "not 0.5"),
        (f"compare --env CartPole-v1 {QUICK} --out one", "already holds another run"),
        (f"train --env CartPole-v1 {QUICK} --out .", "already holds"),
    ]:
        assert run(other) == 2 and message in capsys.readouterr().err
    Path("mine.py").write_text(Path("mine.py").read_text() + "# changed\n")
    assert run(line) == 2 and "an earlier text of mine" in capsys.readouterr().err
    assert snapshot("one") == before
    assert run("train --config one/run.json --out two") == 0 and "mine has changed" in capsys.readouterr().err
    assert json.loads(Path("one/run.json").read_text())["versions"].keys() >= {"rlgumbel", "torch", "gymnasium"}
