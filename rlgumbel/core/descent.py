"""Handing gradients to an optimiser."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_ONE = torch.ones(())


class Descent:
    """Takes a run of steps, during which nothing else may change the optimiser or its parameters.

    Gradients follow the optimiser's parameters, and each group's are clipped on their own.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, max_norm: float | None) -> None:
        self.optimizer, self.max_norm = optimizer, max_norm
        self.grads = [_grad_of(parameter) for group in optimizer.param_groups for parameter in group["params"]]
        self._kernels: list[Callable[[], Any]] = []

    def step(self, gradients: list[Tensor]) -> None:
        # A fused optimiser reads a gradient in its parameter's memory order, so each is copied into that order.
        torch._foreach_copy_(self.grads, gradients)
        if self.max_norm is not None:
            for group in self.optimizer.param_groups:
                nn.utils.clip_grad_norm_(group["params"], self.max_norm)
        self._kernels = self._kernels or self._adam_kernels()
        for kernel in self._kernels or [self.optimizer.step]:
            kernel()

    def _adam_kernels(self) -> list[Callable[[], Any]]:
        """What a fused Adam with a state would call. On a small network, its Python costs four times as much."""
        optimizer = self.optimizer
        fused_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW) and optimizer.defaults["fused"]
        if not fused_adam or optimizer.defaults["amsgrad"] or len(optimizer.state) != len(self.grads):
            return []
        count = partial(torch._foreach_add_, [state["step"] for state in optimizer.state.values()], _ONE, alpha=1)
        return [count, *[_adam_kernel(group, optimizer.state) for group in optimizer.param_groups]]


def _grad_of(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.empty_like(parameter)
    return parameter.grad


def _adam_kernel(group: dict, state: dict) -> Callable[[], Any]:
    states = [state[parameter] for parameter in group["params"]]
    return partial(
        torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_,
        [parameter.data for parameter in group["params"]],
        [parameter.grad for parameter in group["params"]],
        [each["exp_avg"] for each in states],
        [each["exp_avg_sq"] for each in states],
        [],
        [each["step"] for each in states],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        **{name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
    )
