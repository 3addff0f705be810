"""An output folder as data frames. It reads JSON alone, and works while runs are going on."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rlgumbel.experiments.config import DEFAULT_TEMPERATURE
from rlgumbel.experiments.folders import RECORD, Progress, RunRecord, require_runs
from rlgumbel.experiments.reporting.statistics import (
    MIN_SEEDS,
    Estimate,
    band,
    iqm_interval,
    probability_of_improvement,
)

OVERALL = "(all environments)"
_RUN_COLUMNS = ["env", "arm", "algo", "estimator", "critic", "seed"]
_COSTS = ["seconds", "steps_to_threshold", "seconds_to_threshold"]
_MEASURES = ["bias", "variance", "cosine", "critic_calls", "truth_error"]
_GRADIENT_KEYS = ["critic", "temperature", "measured"]
_CURVE_POINTS = 100


class Curve(NamedTuple):
    env: str
    arm: str
    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass
class Results:
    runs: pd.DataFrame
    """A row for each planned run. `final` is its last return, or NaN if it has not finished."""
    evaluations: pd.DataFrame
    """A row for each evaluation: `results.csv`."""
    diagnostics: pd.DataFrame
    """A row for each measurement of an estimator, `measured`, on a batch of a run with the setting `temperature`."""

    @cached_property
    def _scores(self) -> dict[str, dict[str, list[np.ndarray]]]:
        """Final returns by environment and arm. `OVERALL` maps each environment's worst run to 0 and its best to 1."""
        finished = self.runs.dropna(subset="final")
        scores: dict[str, dict[str, list[np.ndarray]]] = {}
        overall: dict[str, list[np.ndarray]] = {}
        for env, rows in finished.groupby("env", sort=False):
            worst, spread = rows["final"].min(), np.ptp(rows["final"]) or 1.0
            scores[str(env)] = {str(arm): [seeds.to_numpy()] for arm, seeds in rows.groupby("arm")["final"]}
            for arm, (seeds,) in scores[str(env)].items():
                overall.setdefault(arm, []).append((seeds - worst) / spread)
        envs = self.runs["env"].nunique()
        if envs > 1:
            scores[OVERALL] = {arm: seeds for arm, seeds in overall.items() if len(seeds) == envs}
        return scores

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per environment and arm, over finished runs. Medians count a run that never got there as infinite."""
        done = self.runs.dropna(subset="final").groupby(["env", "arm"])
        medians = done[_COSTS].median().to_dict("index")
        groups = list(self.runs.groupby(["env", "arm"], sort=False))
        groups += [((OVERALL, arm), self.runs[self.runs["arm"] == arm]) for arm in self._scores.get(OVERALL, {})]
        rows = []
        for (env, arm), runs in groups:
            scores = self._scores.get(env, {}).get(arm)
            value, low, high = iqm_interval(scores) if scores else Estimate(np.nan)
            row = {"env": env, "arm": arm, "critic": "/".join(runs["critic"].dropna().unique())}
            row |= {"finished": runs["final"].count(), "planned": len(runs), "iqm": value, "low": low, "high": high}
            rows.append(row | medians.get((env, arm), {}))
        columns = dict.fromkeys([*rows[0], *_COSTS])
        return pd.DataFrame(rows, columns=list(columns))

    @cached_property
    def improvement(self) -> pd.DataFrame:
        """For each ordered pair of arms, the probability that a run of `arm` ends above a run of `over`."""
        rows = []
        for env, arms in self._scores.items():
            for first, second in itertools.combinations(arms, 2):
                value, low, high = probability_of_improvement(arms[first], arms[second])
                rows += [(env, first, second, value, low, high), (env, second, first, 1 - value, 1 - high, 1 - low)]
        return pd.DataFrame(rows, columns=["env", "arm", "over", "probability", "low", "high"])

    @cached_property
    def gradients(self) -> pd.DataFrame:
        """Each estimator's median diagnostics, over all the batches on which it was measured."""
        return self.diagnostics.groupby(["env", *_GRADIENT_KEYS])[_MEASURES].median().reset_index()

    @cached_property
    def variance_by_factors(self) -> pd.DataFrame:
        """Each estimator's median gradient variance, where it was measured on several numbers of factors."""
        factors = self.runs.groupby("env")["factors"].first()
        table = self.diagnostics.assign(factors=self.diagnostics["env"].map(factors))
        table = table[table.groupby(_GRADIENT_KEYS)["factors"].transform("nunique") > 1]
        return table.groupby([*_GRADIENT_KEYS, "factors"])["variance"].median().reset_index()

    def verdict(self, env: str) -> str:
        """An arm wins if, against every other, the interval of its probability of improvement lies above a half."""
        arms = self.summary[self.summary["env"] == env]
        if arms["low"].isna().any():
            return f"Too few finished seeds for intervals or a winner: each arm needs {MIN_SEEDS}."
        if len(arms) == 1:
            return "One arm, so nothing to compare."
        lowest = self.improvement[self.improvement["env"] == env].groupby("arm")["low"].min()
        return (
            f"{lowest.idxmax()} beats every other arm."
            if lowest.max() > 0.5
            else "No arm clearly beats all the others."
        )

    def curves(self, y: str, x: str = "step") -> Iterator[Curve]:
        """Each arm's interquartile mean with its band, over the stretch that all its started seeds have covered.

        `y` is a column of the evaluations, or a measure of the gradient of the arm's own estimator.
        """
        table = self.evaluations
        if y in _MEASURES:
            table = self.diagnostics[self.diagnostics["measured"] == self.diagnostics["estimator"]]
        table = table[np.isfinite(table[y].astype(float))]
        xs, ys, seeds = (table[column].to_numpy(float) for column in (x, y, "seed"))
        for (env, arm), index in table.groupby(["env", "arm"], sort=False).indices.items():
            runs = [index[seeds[index] == seed] for seed in np.unique(seeds[index])]
            end = min(xs[run[-1]] for run in runs)
            start = min(end, max(xs[run[0]] for run in runs))
            points = np.unique(xs[index].clip(start, end))
            if len(points) > _CURVE_POINTS:
                points = np.linspace(start, end, _CURVE_POINTS)
            yield Curve(env, arm, points, *band(np.stack([np.interp(points, xs[run], ys[run]) for run in runs], 1)))


def at_temperature(name: str, temperature: str) -> str:
    return name if temperature == str(DEFAULT_TEMPERATURE) else f"{name} at temperature {temperature}"


def load_results(out: str | Path, threshold: float | None = None) -> Results:
    """Read a folder of `rlgumbel compare` or `train`. `threshold` replaces the one in Gymnasium's registry."""
    runs, evaluations, diagnostics = [], [], []
    for folder in require_runs(Path(out)):
        record, progress = RunRecord.read(folder / RECORD), Progress.of(folder)
        config, goal = record.config, record.threshold if threshold is None else threshold
        key = (config.task, config.arm, config.algo, config.estimator, config.critic, config.seed)
        rows = progress.evaluations
        evaluations += [(*key, row["step"], row["seconds"], row["return"], row.get("temperature")) for row in rows]
        for row in progress.diagnostics:
            measures = (row[measure] for measure in _MEASURES)
            diagnostics.append((*key, row["step"], row["estimator"], *measures, str(config.temperature)))
        last = (rows[-1]["return"], rows[-1]["seconds"]) if progress.finished else (np.nan, np.nan)
        reached = (np.nan, np.nan)
        if goal is not None:
            reached = next(((row["step"], row["seconds"]) for row in rows if row["return"] >= goal), (np.inf, np.inf))
        runs.append((*key, record.factors, *last, *reached))
    return Results(
        pd.DataFrame(runs, columns=[*_RUN_COLUMNS, "factors", "final", *_COSTS]),
        pd.DataFrame(evaluations, columns=[*_RUN_COLUMNS, "step", "seconds", "return", "temperature"]),
        pd.DataFrame(diagnostics, columns=[*_RUN_COLUMNS, "step", "measured", *_MEASURES, "temperature"]),
    )
