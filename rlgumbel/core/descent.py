"""Handing gradients to an optimiser."""

import torch
from torch import Tensor, nn

_ONE = torch.ones(())


def descend(optimizer: torch.optim.Optimizer, gradients: list[Tensor], max_norm: float | None) -> None:
    """Take one step. `gradients` follow the optimiser's parameters, and each group's are clipped on their own."""
    groups = optimizer.param_groups
    # A fused optimiser reads a gradient in its parameter's memory order, so each is copied into that order.
    torch._foreach_copy_([_grad_of(parameter) for group in groups for parameter in group["params"]], gradients)
    if max_norm is not None:
        for group in groups:
            nn.utils.clip_grad_norm_(group["params"], max_norm)
    fused_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW) and optimizer.defaults["fused"]
    if fused_adam and len(optimizer.state) == len(gradients) and not optimizer.defaults["amsgrad"]:
        for group in groups:
            _adam_step(group, [optimizer.state[parameter] for parameter in group["params"]])
    else:
        optimizer.step()


def _grad_of(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.empty_like(parameter)
    return parameter.grad


def _adam_step(group: dict, states: list[dict]) -> None:
    """The kernel that `Adam.step` calls. On a small network, the Python around it costs four times the kernel."""
    steps = [state["step"] for state in states]
    torch._foreach_add_(steps, _ONE, alpha=1)
    (torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_)(
        [parameter.data for parameter in group["params"]],
        [parameter.grad for parameter in group["params"]],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        steps,
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        **{name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
    )
