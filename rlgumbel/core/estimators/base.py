"""What an estimator is."""

from torch import Tensor, nn

from rlgumbel.core.distribution import FactoredCategorical, Objective
from rlgumbel.core.factors import Factors
from rlgumbel.support.names import public


@public
class Estimator(nn.Module):
    """Estimates the gradient of E[f(action)] to a policy's logits. Its parameters, if any, are trained and saved.

    Override `rsample` if the gradient travels in the action, or `forward` if the estimator calls `f` itself.
    """

    compiles_quickly = True
    """False for one that calls `f` so often that the unrolled graph would take too long to compile."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, f: Objective, policy: FactoredCategorical) -> Tensor:
        """Return `f` at a sample, in such a way that its gradient to the logits is the estimate."""
        return f(self.rsample(policy))

    def rsample(self, policy: FactoredCategorical) -> Tensor:
        raise TypeError(f"{type(self).__name__} must call f itself, so it has no rsample(). Use policy.expectation(f).")

    def check(self, factors: Factors, lowest_temperature: float) -> None:
        """Raise a `ValueError`, before any work is done, if this estimator cannot serve these settings."""
