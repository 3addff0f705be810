import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import SIGNIFICANCE, fits
from scipy import special, stats

from rlgumbel import gumbel_max, gumbel_softmax

LOGITS = torch.tensor([0.0, 1.0, -1.0, -7.0])


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_gumbel_max_draws_from_the_softmax_and_flipped_noise_does_not():
    logits = LOGITS.expand(200_000, -1)
    assert fits(gumbel_max(logits), LOGITS.softmax(0))
    flipped = logits + torch.rand(logits.shape).log().neg().log()
    assert not fits(flipped.argmax(-1), LOGITS.softmax(0))


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_relaxed_samples_follow_the_concrete_distribution(temperature):
    # With two choices, τ·logit(y) minus the logits' difference is a standard logistic.
    soft = gumbel_softmax(torch.tensor([0.7, 0.0]).double().expand(50_000, 2), temperature, hard=False)
    noise = temperature * (soft[:, 0].log() - soft[:, 1].log()) - 0.7
    assert stats.kstest(noise, stats.logistic.cdf).pvalue > SIGNIFICANCE


@pytest.mark.parametrize("temperature", [1e-30, 1.0, 100.0, 1e30])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_frequencies_hold_at_any_precision_and_temperature(dtype, temperature):
    with torch.autocast("cpu"):
        sample = gumbel_softmax(LOGITS.to(dtype).expand(200_000, -1), temperature)
    assert sample.dtype == dtype
    assert (sample.sum(-1) == 1).all()
    assert fits(sample.argmax(-1), LOGITS.softmax(0))


@pytest.mark.parametrize("compiled", [False, True])
def test_uniform_draws_at_the_very_ends(compiled, monkeypatch):
    edges = torch.tensor([[0.0, 0.0], [0.0, 1 - 2**-24], [1 - 2**-24, 1 - 2**-24]])
    monkeypatch.setattr(torch, "rand", lambda *_, **__: edges.clone())
    logits = torch.zeros(3, 2, requires_grad=True)
    sample = (torch.compile(gumbel_softmax, fullgraph=True) if compiled else gumbel_softmax)(logits, 0.5)
    sample[:, 0].sum().backward()
    assert sample.sort().values.tolist() == [[0, 1]] * 3
    assert sample[1].tolist() == [0, 1]
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("bad", [0, -1.0, math.nan, math.inf, "1", torch.tensor([1.0, 0.0]), torch.ones(3)])
def test_a_bad_temperature_is_named(bad):
    with pytest.raises(ValueError, match="temperature"):
        gumbel_softmax(torch.zeros(2, 3), bad)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_a_temperature_per_row_broadcasts_and_gets_a_gradient(shape):
    logits, mask = torch.randn(3, 3), torch.tensor([True, True, False])
    temperature = torch.tensor([0.5, 1.0, 2.0]).view(shape).requires_grad_()
    soft = gumbel_softmax(logits, temperature, hard=False, mask=mask, generator=seeded())
    for row, value in enumerate([0.5, 1.0, 2.0]):
        torch.testing.assert_close(
            soft[row], gumbel_softmax(logits, value, hard=False, mask=mask, generator=seeded())[row]
        )
    soft[:, 0].sum().backward()
    assert temperature.grad.isfinite().all() and (temperature.grad != 0).all()


def test_a_shift_of_the_logits_changes_nothing():
    logits = torch.randint(-8, 8, (20_000, 4)) / 4
    plain = gumbel_softmax(logits, hard=False, generator=seeded())
    for shift in (1e4, -1e4):
        shifted = gumbel_softmax(logits + shift, hard=False, generator=seeded())
        torch.testing.assert_close(shifted, plain, atol=1e-6, rtol=0)


def test_extreme_logits_one_choice_and_an_empty_batch():
    logits = torch.tensor([[1e4, -1e4, 0.0]], requires_grad=True)
    sample = gumbel_softmax(logits)
    sample[0, 1].backward()
    assert sample.tolist() == [[1, 0, 0]] and logits.grad.tolist() == [[0, 0, 0]]
    assert gumbel_softmax(torch.zeros(2, 1)).tolist() == [[1], [1]]
    assert gumbel_softmax(torch.zeros(0, 3)).shape == (0, 3)
    assert gumbel_max(torch.zeros(0, 3)).shape == (0,)


@pytest.mark.parametrize("sampler", [gumbel_max, gumbel_softmax])
def test_rows_that_cannot_be_sampled_are_errors(sampler):
    with pytest.raises(ValueError, match="Every choice of a row is masked"):
        sampler(torch.zeros(2, 2), mask=torch.tensor([[True, False], [False, False]]))
    with pytest.raises(ValueError, match="NaN"):
        sampler(torch.tensor([[0.0, math.nan]]))
    with pytest.raises(ValueError, match="mask of shape"):
        sampler(torch.zeros(2, 2), mask=torch.ones(3))


@pytest.mark.parametrize("sampler", [gumbel_max, gumbel_softmax])
def test_a_generator_repeats_the_draw_and_spares_the_global_one(sampler):
    logits, before = torch.zeros(100, 5), torch.get_rng_state()
    assert torch.equal(sampler(logits, generator=seeded()), sampler(logits, generator=seeded()))
    assert not torch.equal(sampler(logits, generator=seeded()), sampler(logits, generator=seeded(1)))
    assert torch.equal(torch.get_rng_state(), before)


def test_the_gradient_is_the_relaxed_samples_jacobian():
    logits, weights = torch.randn(200, 5, requires_grad=True), torch.randn(5)
    (gumbel_softmax(logits, 0.7, generator=seeded()) @ weights).sum().backward()
    noise = -torch.rand(200, 5, generator=seeded()).log().neg().log()
    soft = torch.as_tensor(special.softmax(((logits + noise) / 0.7).detach().numpy(), -1))
    torch.testing.assert_close(logits.grad, soft * (weights - (soft @ weights)[:, None]) / 0.7)


@given(
    shape=st.lists(st.integers(0, 9), max_size=3),
    choices=st.sampled_from([1, 2, 5, 17, 3000]),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    temperature=st.floats(0.01, 100),
    seed=st.integers(0, 99),
)
def test_any_shape_dtype_and_mask_gives_a_legal_one_hot(shape, choices, dtype, temperature, seed):
    logits = (5 * torch.randn(*shape, choices, generator=seeded(seed))).to(dtype).requires_grad_()
    mask = torch.rand(logits.shape, generator=seeded(seed)) < 0.5
    mask[..., seed % choices] = True
    sample = gumbel_softmax(logits, temperature, mask=mask, generator=seeded(seed))
    (sample * torch.randn_like(sample)).sum().backward()
    assert sample.dtype == dtype and sample.shape == logits.shape
    assert ((sample == 0) | (sample == 1)).all() and (sample.sum(-1) == 1).all()
    assert torch.equal(sample.argmax(-1), gumbel_max(logits, mask=mask, generator=seeded(seed)))
    assert not sample[~mask].any() and not logits.grad[~mask].any()
    assert logits.grad.isfinite().all()
