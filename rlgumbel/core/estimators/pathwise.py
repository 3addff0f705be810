"""Estimators whose gradient travels through the action. Each costs one call of f, and most are biased."""

import torch
from torch import Tensor

from rlgumbel.core.distribution import FactoredCategorical
from rlgumbel.core.estimators.base import Estimator
from rlgumbel.core.factors import Factors
from rlgumbel.core.gumbel import straight_through
from rlgumbel.support.names import check_range, public


@public
class GumbelST(Estimator):
    """A one-hot forward and the Gumbel-softmax backward (Jang, Gu and Poole 2017)."""

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        perturbed = policy.perturbed()
        return straight_through(policy.hard(perturbed), policy.soft(perturbed))


@public
class GumbelSoft(Estimator):
    """The relaxed sample, both forward and backward (Jang et al. 2017; Maddison, Mnih and Teh 2017)."""

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        return policy.soft(policy.perturbed())


@public
class StraightThrough(Estimator):
    """A one-hot forward and the probabilities backward (Bengio et al. 2013). Unbiased for a multilinear f."""

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        return straight_through(policy.hard(), policy.probs)


@public
class GumbelRao(Estimator):
    """`GumbelST` averaged over noise that gives the same action (Paulus, Maddison and Krause 2021)."""

    def __init__(self, draws: int = 10) -> None:
        super().__init__()
        check_range("gumbel_rao's draws", draws, 1, 10_000, whole=True)
        self.draws = draws

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        hard = policy.hard()
        with torch.no_grad():
            perturbed = policy.perturbed_given(hard, self.draws)
        return straight_through(hard, policy.soft(perturbed + policy.zero()).mean(0))


@public
class Gapped(Estimator):
    """Backward through logits moved just enough for the action to win by `gap` (Fan et al. 2022)."""

    def __init__(self, gap: float = 1.0) -> None:
        super().__init__()
        check_range("gapped's gap", gap, 0)
        self.gap = gap

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        hard = policy.hard()
        below_largest = policy.logits.detach() - policy.factors.spread(policy.factors.max(policy.logits))
        moved = below_largest.clamp(max=-self.gap).masked_fill(hard.bool(), 0)
        return straight_through(hard, policy.soft(moved + policy.zero()))


@public
class ReinMax(Estimator):
    """Heun's second-order method (Liu et al. 2023). Unbiased for a quadratic f at temperature 1."""

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        hard = policy.hard()
        with torch.no_grad():
            log_midpoint = ((hard + policy.soft(policy.logits)) / 2).log()
        midpoint = policy.factors.softmax(log_midpoint + policy.zero())
        return straight_through(hard, 2 * midpoint - policy.probs / 2)

    def check(self, factors: Factors, lowest_temperature: float) -> None:
        if lowest_temperature < 1:
            raise ValueError(f"reinmax needs a temperature of at least 1, but it goes down to {lowest_temperature:g}.")
