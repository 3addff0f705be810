"""Time each feature through each interface, small and large, beside its peer, on one thread.

Ours and the peer take 7 to 100 turns, and each figure is a median. The ratio is the peer's time over ours within a
turn, so a busy spell falls on both. Memory is the peak of what torch allocates in one call of ours, without what a
trace keeps. For whole tasks, see time_to_solve.py. SBX is timed if it is installed.
"""

import argparse
import copy
import importlib.util
import io
import itertools
import os
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from torch.distributions import Categorical
from torch.nn import functional as F

import rlgumbel
import rlgumbel.envs
from rlgumbel.core.learner import Batch
from rlgumbel.sb3.callbacks import diagnose_model
from rlgumbel.sb3.vector_adapter import VectorAdapter

Job = Callable[[], Any]
Row = tuple[str, Job, str, Job | None]


def backward_through(forward: Callable[[torch.Tensor], torch.Tensor], *shape: int) -> Job:
    logits = torch.randn(shape, requires_grad=True)
    upstream = torch.randn_like(forward(logits))
    return lambda: torch.autograd.grad(forward(logits), logits, upstream)


def op() -> Iterator[Row]:
    for shape in [(1, 2), (32, 4), (16_384, 4), (2048, 32), (64, 1024), (256, 256, 5), (1024, 1024)]:
        theirs = backward_through(partial(F.gumbel_softmax, hard=True), *shape)
        yield f"gumbel_softmax {shape}", backward_through(rlgumbel.gumbel_softmax, *shape), "torch", theirs


def head() -> Iterator[Row]:
    def ours(head: rlgumbel.GumbelHead, features: torch.Tensor) -> torch.Tensor:
        policy = head(features)
        return policy.log_prob(policy.sample()) + policy.entropy()

    def theirs(head: rlgumbel.GumbelHead, features: torch.Tensor) -> torch.Tensor:
        parts = [Categorical(logits=part) for part in head.linear(features).split(head.factors.sizes, -1)]
        return torch.stack([part.log_prob(part.sample()) + part.entropy() for part in parts]).sum(0)

    for name, sizes in {"[4]": [4], "[5] * 64": [5] * 64, "[5000] + [2] * 200": [5000] + [2] * 200}.items():
        jobs = [backward_through(partial(f, rlgumbel.GumbelHead(64, sizes)), 256, 64) for f in (ours, theirs)]
        yield f"head {name}", jobs[0], "a Categorical a factor", jobs[1]


def estimators() -> Iterator[Row]:
    for factors, name in itertools.product((1, 64), rlgumbel.ESTIMATORS):
        head, critic = rlgumbel.GumbelHead(64, [5] * factors, name), rlgumbel.JointCritic(64, [5] * factors)
        job = backward_through(lambda x, h=head, c=critic: h(x).expectation(c.frozen_at(x)), 256, 64)  # type: ignore[misc]
        yield f"{name}, {factors} factors", job, "", None


def scaling() -> Iterator[Row]:
    cases = {"[5] * 100": [5] * 100, "[5] * 1000": [5] * 1000, "[5000] + [2] * 200": [5000] + [2] * 200}
    for (name, sizes), critic in itertools.product(cases.items(), ("additive", "pairwise", "joint")):
        env = gym.make("CartPole-v1")
        env.action_space = gym.spaces.MultiDiscrete(sizes)
        learner = rlgumbel.GumbelSAC("MlpPolicy", env, critic=critic).learner
        actions = learner.networks.head(torch.zeros(256, 64)).hard()
        batch = Batch(torch.randn(256, 4), None, actions, torch.randn(256))
        yield f"update {name}, {critic}", partial(learner.update, [batch]), "", None


def warmed(model: Any, steps: int) -> Any:
    model.set_logger(Logger(None, []))
    return model.learn(steps)


def update() -> Iterator[Row]:
    """Eight updates with their sampling and targets, on Pendulum: in 5 bins for us."""
    for width, batch in ((64, 128), (256, 256)):
        shared: dict[str, Any] = {
            "policy_kwargs": {"net_arch": [width] * 2},
            "batch_size": batch,
            "learning_starts": 600,
        }
        peers = {"SB3 SAC": SAC}
        if importlib.util.find_spec("sbx"):
            peers["SBX SAC"] = importlib.import_module("sbx").SAC
        models = {
            name: warmed(cls("MlpPolicy", "Pendulum-v1", **copy.deepcopy(shared)), 610) for name, cls in peers.items()
        }
        for compiled in (False, True):
            env = rlgumbel.envs.BinActions(gym.make("Pendulum-v1"))
            ours = warmed(rlgumbel.GumbelSAC("MlpPolicy", env, compile=compiled, **shared), 640)
            for name, peer in models.items():
                label = f"8 updates [{width}, {width}], batch {batch}, {'compiled' if compiled else 'eager'}"
                yield label, partial(ours.train, 8, batch), name, partial(peer.train, 8, batch)


def throughput() -> Iterator[Row]:
    def learning(cls: Any, policy: Any = "MlpPolicy", native: bool = False, **settings: Any) -> Job:
        env = VectorAdapter(gym.make_vec("CartPole-v1", 16)) if native else make_vec_env("CartPole-v1", 16)
        return partial(warmed(cls(policy, env, **settings), 512).learn, 16_384)

    for batch, native, compiled in itertools.product((256, 128), (False, True), (False, True)):
        same: dict[str, Any] = {"n_steps": 32, "n_epochs": 4, "batch_size": batch}
        label = f"16,384 steps of GumbelAC, batch {batch}" + ", native vector" * native + ", compiled" * compiled
        ours = learning(rlgumbel.GumbelAC, native=native, compile=compiled, **same)
        yield label, ours, "SB3 PPO", learning(PPO, native=native, **same)
    with_head = learning(PPO, rlgumbel.GumbelPolicy, **same)
    yield "16,384 steps of PPO, GumbelPolicy", with_head, "MlpPolicy", learning(PPO, **same)
    agent = warmed(rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1"), 512)
    diagnosing = partial(diagnose_model, agent, list(rlgumbel.ESTIMATORS))
    yield "diagnosing all 11 estimators", diagnosing, "the 10,000 steps between", partial(agent.learn, 10_000)
    # Random actions would skip the network.
    greedy: dict[str, Any] = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    collecting = learning(rlgumbel.GumbelSAC, learning_starts=10**9)
    yield (
        "16,384 steps of collection",
        collecting,
        "SB3 DQN",
        learning(DQN, learning_starts=0, gradient_steps=0, **greedy),
    )


def model() -> Iterator[Row]:
    def save_and_load(saved: Any) -> None:
        saved.save(file := io.BytesIO())
        type(saved).load(file)

    ours, theirs = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1"), PPO("MlpPolicy", "CartPole-v1")
    for shape in [(4,), (1024, 4)]:
        jobs = [partial(each.predict, np.zeros(shape, np.float32), deterministic=True) for each in (ours, theirs)]
        yield f"predict {shape}", jobs[0], "SB3 PPO", jobs[1]
    yield "save and load", partial(save_and_load, ours), "SB3 PPO", partial(save_and_load, theirs)


def startup() -> Iterator[Row]:
    def python(*arguments: str) -> Job:
        return partial(subprocess.run, [sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    yield "rlgumbel --help", python("-m", "rlgumbel", "--help"), "", None
    yield "import", python("-c", "from rlgumbel import GumbelAC"), "SB3", python("-c", "import stable_baselines3")


def seconds(jobs: list[Job]) -> np.ndarray:
    """A row for each turn, and a column for each job."""
    slowest = max(min(timeit.repeat(job, number=1, repeat=2)) for job in jobs)
    calls = max(1, int(0.005 / slowest))
    turns = int(np.clip(1 / (calls * slowest), 7, 100))
    return np.array([[timeit.timeit(job, number=calls) / calls for job in jobs] for _ in range(turns)])


def peak_megabytes(job: Job) -> float:
    with torch.profiler.profile(profile_memory=True) as profile:
        job()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    return max(itertools.accumulate((event.self_cpu_memory_usage for event in events), initial=0)) / 1e6


if __name__ == "__main__":
    groups = {group.__name__: group for group in (op, head, estimators, scaling, update, throughput, model, startup)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # SBX would take every core.
    print("| feature | ms | MB | peer | peer's ms | ratio |\n| --- | --- | --- | --- | --- | --- |")
    for group in parser.parse_args().only:
        for name, ours, peer, theirs in groups[group]():
            turns = seconds([ours, theirs] if theirs else [ours])
            times = np.median(turns, 0)
            beside = f"{1e3 * times[1]:.3g} | {np.median(turns[:, 1] / turns[:, 0]):.2f}" if theirs else "|"
            memory = "" if group in ("throughput", "startup") else f"{peak_megabytes(ours):.1f}"
            print(f"| {name} | {1e3 * times[0]:.3g} | {memory} | {peer} | {beside} |", flush=True)
