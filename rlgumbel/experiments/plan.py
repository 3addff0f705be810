"""From a grid to its runs, with everything that can be checked before training checked."""

import hashlib
import importlib.metadata
import itertools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlgumbel.core.critics import CRITICS, default_critic
from rlgumbel.core.estimators import ESTIMATORS
from rlgumbel.experiments.config import DEFAULT_TEMPERATURE, GridConfig, RunConfig, Settings, merged, nested
from rlgumbel.experiments.folders import RunRecord
from rlgumbel.experiments.running.algorithms import (
    ALGORITHMS,
    build_model,
    function_policy,
    is_ours,
    resolve_algo,
    resolve_settings,
)
from rlgumbel.experiments.running.environments import Task, inspect_task, training_envs
from rlgumbel.spaces.lookup import resolve_env
from rlgumbel.support.names import Call, check_range, choose, import_object

MAX_RUNS = 10_000
MAX_EVALUATIONS = 10_000
_DEFAULT_EVALUATIONS = 25
_PACKAGES = ("rlgumbel", "torch", "gymnasium", "stable-baselines3", "numpy")


class Arm(NamedTuple):
    label: str
    algo: str
    estimator: str | None
    temperature: float | str | None
    critic: str | None
    settings: Settings


def plan(*grids: GridConfig) -> list[RunRecord]:
    """The runs, seed by seed, so that a comparison that is cut short still has all its arms."""
    rounds: dict[int, list[RunRecord]] = {}
    arms: dict[tuple[str, str], GridConfig] = {}
    count = 0
    for grid in grids:
        for record in _runs_of(grid):
            run = record.config
            if arms.setdefault((run.task, run.arm), grid) is not grid:
                raise ValueError(f"Two grids both run {run.arm} on {run.task}. Keep it in one of them.")
            rounds.setdefault(run.seed, []).append(record)
            _check_size(count := count + 1)
    return list(itertools.chain(*rounds.values()))


def _runs_of(grid: GridConfig) -> list[RunRecord]:
    n_seeds = grid.seeds if isinstance(grid.seeds, int) else len(grid.seeds)
    per_arm = n_seeds * len(grid.env) * len(grid.bins)
    _check_size(per_arm)
    arms = arms_of(grid, per_arm)
    seeds = range(grid.seed, grid.seed + n_seeds) if isinstance(grid.seeds, int) else dict.fromkeys(grid.seeds)
    every = grid.eval_every or max(1, grid.steps // _DEFAULT_EVALUATIONS)
    if grid.steps // every > MAX_EVALUATIONS:
        raise ValueError(f"That is over {MAX_EVALUATIONS} evaluations a run. Raise eval_every.")
    shared = grid.model_dump(include=set(RunConfig.model_fields)) | {"eval_every": every}
    estimators = list(dict.fromkeys(arm.estimator for arm in arms if arm.estimator))

    records = []
    for env, bins in itertools.product(dict.fromkeys(map(resolve_env, grid.env)), dict.fromkeys(grid.bins)):
        task = inspect_task(env, grid.wrappers, bins)
        for arm in arms:
            resolved = arm._asdict() | {"env": env, "bins": bins, "diagnose": estimators if arm.estimator else []}
            resolved["critic"] = arm.critic or (default_critic(task.sizes) if arm.estimator else None)
            resolved["arm"] = resolved.pop("label")
            resolved["settings"] = resolve_settings(arm.algo, env, task, arm.settings)
            records.append(record_of(RunConfig.model_validate(shared | resolved), task))
    return [record.with_seed(seed) for seed in seeds for record in records]


def record_of(run: RunConfig, task: Task | None = None) -> RunRecord:
    """Prove that the run can start, by building its model, and note what its result depends on."""
    task = task or inspect_task(run.env, run.wrappers, run.bins)
    try:
        if run.algo in ALGORITHMS:
            check_range("n_envs", run.settings["n_envs"], 1, 4096, whole=True)
            envs = training_envs(run)
            build_model(run, envs)
            envs.close()
        else:
            function_policy(run.algo)
    except (TypeError, AssertionError, RuntimeError) as error:
        raise ValueError(f"{run.arm} cannot start with these settings: {error}") from error
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES} | {"python": sys.version.split()[0]}
    sources = {name: _digest(path) for name, path in user_sources(run).items()}
    return RunRecord(config=run, versions=versions, sources=sources, threshold=task.threshold, factors=len(task.sizes))


def user_sources(run: RunConfig) -> dict[str, Path]:
    """The file behind each `module:name` of a run, apart from those of the packages whose versions are recorded."""
    texts = [
        run.env,
        run.algo,
        run.estimator,
        run.critic,
        *run.wrappers,
        *(value for _, value in _leaves(run.settings)),
    ]
    names = (text.partition("(")[0] for text in texts if isinstance(text, str))
    modules = {name.rpartition(":")[0] for name in names if ":" in name}
    theirs = (module for module in sorted(modules) if module.partition(".")[0].replace("_", "-") not in _PACKAGES)
    return {module: Path(import_object(f"{module}:__file__")) for module in theirs}


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise ValueError(f"This grid has {runs} runs or more, and the limit is {MAX_RUNS}. Split it over folders.")


def _leaves(table: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _named(kind: str, text: str, builtins: list[str]) -> str:
    call = Call.parse(text)
    return str(call if ":" in call.name else call._replace(name=choose(kind, call.name, builtins)))


def arms_of(grid: GridConfig, runs_per_arm: int = 1) -> list[Arm]:
    """A table of `settings` or `sweep` that is named after an algorithm or an arm is for that one alone.

    The plain keys are for every `algo`, and never for the `baselines`.
    """
    main = list(map(resolve_algo, grid.algo))
    algos = list(dict.fromkeys([*main, *map(resolve_algo, grid.baselines)]))
    if not algos:
        raise ValueError("There is nothing to run. Give an algo or a baseline.")
    if not any(map(is_ours, algos)):
        for key in grid.model_fields_set & {"estimators", "temperature", "critic"}:
            raise ValueError(f"{key} is for gumbel_ac and gumbel_sac, and neither is in this run. Leave it out.")
    estimators = [_named("estimator", text, list(ESTIMATORS)) for text in grid.estimators]
    critics = [_named("critic", text, list(CRITICS)) for text in grid.critic]

    def for_algo(table: Settings, algo: str) -> Settings:
        plain = {key: value for key, value in table.items() if not isinstance(value, dict) or key.endswith("_kwargs")}
        return merged(plain if algo in main else {}, table.get(algo, {}))

    arms: dict[str, Arm] = {}
    for algo in algos:
        sweep = dict(_leaves(for_algo(grid.sweep, algo)))
        for key in (key for key, values in sweep.items() if not (isinstance(values, list) and values)):
            raise ValueError(f"The sweep of {key} must be a list of values, such as [0.001, 0.003].")
        head: list[list[Any]] = [estimators, grid.temperature, critics or [None]] if is_ours(algo) else [[None]] * 3
        axes = [*head, *sweep.values()]
        _check_size((len(arms) + math.prod(map(len, axes))) * runs_per_arm)
        for estimator, temperature, critic, *values in itertools.product(*axes):
            swept = dict(zip(sweep, values, strict=True))
            label = _label(algo, estimator, temperature, critic, swept)
            settings = merged(for_algo(grid.settings, algo), grid.settings.get(label, {}))
            for key, value in swept.items():
                settings = merged(settings, nested(key, value))
            arms[label] = Arm(label, algo, estimator, temperature, critic, settings)
    for table, scopes in ((grid.settings, [*algos, *arms]), (grid.sweep, algos)):
        for key, value in table.items():
            if isinstance(value, dict) and not key.endswith("_kwargs") and key not in scopes:
                raise ValueError(f"Settings for {key!r} match no arm. Write it as {choose('arm', key, scopes)!r}.")
    return list(arms.values())


def _label(algo: str, estimator: str | None, temperature: Any, critic: str | None, swept: Settings) -> str:
    """Names whatever is not a default, so that an arm keeps its label when the grid around it grows."""
    shown = {} if temperature in (None, DEFAULT_TEMPERATURE) else {"temperature": temperature}
    shown |= {} if critic is None else {"critic": critic}
    words = [None if algo == "gumbel_ac" else algo, estimator, *(f"{k}={v}" for k, v in (shown | swept).items())]
    return " ".join(filter(None, words))
