"""A search for each arm's settings with Optuna, on the same budget for every arm."""

from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from rlgumbel.experiments.config import GridConfig, Settings, merged
from rlgumbel.experiments.folders import Progress, check_is_free, claim_grid
from rlgumbel.experiments.grid import run_jobs
from rlgumbel.experiments.plan import MAX_RUNS, arms_of, plan
from rlgumbel.experiments.running.workers import Job
from rlgumbel.support.files import write_file
from rlgumbel.support.names import check_range, import_extra

FIRST_TUNING_SEED = 1_000_000
"""Tuning keeps away from the seeds that a comparison reports."""

# A pair is a range, searched on a logarithmic scale; a list holds the choices.
_GAMMA = [0.98, 0.99, 0.995, 0.999]
_ON_POLICY = {"gamma": _GAMMA, "gae_lambda": [0.8, 0.9, 0.95, 0.98], "ent_coef": (1e-4, 0.1)}
_PPO = _ON_POLICY | {
    "learning_rate": (1e-4, 3e-3),
    "n_epochs": [4, 10, 20],
    "batch_size": [64, 128, 256],
    "n_steps": [256, 512, 2048],
}
SEARCH_SPACES: dict[str, Settings] = {
    "gumbel_ac": _ON_POLICY | {"learning_rate": (5e-4, 1e-2), "n_epochs": [2, 4, 8], "kl_coef": (0.1, 3.0)},
    "gumbel_sac": {"gamma": _GAMMA, "learning_rate": (3e-4, 5e-3), "n_steps": [1, 3, 5], "target_entropy": (0.03, 0.6)},
    "reinforce": {"gamma": _GAMMA, "learning_rate": (3e-4, 3e-2), "ent_coef": (1e-4, 0.1)},
    "a2c": _ON_POLICY | {"learning_rate": (1e-4, 3e-3), "n_steps": [5, 16, 64]},
    "ppo": _PPO,
    "maskable_ppo": _PPO,
    "dqn": {
        "gamma": _GAMMA,
        "learning_rate": (5e-5, 3e-3),
        "batch_size": [32, 64, 128],
        "target_update_interval": [250, 1000, 10_000],
        "exploration_fraction": (0.05, 0.5),
    },
}


def _suggest(trial: Any, space: Settings) -> Settings:
    return {
        key: trial.suggest_float(key, *values, log=True)
        if isinstance(values, tuple)
        else trial.suggest_categorical(key, values)
        for key, values in space.items()
    }


def tune(grid: GridConfig, out: Path, trials: int, seeds: int, workers: int | None, ray: str | None) -> Path:
    """Give each arm `trials` trials of `seeds` runs, and write the grid with each arm's best settings.

    The first trial is the arm as it stands, and settings that the grid gives stay as given. A trial's score
    is its mean return over all evaluations. The search is seeded, so the same command continues it.
    """
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if len(grid.env) * len(grid.bins) > 1:
        raise ValueError("tune takes one environment, since returns of different ones cannot be added up.")
    check_range("trial seeds", seeds, 1, whole=True)
    search = grid.model_copy(update={"seed": FIRST_TUNING_SEED, "seeds": seeds, "diagnostics_every": 0})
    first = plan(search)
    check_is_free(out, "trials")
    check_range("trials", trials, 1, MAX_RUNS // len(first), whole=True)
    spaces = {
        arm.label: {key: values for key, values in SEARCH_SPACES.get(arm.algo, {}).items() if key not in arm.settings}
        for arm in arms_of(grid)
    }
    spaces = {label: space for label, space in spaces.items() if space}
    studies = {
        label: optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5))
        for label in spaces
    }
    best: dict[str, tuple[float, Settings]] = dict.fromkeys(spaces, (-np.inf, {}))
    for number in range(trials):
        asked = {label: study.ask() for label, study in studies.items()} if number else {}
        tried = {label: _suggest(trial, spaces[label]) for label, trial in asked.items()}
        records = plan(search.model_copy(update={"settings": merged(search.settings, tried)})) if number else first
        records = [record for record in records if record.config.arm in spaces]
        folder = out / "trials" / f"trial_{number}"
        claim_grid(folder, records)
        failures = run_jobs([Job(record.config, record.folder_in(folder)) for record in records], workers, ray)
        if failures and not number:
            raise ValueError(f"An arm fails with the settings that it was given. {failures[0]}")
        for label in spaces:
            runs = [Progress.of(record.folder_in(folder)) for record in records if record.config.arm == label]
            score = -np.inf
            if all(run.finished for run in runs):
                score = float(np.mean([np.mean([row["return"] for row in run.evaluations]) for run in runs]))
            if number:
                studies[label].tell(asked[label], score)
            best[label] = max(best[label], (score, tried.get(label, {})), key=lambda entry: entry[0])

    tuned = grid.model_dump(exclude_defaults=True, exclude={"out"})
    tuned["settings"] = merged(grid.settings, {label: settings for label, (_, settings) in best.items()})
    write_file(out / "tuned.toml", tomli_w.dumps(tuned))
    return out / "tuned.toml"
