import pytest
import torch
from oracles import SIGNIFICANCE, fits
from scipy import stats

import rlgumbel

DRAWS = 100_000
EDGES = torch.tensor([0.0, 1 - 2**-24])
CONTINUOUS = {
    "exponential": (lambda u: rlgumbel.exponential_from_uniform(u, 2.5), stats.expon(scale=0.4)),
    "gumbel": (lambda u: rlgumbel.gumbel_icdf(u, 1.0, 2.0), stats.gumbel_r(1, 2)),
    "normal": (torch.distributions.Normal(3.0, 0.5).icdf, stats.norm(3, 0.5)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_samplers_fit_and_a_slightly_wrong_one_does_not(name):
    icdf, reference = CONTINUOUS[name]
    draws = rlgumbel.sample_inverse_cdf(icdf, [DRAWS])
    assert stats.kstest(draws, reference.cdf).pvalue > SIGNIFICANCE
    assert stats.kstest(draws * 1.05, reference.cdf).pvalue < SIGNIFICANCE


@pytest.mark.parametrize("name", CONTINUOUS)
def test_the_ends_of_the_unit_interval_give_finite_draws(name, monkeypatch):
    monkeypatch.setattr(torch, "rand", lambda *_, **__: EDGES.clone())
    assert rlgumbel.sample_inverse_cdf(CONTINUOUS[name][0], [2]).isfinite().all()


def test_geometric_fits():
    draws = rlgumbel.geometric_from_uniform(torch.rand(DRAWS), 0.3).clamp(max=20)
    probs = [0, *stats.geom(0.3).pmf(range(1, 20)), stats.geom(0.3).sf(19)]
    assert fits(draws, probs)
    assert not fits(draws - 1, probs)


def test_a_certain_success_takes_one_trial():
    assert rlgumbel.geometric_from_uniform(EDGES, 1.0).tolist() == [1, 1]


def test_discrete_fits_and_never_draws_an_impossible_choice():
    probs = torch.tensor([0.0, 0.2, 0.0, 0.5, 0.3, 0.0])
    assert fits(rlgumbel.discrete_icdf(torch.rand(DRAWS), probs), probs)
    assert rlgumbel.discrete_icdf(EDGES, probs).tolist() == [1, 4]


def test_gumbel_cdf_and_its_inverse_match_scipy():
    x = torch.linspace(-4, 12, 50, dtype=torch.float64)
    cdf = rlgumbel.gumbel_cdf(x, 1.0, 2.0)
    assert cdf.numpy() == pytest.approx(stats.gumbel_r(1, 2).cdf(x))
    torch.testing.assert_close(rlgumbel.gumbel_icdf(cdf, 1.0, 2.0), x)
    assert rlgumbel.gumbel_cdf(torch.tensor([-1e4, 1e4])).tolist() == [0, 1]


def test_the_inverse_cdf_is_differentiable_in_all_its_arguments():
    arguments = [torch.tensor([0.3, 0.8], dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(rlgumbel.gumbel_icdf, arguments)
