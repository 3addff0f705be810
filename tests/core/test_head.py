import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import fits
from torch.distributions import Categorical

import rlgumbel
from rlgumbel import GumbelHead


def identity_head(sizes, **settings):
    head = GumbelHead(sum(sizes), sizes, **settings)
    torch.nn.init.eye_(head.linear.weight)
    return head


@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 7, 20]), min_size=1, max_size=6),
    batch=st.lists(st.integers(1, 12), max_size=2),
)
def test_the_policy_matches_one_torch_categorical_per_factor(sizes, batch):
    logits = 3 * torch.randn(*batch, sum(sizes))
    mask = torch.cat([torch.rand(*batch, size).argsort(-1) <= size // 2 for size in sizes], -1)
    policy = identity_head(sizes)(logits, mask)
    reference = [Categorical(logits=part) for part in logits.masked_fill(~mask, -math.inf).split(sizes, -1)]
    indices = policy.sample()
    assert indices.shape == (*batch, len(sizes))
    torch.testing.assert_close(policy.probs, torch.cat([each.probs for each in reference], -1))
    torch.testing.assert_close(policy.entropy(), sum(each.entropy() for each in reference))
    torch.testing.assert_close(
        policy.log_prob(indices), sum(each.log_prob(indices[..., i]) for i, each in enumerate(reference))
    )
    assert torch.equal(policy.mode, torch.stack([each.mode for each in reference], -1))
    one_hots = policy.rsample()
    assert not one_hots[~mask].any()
    assert all(((part == 1).sum(-1) == 1).all() and (part.sum(-1) == 1).all() for part in one_hots.split(sizes, -1))


def test_unequal_factors_are_sampled_independently_at_their_probabilities():
    logits = torch.tensor([0.0, 1.0, -1.0, 0.5, 0.0, 1.0, 0.0, 2.0])
    first, second, third = identity_head([3, 2, 3])(logits.expand(100_000, -1)).sample().T
    a, b, c = (part.softmax(0) for part in logits.split([3, 2, 3]))
    assert fits(first * 6 + second * 3 + third, torch.einsum("i,j,k->ijk", a, b, c).flatten())


def test_a_masked_choice_adds_no_entropy_and_gets_no_gradient():
    logits = torch.zeros(1000, 3, requires_grad=True)
    policy = identity_head([3])(logits, torch.tensor([True, False, True]))
    assert policy.entropy()[0].item() == pytest.approx(math.log(2))
    assert set(policy.sample().flatten().tolist()) == {0, 2}
    (1e6 * policy.entropy() + policy.rsample() @ torch.tensor([1.0, 2.0, 3.0])).sum().backward()
    assert logits.grad.isfinite().all() and not logits.grad[:, 1].any()


def test_thousands_of_choices_beside_many_small_factors():
    policy = GumbelHead(4, [5000] + [2] * 200)(100 * torch.randn(8, 4))
    assert policy.logits.shape == (8, 5400)
    assert (policy.rsample().sum(-1) == 201).all() and policy.log_prob(policy.sample()).isfinite().all()


def test_a_first_use_without_gradients_does_not_cut_later_ones():
    policy = GumbelHead(4, [3])(torch.randn(2, 4))
    with torch.no_grad():
        assert not policy.probs.requires_grad
    assert policy.entropy().requires_grad


def test_a_factor_with_no_legal_choice_is_an_error():
    with pytest.raises(ValueError, match="Every choice"):
        GumbelHead(4, [2, 2])(torch.randn(1, 4), torch.tensor([[True, True, False, False]]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("linear(2, 0.5, 100)", [2, 1.25, 0.5, 0.5]), ("exponential(2, 0.5, 100)", [2, 1, 0.5, 0.5]), (0.7, [0.7] * 4)],
)
def test_schedules_fall_to_their_floor_and_stay(text, expected):
    head = GumbelHead(4, [3], temperature=text)
    for step, value in zip([0, 50, 100, 10_000], expected, strict=True):
        head.temperature.set_step(step)
        assert float(head(torch.zeros(4)).temperature) == pytest.approx(value)


@pytest.mark.parametrize(
    "bad", [0, -1, math.nan, "linear(1, 0)", "linear(1, 2)", "linear(1, 0.1, 0)", "cosine", "learned(1, 1)"]
)
def test_bad_temperatures_are_named(bad):
    with pytest.raises(ValueError, match="temperature"):
        GumbelHead(4, [3], temperature=bad)


def test_learned_and_per_row_temperatures_get_gradients():
    head, per_row = GumbelHead(4, [3, 2], temperature="learned"), torch.ones(6, requires_grad=True)
    mask = torch.tensor([1, 1, 0, 1, 1])
    (
        head(torch.randn(6, 4), mask).rsample()[:, 0] + head(torch.randn(6, 4), temperature=per_row).rsample()[:, 0]
    ).sum().backward()
    assert head.temperature.log_excess.grad.abs() > 0
    assert (per_row.grad.abs() > 0).all()


@pytest.mark.parametrize("critic_class", [rlgumbel.AdditiveCritic, rlgumbel.JointCritic])
def test_a_frozen_critic_has_the_critics_values_and_passes_gradient_to_the_action_alone(critic_class):
    critic, features = critic_class(4, [3, 2]), torch.randn(6, 4, requires_grad=True)
    torch.nn.init.normal_(critic.output.weight)
    actions = torch.rand(6, 5, requires_grad=True)
    for frozen in (critic.frozen_at(features), critic.loss_and_frozen(features, actions, actions[:, 0], actions)[1]):
        torch.testing.assert_close(frozen(actions), critic(features, actions))
        frozen(actions).sum().backward()
    assert actions.grad.abs().min() > 0
    assert features.grad is None and all(parameter.grad is None for parameter in critic.parameters())
