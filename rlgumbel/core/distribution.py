"""The distribution that a head returns: independent categorical factors, with a gradient estimator attached."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlgumbel.core.factors import Factors
from rlgumbel.core.gumbel import check_largest, cool, is_one, prepare_logits
from rlgumbel.core.inverse_cdf import standard_gumbel
from rlgumbel.core.noise import Noise

if TYPE_CHECKING:
    from rlgumbel.core.estimators.base import Estimator

Objective = Callable[[Tensor], Tensor]
"""Maps flat actions (..., width), one-hot or anywhere on the simplex, to values (...)."""

# Below the logarithm of any positive float64, so that 0 × log 0 comes out as 0.
_LOG_OF_ZERO = -1e3


class FactoredCategorical:
    """`logits`, `probs` and one-hots are flat, (..., width); indices are (..., factors).

    It computes in at least float32. The actions that it hands out have the dtype of the logits it was given.
    """

    def __init__(
        self,
        logits: Tensor,
        factors: Factors,
        estimator: "Estimator",
        temperature: float | Tensor,
        mask: Tensor | None,
        noise: Noise,
    ) -> None:
        self.dtype = logits.dtype
        self.logits = prepare_logits(logits, mask)
        self.factors, self.estimator, self.temperature, self.noise = factors, estimator, temperature, noise
        self._log_probs: Tensor | None = None

    def checked(self) -> "FactoredCategorical":
        """Raise on NaN logits or a factor with no legal choice; else shift each factor's largest logit to 0."""
        largest = self.factors.max(self.logits)
        check_largest(largest)
        return self.with_logits(self.logits - self.factors.spread(largest))

    def with_logits(self, logits: Tensor) -> "FactoredCategorical":
        """The same settings around other logits."""
        other = copy.copy(self)
        other.logits, other._log_probs = logits, None
        return other

    @property
    def log_probs(self) -> Tensor:
        if self._log_probs is None:
            # A first use under no_grad must not cost later uses their gradient.
            with torch.set_grad_enabled(self.logits.requires_grad):
                self._log_probs = self.factors.softmax(self.logits, log=True)
        return self._log_probs

    @property
    def finite_log_probs(self) -> Tensor:
        """`log_probs` with a finite stand-in for −inf, to be multiplied by probabilities."""
        return self.log_probs.clamp(min=_LOG_OF_ZERO)

    @property
    def probs(self) -> Tensor:
        return self.log_probs.exp()

    @property
    def mode(self) -> Tensor:
        return self.factors.argmax(self.logits)

    def sample(self) -> Tensor:
        return self.factors.argmax(self.perturbed())

    def log_prob(self, indices: Tensor) -> Tensor:
        return self.log_probs.gather(-1, self.factors.positions(indices.long())).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.finite_log_probs).sum(-1)

    def rsample(self) -> Tensor:
        """Flat one-hots that carry the estimator's gradient."""
        return self.estimator.rsample(self).to(self.dtype)

    def expectation(self, f: Objective) -> Tensor:
        """`f` at a sample, with the estimator's gradient of E[f] to the logits."""

        def checked_f(actions: Tensor) -> Tensor:
            value = f(actions.to(self.dtype))
            if value.shape != actions.shape[:-1]:
                raise ValueError(
                    f"f must return one value a row, {tuple(actions.shape[:-1])}: got {tuple(value.shape)}."
                )
            return value

        return self.estimator(checked_f, self)

    # The pieces that estimators are made of.

    def gumbel_noise(self, *draws: int) -> Tensor:
        return standard_gumbel(self.noise((*draws, *self.logits.shape), self.logits))

    def perturbed(self) -> Tensor:
        """The logits plus fresh Gumbel noise."""
        return self.logits + self.gumbel_noise()

    def perturbed_given(self, one_hot: Tensor, *draws: int) -> Tensor:
        """Perturbed log-probabilities, drawn on the condition that `one_hot` wins (Tucker et al. 2017)."""
        noise = self.gumbel_noise(*draws)
        winner = self.factors.spread(self.factors.sum(noise * one_hot))
        illegal = self.logits.isneginf()
        others = -torch.logaddexp(-noise - self.log_probs.masked_fill(illegal, 0), -winner)
        return torch.where(one_hot.bool(), winner, others).masked_fill(illegal, -math.inf)

    def hard(self, perturbed: Tensor | None = None) -> Tensor:
        """One-hots, with no gradient, of the largest of `perturbed` or of a fresh sample."""
        indices = self.sample() if perturbed is None else self.factors.argmax(perturbed)
        return self.factors.one_hot(indices, self.logits.dtype)

    def soft(self, perturbed: Tensor, temperature: float | Tensor | None = None) -> Tensor:
        """softmax(perturbed / temperature) in each factor."""
        temperature = self.temperature if temperature is None else temperature
        if not is_one(temperature):
            perturbed = cool(perturbed - self.factors.spread(self.factors.max(perturbed)), temperature)
        return self.factors.softmax(perturbed)

    def zero(self) -> Tensor:
        """Zeros with the logits' gradient. Add them to a constant to differentiate it as if it were the logits."""
        finite = self.logits.clamp(min=torch.finfo(self.logits.dtype).min)
        return finite - finite.detach()

    def with_gradient(self, value: Tensor, gradient: Tensor) -> Tensor:
        """`value` (...), whose gradient to the logits becomes `gradient` (..., width)."""
        return value + (self.zero() * gradient.detach()).sum(-1).to(value.dtype)
