"""Recording the kernels that a function runs, backward passes included, as a graph that runs them again."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode

from rlgumbel.core.cpu_kernels import CPU_KERNELS

_ATEN = torch.ops.aten
_SAME_IN_PYTHON = {
    *("add", "addmm", "cat", "clamp", "div", "exp", "log", "log_", "max", "mm", "mul", "neg", "neg_", "permute"),
    *("relu", "sigmoid", "squeeze", "sub", "sum", "t", "tanh", "unsqueeze", "native_layer_norm"),
}
"""Operators whose function in `torch` takes the same arguments, and is quicker to call."""


def trace(function: Callable[..., list[Tensor]], inputs: list[Tensor]) -> fx.GraphModule:
    """Any other tensor that `function` reads, such as a weight, is read afresh each time that the graph runs.

    This is `make_fx` with no record of shapes, which makes it fast enough to repay a run of a hundred updates.
    """
    recorder = _Recorder(inputs)
    with recorder:
        outputs = function(*inputs)
    recorder.graph.output([recorder.node_of(output) for output in outputs])
    return fx.GraphModule(recorder.state, recorder.graph)


def replayed(module: fx.GraphModule) -> Callable[..., list[Tensor]]:
    """Runs the graph with none of the cost of modules and autograd, which on a small network is half of the whole."""
    for node in module.graph.nodes:
        name = getattr(node.target, "_opname", None)
        if name in _SAME_IN_PYTHON:
            node.target = getattr(torch, name)
    module.recompile()
    return module.forward


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.graph, self.state = fx.Graph(), nn.Module()
        # Holding each tensor keeps its id from being used again.
        self._nodes = {id(each): (each, self.graph.placeholder(f"input_{i}")) for i, each in enumerate(inputs)}

    def node_of(self, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [self.node_of(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._nodes:
            name = f"state_{len(self._nodes)}"
            if isinstance(value, nn.Parameter):
                self.state.register_parameter(name, value)
            else:
                self.state.register_buffer(name, value)
            self._nodes[id(value)] = value, self.graph.get_attr(name)
        return self._nodes[id(value)][1]

    def __torch_dispatch__(self, kernel: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if kernel in CPU_KERNELS and args[0].is_cpu:
            with self:
                result = CPU_KERNELS[kernel](*args, **kwargs)
            if result is not NotImplemented:
                return result
        result, sources = kernel(*args, **kwargs), self.node_of(args)
        if kernel is _ATEN.detach.default:
            node = sources[0]
        elif kernel is _ATEN.t.default and sources[0].target is kernel:
            node = sources[0].args[0]
        else:
            node = self.graph.call_function(kernel, tuple(sources), {k: self.node_of(v) for k, v in kwargs.items()})
        if isinstance(result, Tensor):
            self._nodes[id(result)] = result, node
        else:
            for index, part in enumerate(result):
                self._nodes[id(part)] = part, self.graph.call_function(operator.getitem, (node, index))
        return result
