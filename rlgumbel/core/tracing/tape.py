"""Recording the kernels that a function runs, backward passes included."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode

from rlgumbel.core.tracing.cpu_kernels import CPU_KERNELS


class Entry(NamedTuple):
    kernel: Any
    args: tuple
    kwargs: dict[str, Any]
    result: Any


class Tape(NamedTuple):
    """One call of a function. It holds every tensor that the call made, so a tensor's `id` is its name."""

    inputs: list[Tensor]
    entries: list[Entry]
    outputs: list[Tensor]

    @property
    def made(self) -> list[Tensor]:
        return [tensor for entry in self.entries for tensor in tensors_in(entry.result)]

    @property
    def state(self) -> list[Tensor]:
        """The tensors, such as weights, that the function read without being given them."""
        known, found = set(map(id, self.inputs)), []
        for _, args, kwargs, result in self.entries:
            for tensor in tensors_in((args, kwargs)):
                if id(tensor) not in known:
                    found.append(tensor)
                    known.add(id(tensor))
            known.update(map(id, tensors_in(result)))
        return found


def tensors_in(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif isinstance(tree, (tuple, list, dict)):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(branch)


def record(function: Callable[..., list[Tensor]], inputs: list[Tensor]) -> Tape:
    """This is `make_fx` with no record of shapes, which makes it fast enough to repay a run of a hundred updates."""
    with _Recorder() as recorder:
        outputs = function(*inputs)
    return Tape(inputs, recorder.entries, outputs)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []

    def __torch_dispatch__(self, kernel: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if kernel in CPU_KERNELS and args[0].is_cpu:
            with self:
                result = CPU_KERNELS[kernel](*args, **kwargs)
            if result is not NotImplemented:
                return result
        self.entries.append(Entry(kernel, args, kwargs, kernel(*args, **kwargs)))
        return self.entries[-1].result


def graph_of(tape: Tape, instead: dict[Any, Callable[..., Any]]) -> fx.GraphModule:
    """A graph that reads the state afresh each time that it runs. `instead` replaces kernels."""
    graph, state = fx.Graph(), nn.Module()
    nodes = {id(tensor): graph.placeholder(f"input_{index}") for index, tensor in enumerate(tape.inputs)}
    for index, tensor in enumerate(tape.state):
        register: Any = state.register_parameter if isinstance(tensor, nn.Parameter) else state.register_buffer
        register(f"state_{index}", tensor)
        nodes[id(tensor)] = graph.get_attr(f"state_{index}")

    def as_nodes(tree: Any) -> Any:
        return fx.node.map_aggregate(tree, lambda value: nodes[id(value)] if isinstance(value, Tensor) else value)

    for kernel, args, kwargs, result in tape.entries:
        if kernel is torch.ops.aten.detach.default:
            nodes[id(result)] = as_nodes(args[0])
            continue
        node = graph.call_function(instead.get(kernel, kernel), as_nodes(args), as_nodes(kwargs))
        if isinstance(result, Tensor):
            nodes[id(result)] = node
        else:
            nodes |= {id(part): graph.call_function(operator.getitem, (node, i)) for i, part in enumerate(result)}
    graph.output(as_nodes(tape.outputs))
    return fx.GraphModule(state, graph)
