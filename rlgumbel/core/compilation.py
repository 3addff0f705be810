"""Compiling a function of tensors, such as an update's forward and backward pass, into one graph."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from rlgumbel.core.cpu_kernels import CPU_KERNELS
from rlgumbel.core.noise import Noise


class CompiledStep:
    """Stands in for `step(*inputs, noise)`, and gives the same results from the same noise.

    The step is traced once for each shape of its inputs, so it must not branch on values or keep Python
    state. Its noise is drawn beforehand, since compiled code takes no generator. Where no C++ compiler
    is at hand, the step runs as it is.
    """

    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self._by_shape: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = _leaves(arguments[:-1])
        kinds = tuple([None if leaf is None else (leaf.shape, leaf.dtype) for leaf in leaves])
        if kinds not in self._by_shape:
            self._by_shape[kinds] = self._compile(*pytree.tree_flatten(arguments[:-1]))
        return self._by_shape[kinds](leaves, arguments[-1])

    def _compile(self, example: list[Tensor | None], structure: pytree.TreeSpec) -> Callable[..., Any]:
        from torch._dynamo.exc import BackendCompilerFailed

        def eager(leaves: list[Tensor | None], noise: Noise) -> Any:
            return self._step(*pytree.tree_unflatten(leaves, structure), noise)

        wanted: list[Tensor] = []

        def note_what_is_wanted(shape: tuple[int, ...], like: Tensor) -> Tensor:
            wanted.append(like.new_full(shape, 0.5))
            return wanted[-1]

        output = eager(example, note_what_is_wanted)

        def flat(*tensors: Tensor) -> list[Tensor]:
            given = iter(tensors)
            leaves = [None if leaf is None else next(given) for leaf in example]
            return [each.contiguous() for each in _leaves(eager(leaves, lambda *_: next(given)))]

        inputs = [leaf.clone(memory_format=torch.contiguous_format) for leaf in example if leaf is not None] + wanted
        on_gpu = inputs[0].is_cuda
        graph = make_fx(flat, None if on_gpu else CPU_KERNELS)(*inputs)
        try:
            with torch.no_grad():
                compiled = torch._inductor.compile(graph, inputs, {"triton.cudagraphs": on_gpu, "size_asserts": False})
        except BackendCompilerFailed as error:
            warnings.warn(f"Training goes on uncompiled. {str(error).splitlines()[0]}", stacklevel=2)
            return eager

        def run(leaves: list[Tensor | None], noise: Noise) -> Any:
            tensors = [leaf.contiguous() for leaf in leaves if leaf is not None]
            outputs = compiled(*tensors, *[noise(like.shape, like) for like in wanted])
            # A CUDA graph writes its next outputs over these.
            return _shaped_like(output, iter([each.clone() for each in outputs] if on_gpu else outputs))

        return run


def _leaves(tree: Any) -> list[Tensor | None]:
    """In pytree's order, at a fraction of its cost."""
    if not isinstance(tree, (tuple, list, dict)):
        return [tree]
    return [leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in _leaves(branch)]


def _shaped_like(example: Any, leaves: Iterator[Tensor]) -> Any:
    """A step returns a tensor, or a named tuple of tensors and lists of them."""
    if isinstance(example, Tensor):
        return next(leaves)
    parts = [_shaped_like(part, leaves) for part in example]
    return parts if isinstance(example, list) else type(example)(*parts)
