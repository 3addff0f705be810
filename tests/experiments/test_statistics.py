import numpy as np
import pytest
from scipy import stats

from rlgumbel.experiments.reporting.statistics import band, iqm, iqm_interval, probability_of_improvement

RNG = np.random.default_rng(0)
FIRST = [RNG.normal(1, 1, 10).round(1), RNG.normal(0, 3, 13).round(1)]
SECOND = [RNG.normal(0, 1, 7).round(1), RNG.normal(0, 3, 20).round(1)]


def scipy_interval(samples, statistic):
    """SciPy resamples each sample on its own, which is the stratified bootstrap."""
    return stats.bootstrap(samples, statistic, method="percentile", n_resamples=20_000, rng=0).confidence_interval


@pytest.mark.parametrize("count", range(1, 14))
def test_iqm_is_scipys_trimmed_mean(count):
    assert iqm(FIRST[1][:count]) == pytest.approx(stats.trim_mean(FIRST[1][:count], 0.25))


def test_the_iqm_interval_is_scipys():
    expected = scipy_interval(FIRST, lambda *envs, axis: stats.trim_mean(np.concatenate(envs, axis), 0.25, axis))
    assert iqm_interval(FIRST)[1:] == pytest.approx(expected, abs=0.06)


def test_the_probability_of_improvement_is_the_mean_mann_whitney_statistic():
    def statistic(a, b, c, d, axis=-1):
        shares = [
            stats.mannwhitneyu(x, y, axis=axis).statistic / x.shape[-1] / y.shape[-1] for x, y in ((a, c), (b, d))
        ]
        return np.mean(shares, 0)

    value, *interval = probability_of_improvement(FIRST, SECOND)
    assert value == pytest.approx(statistic(*FIRST, *SECOND))
    assert interval == pytest.approx(scipy_interval([*FIRST, *SECOND], statistic), abs=0.015)


def test_a_band_is_the_interval_at_each_point():
    curves = np.sort(RNG.normal(size=(4, 9)))
    assert np.transpose(band(curves)) == pytest.approx(np.array([iqm_interval([point]) for point in curves]))


def test_too_few_seeds_get_no_interval():
    assert np.isnan(iqm_interval([FIRST[0], FIRST[1][:4]]).low)
    assert np.isnan(probability_of_improvement([FIRST[0][:4]], [SECOND[0]]).low)
