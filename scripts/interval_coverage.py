"""How often the report's 95% intervals hold the true value, on simulated scores for one environment."""

from collections.abc import Callable

import numpy as np

from rlgumbel.experiments.reporting.statistics import iqm, iqm_interval, probability_of_improvement

TRIALS = 2000
rng = np.random.default_rng(0)
SCORES: dict[str, Callable[[int], np.ndarray]] = {
    "normal": lambda n: rng.normal(size=n),
    "a fifth of runs fail": lambda n: rng.normal(size=n) - 10 * (rng.random(n) < 0.2),
}

for name, draw in SCORES.items():
    true_iqm, true_chance = iqm(draw(10**6)), np.mean(draw(10**6) + 0.5 > draw(10**6))
    for seeds in (5, 10, 20):
        iqms = [iqm_interval([draw(seeds)]) for _ in range(TRIALS)]
        chances = [probability_of_improvement([draw(seeds) + 0.5], [draw(seeds)]) for _ in range(TRIALS)]
        covered = [
            np.mean([low <= truth <= high for _, low, high in found])
            for truth, found in ((true_iqm, iqms), (true_chance, chances))
        ]
        print(f"{name}, {seeds} seeds: IQM {covered[0]:.0%}, probability of improvement {covered[1]:.0%}")
