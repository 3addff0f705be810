"""Compiling an update's forward and backward pass into one graph."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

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
        leaves, structure = pytree.tree_flatten(arguments[:-1])
        shapes = tuple(None if leaf is None else leaf.shape for leaf in leaves)
        if shapes not in self._by_shape:
            self._by_shape[shapes] = self._compile(leaves, structure)
        return self._by_shape[shapes](leaves, arguments[-1])

    def _compile(self, example: list[Tensor | None], structure: pytree.TreeSpec) -> Callable[..., Any]:
        def eager(leaves: list[Tensor | None], noise: Noise) -> Any:
            return self._step(*pytree.tree_unflatten(leaves, structure), noise)

        wanted: list[Tensor] = []

        def note_what_is_wanted(shape: tuple[int, ...], like: Tensor) -> Tensor:
            wanted.append(like.new_full(shape, 0.5))
            return wanted[-1]

        output_structure = pytree.tree_structure(eager(example, note_what_is_wanted))

        def flat(*tensors: Tensor) -> list[Tensor]:
            given = iter(tensors)
            leaves = [None if leaf is None else next(given) for leaf in example]
            return pytree.tree_leaves(eager(leaves, lambda *_: next(given)))

        inputs = [leaf.clone(memory_format=torch.contiguous_format) for leaf in example if leaf is not None] + wanted
        graph = make_fx(flat)(*inputs)
        try:
            with torch.no_grad():
                compiled = torch.compile(graph, dynamic=False, mode="reduce-overhead" if inputs[0].is_cuda else None)
                compiled(*inputs)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            warnings.warn(f"Training goes on uncompiled. {str(error).splitlines()[1:2] or error}", stacklevel=2)
            return eager

        def run(leaves: list[Tensor | None], noise: Noise) -> Any:
            tensors = [leaf.contiguous() for leaf in leaves if leaf is not None]
            with torch.no_grad():
                outputs = compiled(*tensors, *(noise(tuple(like.shape), like) for like in wanted))
            # A CUDA graph writes its next outputs over these.
            return pytree.tree_unflatten(
                [each.clone() for each in outputs] if inputs[0].is_cuda else outputs, output_structure
            )

        return run
