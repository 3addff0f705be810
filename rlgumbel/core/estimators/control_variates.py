"""Unbiased estimators that subtract f at a relaxed sample from the score function, and add its gradient back."""

from typing import Any

import torch
from torch import Tensor, nn

from rlgumbel.core.distribution import FactoredCategorical, Objective
from rlgumbel.core.estimators.base import Estimator
from rlgumbel.support.names import check_range, public


@public
class Rebar(Estimator):
    """The control variate is f itself (Tucker et al. 2017)."""

    def control(self, f: Objective, policy: FactoredCategorical, perturbed: Tensor) -> Tensor:
        return f(policy.soft(perturbed))

    def estimate(self, f: Objective, policy: FactoredCategorical, *, create_graph: bool) -> tuple[Tensor, Tensor]:
        """Return f at a sample, and the gradient estimate."""
        # Differentiating a copy of the logits keeps the control variate out of f's own parameters' gradients.
        logits = policy.logits.detach().requires_grad_()
        inner = policy.with_logits(logits)
        perturbed = inner.log_probs + inner.gumbel_noise()
        action = inner.hard(perturbed)
        value = f(action)
        free = self.control(f, inner, perturbed)
        conditioned = self.control(f, inner, inner.perturbed_given(action))
        gradient = (value.detach() - conditioned).unsqueeze(-1) * (action - inner.probs.detach())
        if free.requires_grad:
            gradient = gradient + torch.autograd.grad((free - conditioned).sum(), logits, create_graph=create_graph)[0]
        return value, gradient

    def forward(self, f: Objective, policy: FactoredCategorical) -> Tensor:
        if not torch.is_grad_enabled():
            return f(policy.hard())
        return policy.with_gradient(*self.estimate(f, policy, create_graph=False))


@public
class Relax(Rebar):
    """The control variate is learned, to lower the estimate's variance (Grathwohl et al. 2018).

    It is a multiple of f at a learned temperature, plus a small network shared by all choices. Its
    parameters get their gradient from the same backward pass as the logits, whichever sign the loss has.
    """

    def __init__(self, hidden: int = 8) -> None:
        super().__init__()
        check_range("relax's hidden", hidden, 1, 4096, whole=True)
        self.hidden = hidden
        self.weight = nn.Parameter(torch.ones(()))
        self.log_warming = nn.Parameter(torch.zeros(()))
        self.residual_in = nn.Parameter(torch.randn(3, hidden))
        self.residual_out = nn.Parameter(torch.zeros(hidden))

    def control(self, f: Objective, policy: FactoredCategorical, perturbed: Tensor) -> Tensor:
        soft = policy.soft(perturbed, policy.temperature * self.log_warming.exp())
        inputs = torch.stack([soft, policy.probs.detach(), torch.ones_like(soft)], -1).to(self.weight.dtype)
        return self.weight * f(soft) + (torch.sigmoid(inputs @ self.residual_in) @ self.residual_out).sum(-1)

    def forward(self, f: Objective, policy: FactoredCategorical) -> Tensor:
        own = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if not (own and torch.is_grad_enabled()):
            return super().forward(f, policy)
        value, gradient = self.estimate(f, policy, create_graph=True)
        # The mean does not depend on the control variate, so the second moment has the variance's gradient.
        slopes = torch.autograd.grad(gradient.square().sum(-1).mean(), own)
        penalty = sum(
            ((parameter - parameter.detach()) * slope).sum() for parameter, slope in zip(own, slopes, strict=True)
        )
        return policy.with_gradient(value, gradient) + _AlwaysDescend.apply(penalty).to(value.dtype)


class _AlwaysDescend(torch.autograd.Function):
    """The identity, but a loss lowers the input whether it adds or subtracts the output."""

    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.abs()
