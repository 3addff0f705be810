import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlgumbel.core.normalization import ReturnScale, Standardize
from rlgumbel.core.returns import lambda_returns, n_step_returns

# Each step goes on, is cut by a time limit, or terminates.
episodes = st.lists(st.sampled_from(["on", "on", "cut", "end"]), min_size=1, max_size=20)


def columns(steps):
    rewards, values = np.random.default_rng(0).normal(size=(2, len(steps)))
    return rewards, values, np.where(np.array(steps) == "end", 0.0, 0.9), np.array(steps) == "on"


@given(episodes, st.floats(0, 1))
def test_lambda_returns_follow_the_textbook_recursion(steps, lam):
    rewards, values, discounts, continues = columns(steps)

    def by_hand(t):
        onward = continues[t] and t + 1 < len(steps)
        return rewards[t] + discounts[t] * ((1 - lam) * values[t] + lam * by_hand(t + 1) if onward else values[t])

    found = lambda_returns(rewards[:, None], values[:, None], discounts[:, None], continues[:, None], lam)
    assert found[:, 0] == pytest.approx([by_hand(t) for t in range(len(steps))])


@given(episodes)
def test_n_step_returns_stop_at_the_episodes_end(steps):
    rewards, _, discounts, continues = columns(steps)
    last = next((t for t, step in enumerate(steps) if step != "on"), len(steps) - 1)
    total, discount, row = n_step_returns(rewards[:, None], discounts[:, None], continues[:, None])
    assert total.item() == pytest.approx(sum(0.9**t * rewards[t].item() for t in range(last + 1)), abs=1e-5)
    assert discount.item() == pytest.approx(0 if steps[last] == "end" else 0.9 ** (last + 1))
    assert row.item() == last


def test_running_statistics_match_those_of_all_the_data():
    data = torch.randn(1000, 3) * torch.tensor([1e-3, 1.0, 0.0]) + torch.tensor([0.0, 1e3, 5.0])
    standardize = Standardize((3,))
    for batch in data.split([1, 7, 500, 492]):
        standardize.observe(batch)
    expected = (data.double() - data.double().mean(0)) / data.double().std(0, correction=0)
    torch.testing.assert_close(standardize(data), expected.nan_to_num().float(), atol=1e-3, rtol=0)


def test_the_return_scale_carries_episodes_across_calls():
    scale, rewards, carries = ReturnScale(), np.ones((4, 1)), np.array([[0.5], [0.5], [0.0], [0.5]])
    scale.observe(rewards[:2], carries[:2])
    scale.observe(rewards[2:], carries[2:])
    assert scale.unit == pytest.approx(torch.tensor([1, 1.5, 1.75, 1]).square().mean().sqrt().item())
