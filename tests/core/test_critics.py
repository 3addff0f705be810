import itertools

import pytest
import torch

import rlgumbel

SIZES = [2, 3, 2]
CORNERS = torch.stack([torch.cat(parts) for parts in itertools.product(*(torch.eye(size) for size in SIZES))])


def shaken(cls):
    critic = cls(4, SIZES)
    for parameter in critic.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return critic


@pytest.mark.parametrize("cls", [rlgumbel.AdditiveCritic, rlgumbel.PairwiseCritic])
def test_the_value_at_the_probabilities_is_the_sum_over_every_action(cls):
    critic, features = shaken(cls), torch.randn(1, 4)
    probs = torch.cat([torch.randn(size).softmax(0) for size in SIZES])
    chances = (CORNERS @ probs.log()).exp()
    expected = chances @ critic(features.expand(len(CORNERS), -1), CORNERS)
    assert cls.multilinear
    torch.testing.assert_close(critic(features, probs[None])[0], expected)
    torch.testing.assert_close(critic.frozen_at(features)(probs[None])[0], expected)


@pytest.mark.parametrize(("cls", "error"), [(rlgumbel.AdditiveCritic, 1), (rlgumbel.PairwiseCritic, 0)])
def test_only_the_pairwise_critic_learns_that_two_factors_should_agree(cls, error):
    critic, features = cls(4, SIZES, net_arch=[8]), torch.zeros(len(CORNERS), 4)
    agreement = 2.0 * (CORNERS[:, 0] == CORNERS[:, 5]) - 1
    optimizer = torch.optim.Adam(critic.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        loss = (critic(features, CORNERS) - agreement).square().mean()
        loss.backward()
        optimizer.step()
    assert loss.item() == pytest.approx(error, abs=0.01)
