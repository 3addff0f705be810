"""Unbiased estimators that need only values of f, never its gradient."""

import torch
from torch import Tensor

from rlgumbel.core.distribution import FactoredCategorical, Objective
from rlgumbel.core.estimators.base import Estimator
from rlgumbel.core.factors import Factors
from rlgumbel.support.names import check_range, public

MAX_ENUMERATED_CHOICES = 4096


@public
class ScoreFunction(Estimator):
    """REINFORCE (Williams 1992), with f at the probabilities as the baseline."""

    def forward(self, f: Objective, policy: FactoredCategorical) -> Tensor:
        action = policy.hard()
        value = f(action)
        with torch.no_grad():
            probs = policy.probs
            gradient = (value - f(probs)).unsqueeze(-1) * (action - probs)
        return policy.with_gradient(value, gradient)


@public
class LeaveOneOut(Estimator):
    """The score function over several samples, each with the others' mean as its baseline (Kool et al. 2019)."""

    def __init__(self, samples: int = 4) -> None:
        super().__init__()
        check_range("leave_one_out's samples", samples, 2, 10_000, whole=True)
        self.samples = samples

    def forward(self, f: Objective, policy: FactoredCategorical) -> Tensor:
        actions = [policy.hard() for _ in range(self.samples)]
        values = torch.stack([f(action) for action in actions])
        mean = values.mean(0)
        with torch.no_grad():
            gradient = ((values - mean).unsqueeze(-1) * (torch.stack(actions) - policy.probs)).sum(0)
        return policy.with_gradient(mean, gradient / (self.samples - 1))


@public
class Enumeration(Estimator):
    """Sums over each factor's choices, with the others as sampled (De Smet et al. 2023). Exact for one factor."""

    compiles_quickly = False

    def forward(self, f: Objective, policy: FactoredCategorical) -> Tensor:
        action, factors = policy.hard(), policy.factors
        with torch.no_grad():
            table = torch.empty_like(action)
            for start, size in zip(factors.starts, factors.sizes, strict=True):
                for position in range(start, start + size):
                    changed = action.clone()
                    changed[..., start : start + size] = 0
                    changed[..., position] = 1
                    table[..., position] = f(changed)
            probs = policy.probs
            weighted = torch.where(probs > 0, probs * table, 0)  # f may be undefined at an illegal choice
            gradient = weighted - probs * factors.spread(factors.sum(weighted))
        return policy.with_gradient(f(action), gradient)

    def check(self, factors: Factors, lowest_temperature: float) -> None:
        if factors.width > MAX_ENUMERATED_CHOICES:
            raise ValueError(
                f"enumeration calls the critic once a choice, and takes up to {MAX_ENUMERATED_CHOICES} choices in "
                f"all; this action has {factors.width}. Use gumbel_st or leave_one_out."
            )
