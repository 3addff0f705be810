"""Running a function of tensors, such as an update's forward and backward pass, as one graph."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from rlgumbel.core.noise import Noise
from rlgumbel.core.tracing.replay import Run, on_any_layout, replayed
from rlgumbel.core.tracing.tape import Tape, graph_of, record

_MOST_SHAPES = 4
"""Each keeps memory of its own, so the oldest gives way to a new one."""


class TracedStep:
    """Stands in for `step(*inputs, noise)`, and gives the same results from the same noise.

    The step is traced once for each shape of its inputs, so it must not branch on values or keep Python state. Its
    noise is drawn beforehand, since compiled code takes no generator. Its kernels are replayed one by one, unless it
    is `compiled` and a C++ compiler is at hand. A call may write over what the last one returned.
    """

    def __init__(self, step: Callable[..., Any], *, compiled: bool) -> None:
        self.step, self.compiled = step, compiled
        self._by_shape: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        inputs = _leaves(arguments[:-1])
        kinds = tuple([(each.shape, each.dtype) for each in inputs])
        run = self._by_shape.get(kinds)
        if run is None:
            if len(self._by_shape) == _MOST_SHAPES:
                del self._by_shape[next(iter(self._by_shape))]
            run = self._by_shape[kinds] = self._prepare(arguments[:-1], inputs)
        return run(inputs, arguments[-1])

    def _prepare(self, arguments: tuple, examples: list[Tensor]) -> Callable[..., Any]:
        wanted: list[Tensor] = []

        def note_what_is_wanted(shape: tuple[int, ...], like: Tensor) -> Tensor:
            wanted.append(like.new_full(shape, 0.5))
            return wanted[-1]

        def flat(*tensors: Tensor) -> list[Tensor]:
            given = iter(tensors)
            return _leaves(self.step(*_shaped_like(arguments, given), lambda *_: next(given)))

        # This first call also keeps off the tape whatever a module does only once, such as filling a cache.
        output = self.step(*arguments, note_what_is_wanted)
        tape = record(flat, [each.clone(memory_format=torch.contiguous_format) for each in examples] + wanted)
        runs = (self.compiled and _compile(tape)) or replayed(tape)
        last = None

        def run(inputs: list[Tensor], noise: Noise) -> Any:
            nonlocal output, last
            outputs = runs(inputs + [noise(like.shape, like) for like in wanted])
            if outputs is not last:  # A replay returns the same tensors each time.
                output, last = _shaped_like(output, iter(outputs)), outputs
            return output

        return run


def _compile(tape: Tape) -> Run | None:
    graph, on_gpu = graph_of(tape, {torch.ops.aten.tanh.default: _tanh}), tape.inputs[0].is_cuda
    try:
        with torch.no_grad():
            options = {"triton.cudagraphs": on_gpu, "size_asserts": False}
            compiled = torch._inductor.compile(graph, list(tape.inputs), options)
    except torch._dynamo.exc.BackendCompilerFailed as error:
        warnings.warn(f"Training goes on uncompiled. {str(error).splitlines()[0]}", stacklevel=2)
        return None
    run = on_any_layout(compiled)
    # A CUDA graph writes its next outputs over these.
    return (lambda inputs: [each.clone() for each in run(inputs)]) if on_gpu else run


def _tanh(values: Tensor) -> Tensor:
    """The compiler's tanh takes six times as long as its sigmoid."""
    return 2 * (2 * values).sigmoid() - 1


def _leaves(tree: Any) -> list[Tensor]:
    """The tensors in nested tuples, lists and dictionaries. torch's pytree is too slow for a small update."""
    if isinstance(tree, Tensor):
        return [tree]
    leaves = []
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, Tensor):
            leaves.append(branch)
        elif branch is not None:
            leaves += _leaves(branch)
    return leaves


def _shaped_like(tree: Any, leaves: Iterator[Tensor]) -> Any:
    if isinstance(tree, Tensor):
        return next(leaves)
    if isinstance(tree, dict):
        return {key: _shaped_like(branch, leaves) for key, branch in tree.items()}
    branches = [next(leaves) if isinstance(branch, Tensor) else _shaped_like(branch, leaves) for branch in tree or ()]
    return tree and getattr(tree, "_make", type(tree))(branches)
