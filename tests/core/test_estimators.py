import math

import pytest
import torch
from oracles import enumerated_gradient

import rlgumbel
from rlgumbel import ESTIMATORS, GumbelHead, expectation, make_estimator

LOGITS = torch.tensor([[0, 1, -1], [0.5, 0, -0.5]])
WEIGHTS = torch.tensor([1, -2, 0.5, 0, 1, 3])
OBJECTIVES = [lambda y, k=k: (y.flatten(1) @ WEIGHTS - int(k > 1)) ** k for k in (1, 2, 3)]
UNBIASED = ["score_function", "leave_one_out", "rebar", "relax", "enumeration"]
# Relative bias and variance on the linear, quadratic and cubic objective, from an independent implementation.
KNOWN = {
    "gumbel_st": [(0.27, 0.19), (0.34, 4.8), (0.31, 2.1)],
    "gumbel_soft": [(0.27, 0.19), (0.39, 1.1), (0.65, 0.17)],
    "straight_through": [(0, 0), (0.77, 5.9), (0.70, 2.1)],
    "gumbel_rao": [(0.27, 0.05), (0.34, 3.6), (0.31, 1.4)],
    "gapped": [(0.13, 0.04), (0.82, 6.1), (0.73, 2.4)],
    "reinmax": [(0, 0.34), (0, 7.3), (0.50, 2.7)],
    "score_function": [(0, 3.1), (0, 7.8), (0, 2.3)],
    "leave_one_out": [(0, 1.1), (0, 2.4), (0, 1.1)],
    "rebar": [(0, 1.3), (0, 9.5), (0, 2.2)],
    "enumeration": [(0, 0), (0, 2.7), (0, 0.16)],
}


def estimates(estimator, f, logits, draws, **options):
    logits = logits.repeat(draws, 1, 1).requires_grad_()
    expectation(f, logits, estimator, **options).sum().backward()
    return logits.grad.flatten(1)


def matches(estimator, known, f):
    truth, drawn = enumerated_gradient(f, LOGITS.flatten(), [3, 3]), estimates(estimator, f, LOGITS, 200_000)
    bias, variance = (drawn.mean(0) - truth).norm() / truth.norm(), drawn.var(0).sum() / truth.square().sum()
    # The table has two digits, and sampling error of its own.
    error = 4 * math.sqrt(2 * known[1] / len(drawn))
    return abs(bias - known[0]) < 0.005 + error and variance == pytest.approx(known[1], rel=0.05, abs=0.006)


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("degree", range(3))
def test_bias_and_variance_are_the_known_ones(name, degree):
    assert matches(name, KNOWN[name][degree], OBJECTIVES[degree])


@pytest.mark.parametrize(("name", "broken"), [("gumbel_rao", "gumbel_rao(draws=2)"), ("gapped", "gapped(gap=0.5)")])
def test_the_table_tells_a_slightly_different_formula_apart(name, broken):
    assert not matches(broken, KNOWN[name][0], OBJECTIVES[0])


def test_gumbel_st_gives_two_thirds_of_the_gradient_at_equal_logits():
    mean = estimates("gumbel_st", lambda y: y[:, 0, 0], torch.zeros(1, 2), 200_000).mean(0)
    assert mean.tolist() == pytest.approx([0.25 * 2 / 3, -0.25 * 2 / 3], rel=0.01)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("temperature", [1.5, "learned(1.5, 1)"])
def test_masked_unequal_factors(name, temperature):
    sizes, mask = [3, 2, 4, 1], torch.tensor([1, 0, 1, 1, 1, 0, 1, 1, 1, 1]).bool()
    base, weights = torch.randn(10), torch.randn(10)
    head = GumbelHead(10, sizes, name, temperature)
    torch.nn.init.eye_(head.linear.weight)
    for parameter in head.estimator.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)

    def f(y):
        assert y.shape[1:] == (10,) and (name == "enumeration" or not y[:, ~mask].any())
        return (y @ weights) ** 3

    logits = base.repeat(40_000, 1).requires_grad_()
    head(logits, mask).expectation(f).sum().backward()
    drawn = logits.grad
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters() if parameter.grad is not None)
    assert not drawn[:, ~mask].any()
    assert all(part.sum(-1).abs().max() < 1e-4 * drawn.abs().max() for part in drawn.split(sizes, -1))
    truth = enumerated_gradient(lambda y: (y @ weights) ** 3, base.masked_fill(~mask, -math.inf), sizes)
    within_error = ((drawn.mean(0) - truth).abs() <= 5 * drawn.std(0) / len(drawn) ** 0.5 + 1e-5).all()
    assert within_error == (name in UNBIASED)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_value_and_own_gradient_are_those_of_f_at_the_sample(name):
    weights = torch.randn(2, 3, requires_grad=True)
    logits = torch.randn(1, 2, 3, requires_grad=True)
    value = expectation(lambda y: (y * weights).sum((1, 2)), logits, make_estimator(name))
    value.backward()
    sample = weights.grad
    torch.testing.assert_close(value[0], (sample * weights).sum())
    torch.testing.assert_close(sample.sum(-1), torch.ones(2))
    if name != "gumbel_soft":
        assert set((sample * (4 if name == "leave_one_out" else 1)).flatten().tolist()) <= {0, 1, 2, 3, 4}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_hard_inputs_keep_their_dtype_and_a_finite_gradient(name, dtype):
    logits = torch.tensor([[[1e4, -1e4, 0], [0, -math.inf, 0]]], dtype=dtype, requires_grad=True)
    estimator = make_estimator(name)

    def f(y):
        assert y.dtype == dtype
        return (y.flatten(1) * WEIGHTS.to(dtype)).sum(1).square()

    value = expectation(f, logits, estimator, temperature=torch.tensor([2.0]))
    value.backward()
    assert value.dtype == dtype and logits.grad.isfinite().all() and logits.grad[0, 1, 1] == 0
    assert expectation(f, logits[:0], estimator).shape == (0,)
    with torch.no_grad():
        assert expectation(f, logits, estimator).isfinite()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_generator_is_the_only_source_of_noise(name):
    estimator, before = make_estimator(name), torch.get_rng_state()
    twice = [estimates(estimator, OBJECTIVES[2], LOGITS, 50, generator=torch.Generator().manual_seed(1)) for _ in "ab"]
    assert torch.equal(*twice) and torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("sign", [1, -1])
def test_relax_learns_to_lower_its_variance_whether_the_loss_adds_or_subtracts_it(sign):
    relax = rlgumbel.Relax()
    optimizer = torch.optim.Adam(relax.parameters(), 0.03)
    before = estimates(relax, OBJECTIVES[1], LOGITS, 20_000).var(0).sum()
    for _ in range(150):
        optimizer.zero_grad()
        (sign * expectation(OBJECTIVES[1], LOGITS.repeat(256, 1, 1), relax)).mean().backward()
        optimizer.step()
    assert estimates(relax, OBJECTIVES[1], LOGITS, 20_000).var(0).sum() < 0.8 * before


@pytest.mark.parametrize(("name", "expected"), [("rebar", 0.2025), ("reinmax", 0.2025), ("straight_through", 0.2475)])
def test_the_rebar_toy(name, expected):
    logits = torch.zeros(1, 1, 2, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.03, betas=(0.9, 0.99))
    for _ in range(600):
        optimizer.zero_grad()
        expectation(lambda y: (y[:, 0, 1] - 0.45) ** 2, logits.expand(512, 1, 2), name).mean().backward()
        optimizer.step()
    one = logits.softmax(-1)[0, 0, 1].item()
    assert one * 0.55**2 + (1 - one) * 0.45**2 == pytest.approx(expected, abs=0.002)


def test_a_users_estimator_needs_only_forward():
    class Mine(rlgumbel.Estimator):
        def forward(self, f, policy):
            return f(policy.probs)

    truth = enumerated_gradient(OBJECTIVES[0], LOGITS.flatten(), [3, 3])
    torch.testing.assert_close(estimates(Mine(), OBJECTIVES[0], LOGITS, 1)[0], truth)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GumbelHead(2, [2], "score_function")(torch.zeros(2)).rsample(), "expectation"),
        (lambda: expectation(OBJECTIVES[0], LOGITS[None], "relax"), "Pass an instance"),
        (lambda: expectation(OBJECTIVES[0], LOGITS), "batch, factors, choices"),
        (lambda: expectation(lambda y: y.sum(), LOGITS[None]), "one value a row"),
        (lambda: GumbelHead(2, [2], "reinmax", "linear(1, 0.5)"), "at least 1"),
        (lambda: GumbelHead(2, [5] * 1000, "enumeration"), "up to 4096 choices"),
        (lambda: make_estimator("gumble_st"), "Did you mean 'gumbel_st'"),
        (lambda: make_estimator("gumbel_rao(k=3)"), "It takes: draws"),
        (lambda: make_estimator("gumbel_rao(draws=0)"), "draws must be"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
