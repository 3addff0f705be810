"""Steps and seconds to a solved task, for our algorithms with their defaults and for peers with RL Zoo's settings.

Solved: 10 greedy episodes reach the registry's threshold and 30 fresh ones confirm it. The clock runs from
building the model, compilation included, and stops during evaluation. Each run is a fresh process on a core
of its own, and all step the same environment code. The same command continues an unfinished benchmark.
ppo_gumbel is the tuned PPO with GumbelPolicy. The sbx_ arms need: pip install sbx-rl
"""

import argparse
import gc
import importlib
import json
import math
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from typing import Any

import pandas as pd
import torch
from stable_baselines3.common.callbacks import BaseCallback

from rlgumbel.experiments.config import grid_config
from rlgumbel.experiments.plan import plan
from rlgumbel.experiments.running import algorithms
from rlgumbel.experiments.running.environments import training_envs
from rlgumbel.experiments.running.evaluator import Evaluator

# Steps between checks, our algorithms' step limit, and everyone's limit in seconds.
TASKS = {"CartPole-v1": (2000, 10**5, 20), "Acrobot-v1": (4000, 10**5, 20), "LunarLander-v3": (10_000, 10**6, 150)}
PEERS = ["a2c", "ppo", "dqn", "sbx_ppo", "sbx_dqn"]


class UntilSolved(BaseCallback):
    def __init__(self, record: Any, limit: float | None) -> None:
        super().__init__()
        self.every, _, usual_limit = TASKS[record.config.env]
        self.limit = limit or usual_limit
        self.threshold, self.checks = record.threshold, 0
        self.evaluators = [Evaluator(record.config, episodes) for episodes in (10, 30)]
        self.result = {"steps": math.inf, "seconds": math.inf}
        gc.collect()  # Or the one that the imports have made due, a quarter of a second, would fall on some arms alone.
        self.start = time.perf_counter()

    def _on_step(self) -> bool:
        seconds = time.perf_counter() - self.start
        if self.num_timesteps // self.every > self.checks:
            self.checks = self.num_timesteps // self.every
            normalizer = self.model.get_vec_normalize_env()
            means = (
                each.returns(self.model, normalizer, 2 * self.checks + i).mean()
                for i, each in enumerate(self.evaluators)
            )
            if all(mean >= self.threshold for mean in means):
                self.result = {"steps": self.num_timesteps, "seconds": seconds}
                return False
            self.start = time.perf_counter() - seconds
        return seconds < self.limit


def solve(env: str, arm: str, seed: int, core: int, out: Path, limit: float | None) -> None:
    os.sched_setaffinity(0, {core})
    torch.set_num_threads(1)
    algo = arm.removeprefix("sbx_").removesuffix("_gumbel")
    (record,) = plan(grid_config({"env": env, "algo": algo, "seeds": [seed], "device": "cpu"}))
    run, tuned = record.config, algorithms.tuned_settings(algo, env)
    if arm == "ppo_gumbel":
        run.settings["policy"] = "rlgumbel:GumbelPolicy"
    if arm.startswith("sbx_"):
        importlib.import_module("sbx")
        algorithms.ALGORITHMS[algo] = algorithms.ALGORITHMS[algo]._replace(path=f"sbx:{algo.upper()}")
        run.settings = {key: run.settings[key] for key in {"policy", "n_envs", "normalize", *tuned} - {"zoo_steps"}}
    envs, callback = training_envs(run), UntilSolved(record, limit)
    algorithms.build_model(run, envs).learn(tuned.get("zoo_steps", TASKS[env][1]), callback)
    with out.open("a") as file:
        print(json.dumps({"env": env, "arm": arm, "seed": seed} | callback.result), file=file)


def read(out: Path) -> pd.DataFrame:
    rows = map(json.loads, out.read_text().splitlines()) if out.exists() else []
    return pd.DataFrame(rows, columns=["env", "arm", "seed", "steps", "seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--env", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument(
        "--arms",
        nargs="+",
        default=["gumbel_ac", "a2c", "ppo"],
        choices=["gumbel_ac", "gumbel_sac", "ppo_gumbel", *PEERS],
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--limit", type=float, help="the seconds after which a run counts as unsolved")
    parser.add_argument("--first-seed", type=int, default=2000, help="the defaults were tuned on seeds below 100")
    parser.add_argument("--out", type=Path, default=Path("runs/time_to_solve.jsonl"))
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([plan.__module__, Evaluator.__module__, "torch._dynamo"])
    cores: Queue[int] = Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def in_a_process(job: tuple[str, str, int]) -> None:
        core = cores.get()
        process = context.Process(target=solve, args=(*job, core, args.out, args.limit))
        process.start()
        process.join()
        cores.put(core)

    done = set(read(args.out)[["env", "arm", "seed"]].itertuples(index=False, name=None))
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    jobs = [(env, arm, seed) for seed in seeds for env in args.env for arm in args.arms]
    with ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(in_a_process, [job for job in jobs if job not in done]))

    runs = read(args.out).groupby(["env", "arm"])
    table = runs[["steps", "seconds"]].median().assign(most_steps=runs["steps"].max(), seeds=runs.size())
    table["solved"] = runs["steps"].agg(lambda steps: (steps < math.inf).sum())
    fastest_peer = table.query("arm in @PEERS").groupby("env")["seconds"].min()
    print(table.assign(ratio_to_fastest_peer=table["seconds"].div(fastest_peer, level="env")).round(3).to_string())


if __name__ == "__main__":
    main()
