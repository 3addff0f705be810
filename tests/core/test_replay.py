"""A traced step against the same function run by torch itself, on inputs that it was not traced with."""

from functools import cache, reduce

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from rlgumbel.core.tracing import replay
from rlgumbel.core.tracing.placement import Placement, memory_of
from rlgumbel.core.tracing.step import TracedStep
from rlgumbel.core.tracing.tape import record

FUNCTIONS = {
    "arithmetic": lambda x: (x * 2 - x[0]) / (x.exp() + 1) + (-x).tanh() ** 2,
    "alpha and rounding": lambda x: torch.add(x, x, alpha=3) + torch.div(x, 0.3, rounding_mode="floor"),
    "infinity and NaN": lambda x: x.log() + x.clamp(min=0).log().clamp(max=0.5),
    "bounds": lambda x: x.clamp(-0.5, 0.2) + x.clamp(x[0], x[0] + 1) + x.clone().clamp_min_(0.1),
    "sums": lambda x: x.sum() + x.sum(0) + x.sum(-1, keepdim=True) + x[None].sum(1) + x.sum((0, 1)),
    "products": lambda x: F.linear(x, x[:5], x[0, :5]) @ x[:5] + torch.addmm(x[0], x[:, :3], x[:3], beta=2),
    "layer norm": lambda x: F.layer_norm(x + 30, x.shape[1:]) + F.layer_norm(x, x.shape[1:], x[0], x[1]),
    "one-hots": lambda x: x.new_zeros(x.shape).scatter_(-1, x.max(-1, True).indices, 1.0),
    "largest": lambda x: x.argmax(-1, True) + x.argmax(0, True) + x.argmax(),
    "folding": lambda x: (x - x.round()).abs() + x.round(decimals=1),
    "a view read long after": lambda x: (x + 1).t()[0] + ((x * 2).exp() - (x * 3).tanh()).tanh()[:, 0],
    "whole numbers": lambda x: (x > 0).long() * 3 / 2,
    "writing into a view": lambda x: (x + 1).t()[:2].mul_(2),
    "reshaping in place": lambda x: (x + 1).t_().add_(x[:, 0]),
    "double precision": lambda x: x.double().tanh().sum(0),
}


@pytest.mark.parametrize("shape", [(7, 6), (300, 500)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_kernels_give_torchs_results(name, shape):
    traced, generator = TracedStep(lambda x, _: FUNCTIONS[name](x), compiled=False), torch.Generator().manual_seed(0)
    for _ in range(3):
        values = torch.randn(shape, generator=generator)
        torch.testing.assert_close(traced(values, None), FUNCTIONS[name](values), equal_nan=True, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("most_bytes", [0, 2**25])
def test_gradients_follow_weights_that_are_changed_or_replaced(most_bytes, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_BYTES", most_bytes)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8, elementwise_affine=False), nn.ReLU(), nn.Linear(8, 2))
    weights = list(network.parameters())

    def step(inputs, _):
        return list(torch.autograd.grad(network(inputs).tanh().square().sum(), weights))

    traced = TracedStep(step, compiled=False)
    for change in (lambda: None, lambda: weights[0].data.add_(1), lambda: setattr(weights[2], "data", torch.eye(2, 8))):
        change()
        inputs = torch.randn(5, 3)
        torch.testing.assert_close(traced(inputs, None), step(inputs, None))


def test_results_that_are_done_with_give_up_their_memory():
    tape = record(lambda given: [reduce(lambda x, _: x.exp().log(), range(10), given)], [torch.ones(5)])
    placed = Placement(tape, [])(tape.made)
    assert len(placed) == 20
    assert len(set(map(memory_of, placed))) == 3  # Two that take turns, and the output.


def test_what_a_step_caches_is_not_written_over():
    table = cache(lambda: torch.arange(4.0))
    traced = TracedStep(lambda x, _: (x + table()).exp().log().neg(), compiled=False)
    torch.testing.assert_close(traced(torch.ones(4), None), -1 - torch.arange(4.0))
    assert table().tolist() == [0, 1, 2, 3]


def test_a_shape_that_was_dropped_is_traced_again():
    traced = TracedStep(lambda x, _: x * 2, compiled=False)
    for length in [*range(1, 9), 1]:
        assert traced(torch.ones(length), None).tolist() == [2] * length
    assert len(traced._by_shape) < 8
