"""Train SB3's SAC on a task's own continuous actions: the reference for the same task in bins.

python scripts/continuous_sac.py HalfCheetah-v5 --seed 0
"""

import argparse
import time

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("env")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=100_000)
args = parser.parse_args()

torch.set_num_threads(1)
start = time.perf_counter()
# RL Zoo's settings for the MuJoCo tasks are SB3's defaults with this warm-up.
model = SAC("MlpPolicy", args.env, learning_starts=10_000, seed=args.seed, device="cpu").learn(args.steps)
seconds = time.perf_counter() - start
mean, _ = evaluate_policy(model, make_vec_env(args.env, seed=10_000 + args.seed), n_eval_episodes=10)
print(f"{args.env} seed {args.seed}: return {mean:.0f} after {args.steps} steps, in {seconds:.0f} s")
