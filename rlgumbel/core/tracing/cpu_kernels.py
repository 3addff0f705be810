"""Faster stand-ins for a few of torch's CPU kernels, for traced graphs to use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_LARGE_PRODUCT = 2**22
"""From this many multiplications, oneDNN's matrix product repays its set-up. On AMD it has twice MKL's speed."""

# The compiler takes oneDNN's operator with constant weights only, so it gets the operator under a name of ours.
torch.library.define("rlgumbel::linear", "(Tensor inputs, Tensor weight, Tensor? bias) -> Tensor")


@torch.library.impl("rlgumbel::linear", "cpu")
def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


@torch.library.register_fake("rlgumbel::linear")
def _shape_of_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return inputs.new_empty(len(inputs), len(weight))


def _product(bias: Tensor | None, left: Tensor, right: Tensor, **scales: float) -> Any:
    large = left.numel() * right.shape[1] >= _LARGE_PRODUCT and torch.backends.mkldnn.is_available()
    if not large or scales or left.dtype != torch.float32 or (bias is not None and bias.ndim != 1):
        return NotImplemented
    return torch.ops.rlgumbel.linear(left.contiguous(), right.t().contiguous(), bias)


CPU_KERNELS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.addmm.default: _product,
    torch.ops.aten.mm.default: lambda left, right: _product(None, left, right),
}
