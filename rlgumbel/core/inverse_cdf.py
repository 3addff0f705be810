"""Inverse-CDF sampling: each function turns uniform noise on [0, 1) into draws from a distribution.

A uniform draw of exactly 0 counts as the smallest positive float, so every result is finite.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _exponential_(uniform: Tensor) -> Tensor:
    return uniform.clamp_min_(torch.finfo(uniform.dtype).tiny).log_().neg_()


def minus_gumbel_(uniform: Tensor) -> Tensor:
    """The logarithm of an exponential, written over `uniform`."""
    return _exponential_(uniform).log_()


def sample_inverse_cdf(
    icdf: Callable[[Tensor], Tensor], shape: Sequence[int], *, generator: torch.Generator | None = None
) -> Tensor:
    """Draw from the distribution whose inverse CDF is `icdf`, such as `torch.distributions.Normal(0, 1).icdf`."""
    uniform = torch.rand(tuple(shape), generator=generator, device=generator.device if generator else None)
    # Half the spacing of torch.rand's values: an inverse CDF that computes 2u − 1 would round anything less to −1.
    return icdf(uniform.clamp(min=torch.finfo(uniform.dtype).eps / 4))


def discrete_icdf(uniform: Tensor, probs: Tensor) -> Tensor:
    """The first index at which the running sum of `probs` (..., choices) passes `uniform` (...)."""
    cdf = probs.double().cumsum(-1)
    return (cdf <= uniform.unsqueeze(-1) * cdf[..., -1:]).sum(-1)


def exponential_from_uniform(uniform: Tensor, rate: float | Tensor = 1.0) -> Tensor:
    """Exponential(rate), as −ln(U) / rate. U and 1 − U have the same distribution, so this is the inverse CDF."""
    return _exponential_(uniform.clone()) / rate


def geometric_from_uniform(uniform: Tensor, p: float | Tensor) -> Tensor:
    """The number of trials up to the first success, ceil(ln U / ln(1 − p)): an exponential, rounded up."""
    rate = -torch.log1p(-torch.as_tensor(p, dtype=uniform.dtype, device=uniform.device))
    return exponential_from_uniform(uniform, rate).ceil().clamp(min=1).long()


def standard_gumbel(uniform: Tensor) -> Tensor:
    """Gumbel(0, 1), as minus the logarithm of an exponential."""
    return minus_gumbel_(uniform.clone()).neg_()


def gumbel_icdf(uniform: Tensor, loc: float | Tensor = 0.0, scale: float | Tensor = 1.0) -> Tensor:
    """Gumbel(μ, β), as μ − β ln(−ln U)."""
    return loc + scale * standard_gumbel(uniform)


def gumbel_cdf(value: Tensor, loc: float | Tensor = 0.0, scale: float | Tensor = 1.0) -> Tensor:
    """exp(−exp(−(x − μ) / β)). torch's `Gumbel.cdf` raises in the far tails, where this is 0 or 1."""
    return torch.exp(-torch.exp((loc - value) / scale))
