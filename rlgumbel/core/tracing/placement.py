"""Where a tape's tensors lie when it is replayed."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, UntypedStorage, fx

from rlgumbel.core.tracing.tape import Tape, tensors_in


class Placement:
    """A result takes over the memory of one that has been read for the last time, so that a step stays in the cache."""

    def __init__(self, tape: Tape, state: list[Tensor]) -> None:
        touched = [{memory_of(tensor): tensor for tensor in tensors_in(entry[1:])} for entry in tape.entries]
        last_use = {memory: index for index, tensors in enumerate(touched) for memory in tensors}
        kept = set(map(memory_of, [*tape.inputs, *state, *tape.outputs]))
        free: dict[int, list[UntypedStorage]] = defaultdict(list)
        self._moved: dict[int, UntypedStorage] = {}
        self._placed: dict[int, Tensor] = {}
        for index, tensors in enumerate(touched):
            passing = [memory for memory in tensors if memory not in kept]
            for memory in passing:
                if memory not in self._moved:
                    own = tensors[memory].untyped_storage()
                    self._moved[memory] = (free[own.nbytes()] or [own]).pop()
            for memory in passing:
                if last_use[memory] == index:
                    free[self._moved[memory].nbytes()].append(self._moved[memory])

    def __call__(self, tree: Any) -> Any:
        """`tree` with each tensor in its place, where autograd knows nothing of it."""
        return fx.node.map_aggregate(tree, lambda value: self._place(value) if isinstance(value, Tensor) else value)

    def _place(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._placed:
            storage = self._moved.get(memory_of(tensor), tensor.untyped_storage())
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            self._placed[id(tensor)] = torch.empty(0, dtype=tensor.dtype).set_(storage, *layout)
        return self._placed[id(tensor)]


def memory_of(tensor: Tensor) -> int:
    """The same for a tensor and its views."""
    return tensor.untyped_storage().data_ptr()
