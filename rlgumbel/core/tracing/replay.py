"""Running a tape again, in memory that it was recorded in.

On a small network, torch spends more time making tensors than filling them. Here each kernel writes over its earlier
result, so no tensor is made, and a view of that result is still right.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlgumbel.core.tracing.numpy_kernels import Call, numpy_calls
from rlgumbel.core.tracing.placement import Placement, memory_of
from rlgumbel.core.tracing.tape import Entry, Tape, graph_of, tensors_in

Run = Callable[[list[Tensor]], list[Tensor]]

_MOST_BYTES = 2**25
"""Past this, the kernels outweigh the making of tensors, and keeping every result would only cost memory."""
_ATEN = torch.ops.aten
_WITH_OUT: dict[Any, Callable[..., Any]] = {
    **{getattr(_ATEN, name).Tensor: getattr(torch, name) for name in ("add", "sub", "mul", "div")},
    **{getattr(_ATEN, name).default: getattr(torch, name) for name in ("addmm", "mm", "cat", "exp", "log", "gather")},
    _ATEN._softmax.default: torch._softmax,
    _ATEN._log_softmax.default: torch._log_softmax,
    _ATEN.sum.dim_IntList: torch.sum,
    _ATEN.max.dim: torch.max,
    _ATEN.relu.default: lambda values, out: torch.clamp_min(values, 0, out=out),
    _ATEN.tanh_backward.default: lambda *args, out: _ATEN.tanh_backward.grad_input(*args, grad_input=out),
    _ATEN.threshold_backward.default: lambda *args, out: _ATEN.threshold_backward.grad_input(*args, grad_input=out),
}
"""Kernels that can write into a given tensor. The result of any other is copied there."""


def replayed(tape: Tape) -> Run:
    """The recorded function, with no gradient. A call may write over what the last one returned."""
    sizes = {memory_of(tensor): tensor.untyped_storage().nbytes() for tensor in tape.made}
    reshapes_in_place = any(torch.Tag.inplace_view in entry.kernel.tags for entry in tape.entries)
    if sum(sizes.values()) > _MOST_BYTES or reshapes_in_place or not tape.inputs[0].is_cpu:
        return _as_a_graph(tape)

    state = tape.state
    place = Placement(tape, state)
    calls = [call for entry in tape.entries for call in _calls_for(entry, place)]
    inputs, outputs = place(tape.inputs), place(tape.outputs)
    addresses, graph = list(map(Tensor.data_ptr, state)), cache(partial(_as_a_graph, tape))

    @np.errstate(all="ignore")
    def run(given: list[Tensor]) -> list[Tensor]:
        if list(map(Tensor.data_ptr, state)) != addresses:  # As after `parameter.data = ...`.
            return graph()(given)
        torch._foreach_copy_(inputs, given)
        for call in calls:
            call()
        return outputs

    return run


def on_any_layout(graph: Callable[..., list[Tensor]]) -> Run:
    """A graph takes the strides that it was recorded with for granted."""

    def run(given: list[Tensor]) -> list[Tensor]:
        with torch.inference_mode():
            return graph(*map(Tensor.contiguous, given))

    return run


def _as_a_graph(tape: Tape) -> Run:
    return on_any_layout(graph_of(tape, {}).forward)


def _calls_for(entry: Entry, place: Placement) -> list[Call]:
    """Calls that bring the entry's result up to date with its arguments."""
    kernel, overwrites = entry.kernel, entry.kernel._schema.is_mutable
    if not overwrites and memory_of(next(tensors_in(entry.result))) in map(memory_of, tensors_in(entry.args[:1])):
        return []  # A view.
    args, kwargs, result = place(entry[1:])
    parts = [result] if isinstance(result, Tensor) else result
    if calls := numpy_calls(kernel._opname.removesuffix("_"), args, kwargs, parts):
        return calls
    if kernel in _WITH_OUT:
        return [partial(_WITH_OUT[kernel], *args, **kwargs, out=result)]
    compute = partial(kernel, *args, **kwargs)
    if overwrites:
        return [compute]
    if isinstance(result, Tensor):
        return [lambda: result.copy_(compute())]
    return [lambda: [old.copy_(new) for old, new in zip(parts, compute(), strict=True) if old is not None]]
