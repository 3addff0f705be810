"""The Gumbel-max trick and its softmax relaxation (Jang et al. 2017; Maddison et al. 2017), over the last axis."""

import math

import torch
from torch import Tensor

from rlgumbel.core.inverse_cdf import minus_gumbel_
from rlgumbel.core.temperature import checked_temperature

_ORDINARY_LOGIT = 64.0
"""Larger logits are shifted to 0 before the noise is added, or they would round it away."""


def prepare_logits(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Logits in at least float32, as half precision distorts the noise, with −inf at illegal choices."""
    if logits.dtype not in (torch.float32, torch.float64):
        if not logits.is_floating_point():
            raise ValueError(f"logits must be floating point, got {logits.dtype}. Call .float() on them.")
        logits = logits.float()
    if mask is None:
        return logits
    return torch.where(broadcast_mask(mask, logits), logits, -math.inf)


def broadcast_mask(mask: Tensor, logits: Tensor) -> Tensor:
    mask = torch.as_tensor(mask, device=logits.device).bool()
    try:
        return mask.expand_as(logits)
    except RuntimeError:
        raise ValueError(f"A mask of shape {tuple(mask.shape)} does not fit logits {tuple(logits.shape)}.") from None


def check_largest(largest: Tensor) -> None:
    """Raise unless each factor's largest logit is finite. Compiled code cannot branch on values, and skips this."""
    if torch.compiler.is_compiling() or math.isfinite(largest.sum()):
        return
    if largest.isnan().any() or largest.isposinf().any():
        raise ValueError("The logits hold NaN or +inf. Check the network's inputs and its learning rate.")
    if largest.isneginf().any():
        raise ValueError("Every choice of a row is masked or has a logit of -inf. Leave at least one choice legal.")


def softmax(values: Tensor, *, log: bool = False) -> Tensor:
    """Softmax over the last axis. torch's CPU kernel is several times faster with a short axis moved first."""
    kernel = torch.log_softmax if log else torch.softmax
    if values.shape[-1] >= 16 or values.numel() < 512 or not values.is_cpu:
        return kernel(values, -1)
    return kernel(values.movedim(-1, 0), 0).movedim(0, -1)


def cool(values: Tensor, temperature: float | Tensor) -> Tensor:
    """`values / temperature`, where −inf adds nothing to a learned temperature's gradient, and not NaN."""
    if isinstance(temperature, Tensor) and temperature.requires_grad:
        illegal = values.isneginf()
        return (values.masked_fill(illegal, 0) / temperature).masked_fill(illegal, -math.inf)
    return values / temperature


def is_one(temperature: float | Tensor) -> bool:
    return not isinstance(temperature, Tensor) and temperature == 1


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """The value of `hard` with the gradient of `soft`. In this order the value is exact."""
    return hard + (soft - soft.detach())


def _perturb(logits: Tensor, mask: Tensor | None, generator: torch.Generator | None) -> tuple[Tensor, Tensor, Tensor]:
    """The logits plus noise, and the value and index of the largest in each row."""
    logits = prepare_logits(logits, mask)
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise ValueError(f"logits need a last axis with at least one choice, got shape {tuple(logits.shape)}.")
    uniform = torch.rand(logits.shape, generator=generator, dtype=logits.dtype, device=logits.device)
    minus_noise = minus_gumbel_(uniform)
    if not torch.compiler.is_compiling():
        perturbed = logits - minus_noise
        largest, winner = perturbed.detach().max(-1, True)
        # Ordinary logits need no shift, and this one test shows that they are finite too.
        if not largest.numel() or torch.linalg.vector_norm(largest, math.inf).item() < _ORDINARY_LOGIT:
            return perturbed, largest, winner
    shift = logits.detach().amax(-1, keepdim=True)
    check_largest(shift)
    perturbed = logits - shift - minus_noise
    return perturbed, *perturbed.detach().max(-1, True)


def gumbel_max(logits: Tensor, *, mask: Tensor | None = None, generator: torch.Generator | None = None) -> Tensor:
    """Draw indices (...) from softmax(logits) (..., choices). `mask` is true where a choice is legal."""
    return _perturb(logits.detach(), mask, generator)[2].squeeze(-1)


def gumbel_softmax(
    logits: Tensor,
    temperature: float | Tensor = 1.0,
    *,
    hard: bool = True,
    mask: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw one-hots (..., choices) that carry the gradient of softmax((logits + noise) / temperature).

    With `hard=False` the result is that softmax itself. A temperature tensor's axes line up with the
    leading axes of `logits`, so one of shape (batch,) or (batch, 1) gives each row its own.
    """
    temperature = checked_temperature(temperature, logits)
    # The winner comes from the perturbed logits: at a high temperature the softmax has ties.
    perturbed, largest, winner = _perturb(logits, mask, generator)
    sample = softmax(perturbed if is_one(temperature) else cool(perturbed - largest, temperature))
    if hard:
        # A copy passes its gradient straight through, whatever is then written into it.
        sample = sample.clone(memory_format=torch.contiguous_format)
        sample.detach().zero_().scatter_(-1, winner, 1.0)
    return sample if sample.dtype == logits.dtype else sample.to(logits.dtype)
