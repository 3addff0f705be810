"""The statistics of Agarwal et al. 2021. Scores come as one array of seeds per environment; seeds may be unequal."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

MIN_SEEDS = 5
"""With fewer, a bootstrap interval means little: none is given, and no winner is named."""
RESAMPLES = 2000
_TAILS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A value with its 95% percentile bootstrap interval, which is NaN if there are too few seeds."""

    value: float
    low: float = np.nan
    high: float = np.nan


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


@lru_cache(maxsize=256)
def _resamples(seeds: int, stream: int) -> np.ndarray:
    """Fixed, so that a report is the same each time. Different streams are independent."""
    return np.random.default_rng([seeds, stream]).integers(seeds, size=(RESAMPLES, seeds))


@lru_cache(maxsize=256)
def _resample_shares(seeds: int, stream: int) -> np.ndarray:
    shares = np.zeros((RESAMPLES, seeds))
    np.add.at(shares, (np.arange(RESAMPLES)[:, None], _resamples(seeds, stream)), 1 / seeds)
    return shares


def iqm_interval(scores: Sequence[np.ndarray]) -> Estimate:
    """The interquartile mean of all runs. Seeds are resampled within each environment."""
    value = float(iqm(np.concatenate(scores)))
    if min(map(len, scores)) < MIN_SEEDS:
        return Estimate(value)
    resampled = np.hstack([seeds[_resamples(len(seeds), stream)] for stream, seeds in enumerate(scores)])
    return Estimate(value, *np.quantile(iqm(resampled), _TAILS))


def probability_of_improvement(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of `first` beats a run of `second` on a random environment. A tie counts half."""
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(first, second, strict=True)]
    value = float(np.mean([table.mean() for table in wins]))
    if min(min(table.shape) for table in wins) < MIN_SEEDS:
        return Estimate(value)
    resampled = [
        (_resample_shares(table.shape[0], 2 * env) @ table * _resample_shares(table.shape[1], 2 * env + 1)).sum(1)
        for env, table in enumerate(wins)
    ]
    return Estimate(value, *np.quantile(np.mean(resampled, 0), _TAILS).round(12))


def band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The interquartile mean of (points, seeds) at each point, with its interval; or, with few seeds, their range."""
    seeds = curves.shape[1]
    if seeds < MIN_SEEDS:
        return iqm(curves), curves.min(1), curves.max(1)
    # Sorted scores under sorted indices stay sorted, so each resample's middle half is one fixed weighting.
    low, high = np.quantile(np.sort(curves) @ _middle_half_weights(seeds).T, _TAILS, axis=1)
    return iqm(curves), low, high


@lru_cache(maxsize=256)
def _middle_half_weights(seeds: int) -> np.ndarray:
    middle = np.sort(_resamples(seeds, 0))[:, seeds // 4 : seeds - seeds // 4]
    weights = np.zeros((RESAMPLES, seeds))
    np.add.at(weights, (np.arange(RESAMPLES)[:, None], middle), 1 / middle.shape[1])
    return weights
