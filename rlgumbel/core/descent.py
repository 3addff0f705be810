"""Handing gradients to an optimiser."""

from itertools import islice

import torch
from torch import Tensor, nn

_ONE = torch.ones(())


def descend(optimizer: torch.optim.Optimizer, gradients: list[Tensor], max_norm: float | None) -> None:
    """Take one step. `gradients` follow the optimiser's parameters, and each group's are clipped on their own."""
    remaining = iter(gradients)
    direct = type(optimizer) is torch.optim.Adam and optimizer.defaults["fused"] and max_norm is None
    direct = direct and len(optimizer.state) == len(gradients) and not optimizer.defaults["amsgrad"]
    for group in optimizer.param_groups:
        parameters = group["params"]
        own = list(map(_in_order_of, parameters, islice(remaining, len(parameters))))
        if direct:
            _adam_step(group, [optimizer.state[parameter] for parameter in parameters], own)
            continue
        for parameter, gradient in zip(parameters, own, strict=True):
            parameter.grad = gradient.clone() if gradient.is_inference() else gradient
        if max_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_norm)
    if not direct:
        optimizer.step()


def _in_order_of(parameter: Tensor, gradient: Tensor) -> Tensor:
    """A fused optimiser reads a gradient in its parameter's memory order."""
    return gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)


def _adam_step(group: dict, states: list[dict], gradients: list[Tensor]) -> None:
    """The kernel that `Adam.step` calls. On a small network, the Python around it costs four times the kernel."""
    steps = [state["step"] for state in states]
    torch._foreach_add_(steps, _ONE, alpha=1)
    (torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_)(
        [parameter.data for parameter in group["params"]],
        gradients,
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        steps,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        **{name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
    )
