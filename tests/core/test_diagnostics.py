import pytest
import torch

import rlgumbel
from rlgumbel.core import diagnostics

LOGITS = torch.tensor([[0, 1, -1, 0.5, 0, -0.5]])
WEIGHTS = torch.tensor([1, -2, 0.5, 0, 1, 3])


def quadratic(features, actions):
    return (actions @ WEIGHTS - features[:, 0]) ** 2


def policy():
    head = rlgumbel.GumbelHead(6, [3, 3])
    torch.nn.init.eye_(head.linear.weight)
    return head(LOGITS)


@pytest.mark.parametrize("enumerable", [True, False])
def test_it_finds_the_known_bias_variance_and_cost(enumerable, monkeypatch):
    monkeypatch.setattr(diagnostics, "MAX_ENUMERATED_ACTIONS", 9 if enumerable else 8)
    known = {
        "gumbel_st": (0.34, 4.8, 1),
        "score_function": (0, 7.8, 2),
        "rebar": (0, 9.5, 3),
        "enumeration": (0, 2.7, 7),
    }
    found = rlgumbel.diagnose(quadratic, torch.ones(1, 1), policy(), list(known), draws=200_000, truth_draws=200_000)
    for name, (bias, variance, calls) in known.items():
        assert found[name].bias == pytest.approx(bias, abs=0.02)
        assert found[name].variance == pytest.approx(variance, rel=0.05)
        assert found[name].critic_calls == calls
        assert found[name].truth_error == pytest.approx(0 if enumerable else (2.4 / 200_000) ** 0.5, rel=0.05)


def test_straight_through_is_exact_on_the_additive_critic_at_any_size():
    sizes, features = [5] * 100, torch.randn(4, 3)
    critic, head = rlgumbel.AdditiveCritic(3, sizes), rlgumbel.GumbelHead(3, sizes)
    torch.nn.init.normal_(critic.output.weight)
    found = rlgumbel.diagnose(critic, features, head(features), ["straight_through", "gumbel_st", "score_function"])
    assert found["straight_through"][:3] == pytest.approx((0, 0, 1), abs=1e-4)
    assert found["score_function"].variance > 100 * found["gumbel_st"].variance
    assert found["score_function"].bias < 0.3 and found["score_function"].cosine < found["gumbel_st"].cosine
    assert all(parameter.grad is None for parameter in [*critic.parameters(), *head.parameters()])
