"""Returns that bootstrap from a critic.

`discounts` is γ, or 0 after a termination. `continues` is 0 after any episode end, so a truncated
episode bootstraps from its own last value and not from the next episode.
"""

import numpy as np


def discounted_sums(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Solve x[t] = terms[t] + factors[t] · x[t + 1] along the first axis, in log(time) steps."""
    terms, factors, reach = terms.copy(), factors.copy(), 1
    while reach < len(terms):
        terms[:-reach] += factors[:-reach] * terms[reach:]
        factors[:-reach] = factors[:-reach] * factors[reach:]
        reach *= 2
    return terms


def lambda_returns(
    rewards: np.ndarray, next_values: np.ndarray, discounts: np.ndarray, continues: np.ndarray, lam: float
) -> np.ndarray:
    """Blend n-step returns (Sutton and Barto, ch. 12). All shapes are (time, envs)."""
    onward = lam * continues
    onward[-1] = 0
    return discounted_sums(rewards + discounts * (1 - onward) * next_values, discounts * onward)


def n_step_returns(rewards: np.ndarray, discounts: np.ndarray, continues: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sum each column of (n, batch) transitions up to its episode's end.

    Returns the sum, the discount on the value that follows it, and the row of the last transition used.
    """
    total, discount = rewards[0].copy(), discounts[0].copy()
    used, last = np.ones(len(total), dtype=bool), np.zeros(len(total), dtype=int)
    for step in range(1, len(rewards)):
        used &= continues[step - 1]
        total += used * discount * rewards[step]
        discount *= np.maximum(discounts[step], ~used)
        last += used
    return total, discount, last
