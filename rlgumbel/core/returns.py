"""Returns that bootstrap from a critic.

`discounts` is γ, or 0 after a termination. `continues` is 0 after any episode end, so a truncated
episode bootstraps from its own last value and not from the next episode.
"""

import torch
from torch import Tensor


def discounted_sums(terms: Tensor, factors: Tensor) -> Tensor:
    """Solve x[t] = terms[t] + factors[t] · x[t + 1] along the first axis, in log(time) steps."""
    terms, factors, reach = terms.clone(), factors.clone(), 1
    while reach < len(terms):
        terms[:-reach] += factors[:-reach] * terms[reach:]
        factors[:-reach] = factors[:-reach] * factors[reach:]
        reach *= 2
    return terms


def lambda_returns(rewards: Tensor, next_values: Tensor, discounts: Tensor, continues: Tensor, lam: float) -> Tensor:
    """Blend n-step returns (Sutton and Barto, ch. 12). All shapes are (time, envs)."""
    onward = lam * continues
    onward[-1] = 0
    return discounted_sums(rewards + discounts * (1 - onward) * next_values, discounts * onward)


def n_step_returns(rewards: Tensor, discounts: Tensor, continues: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sum each row of (batch, n) transitions up to its episode's end.

    Returns the sum, the discount on the value that follows it, and the column of the last transition used.
    """
    last = continues[:, :-1].cumprod(1).sum(1, keepdim=True).long()
    used = torch.arange(rewards.shape[1], device=rewards.device) <= last
    after = discounts.cumprod(1)
    before = torch.nn.functional.pad(after[:, :-1], (1, 0), value=1.0)
    return (rewards * before * used).sum(1), after.gather(1, last).squeeze(1), last.squeeze(1)
