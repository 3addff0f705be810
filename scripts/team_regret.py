"""The regret of each finished run on the team task, as a share of the optimum: team_regret.py runs/team

All runs meet the same contexts, so that they can be told apart to a tenth of a percent.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from rlgumbel.experiments.folders import Progress, require_runs
from rlgumbel.experiments.running.evaluator import open_run
from rlgumbel.spaces.lookup import make_env

for out in sys.argv[1:]:
    for folder in require_runs(Path(out)):
        if Progress.of(folder).finished:
            run, model, normalizer = open_run(folder)
            env: Any = make_env(run.env).unwrapped
            contexts, _ = env.task.reset(5000, np.random.default_rng(0))
            actions, _ = model.predict(
                normalizer.normalize_obs(contexts) if normalizer else contexts, deterministic=True
            )
            regret = 1 - env.task.reward(contexts, actions).mean() / env.task.optimum(contexts).mean()
            print(run.env, run.arm, f"seed {run.seed}", f"{regret:.2%}", sep="\t")
