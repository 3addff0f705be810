"""Per-factor operations on flat tensors, at a cost that follows the sum of the factors' sizes."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from rlgumbel.core.gumbel import softmax
from rlgumbel.support.names import check_range


class Factors(nn.Module):
    """The layout of an action: factor i owns `sizes[i]` neighbouring entries of a flat (..., width) tensor.

    Factors of one size are handled together, as a (..., count, size) block. Nothing is padded.
    """

    offsets: Tensor
    owner: Tensor
    uniform: Tensor
    choice_order: Tensor
    choice_restore: Tensor
    factor_restore: Tensor

    def __init__(self, sizes: int | Sequence[int]) -> None:
        super().__init__()
        listed = list(sizes) if hasattr(sizes, "__iter__") else [sizes]
        check_range("The number of factors", len(listed), 1)
        for size in listed:
            check_range("A factor's size", size, 1, whole=True)
        self.sizes = tuple(map(int, listed))
        self.count, self.width = len(self.sizes), sum(self.sizes)
        self.starts = (0, *accumulate(self.sizes[:-1]))
        self._blocks = [(count, size) for size, count in sorted(Counter(self.sizes).items())]
        lengths = torch.tensor(self.sizes)
        owner = torch.repeat_interleave(lengths)
        choice_order = lengths[owner].argsort(stable=True)
        tables = {
            "offsets": torch.tensor(self.starts),
            "owner": owner,
            "uniform": 1 / lengths[owner],
            "choice_order": choice_order,
            "choice_restore": choice_order.argsort(),
            "factor_restore": lengths.argsort(stable=True).argsort(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def _apply_to_blocks(self, operation: Callable[[Tensor], Tensor], flat: Tensor, *, reduces: bool) -> Tensor:
        """`operation` works along the last axis, and keeps it: with length 1 if it `reduces`."""
        if self.count == 1:
            return operation(flat)
        if len(self._blocks) == 1:
            return operation(flat.unflatten(-1, self._blocks[0])).flatten(-2)
        parts = _take(flat, self.choice_order).split([count * size for count, size in self._blocks], -1)
        results = [operation(part.unflatten(-1, block)) for part, block in zip(parts, self._blocks, strict=True)]
        joined = torch.cat([result.flatten(-2) for result in results], -1)
        return _take(joined, self.factor_restore if reduces else self.choice_restore)

    def softmax(self, flat: Tensor, *, log: bool = False) -> Tensor:
        return self._apply_to_blocks(lambda block: softmax(block, log=log), flat, reduces=False)

    def argmax(self, flat: Tensor) -> Tensor:
        """(..., width) to indices (..., count)."""
        return self._apply_to_blocks(_argmax, flat.detach(), reduces=True)

    def max(self, flat: Tensor) -> Tensor:
        """(..., width) to (..., count), with no gradient."""
        return self._apply_to_blocks(lambda block: block.amax(-1, keepdim=True), flat.detach(), reduces=True)

    def sum(self, flat: Tensor) -> Tensor:
        """(..., width) to (..., count)."""
        return self._apply_to_blocks(lambda block: block.sum(-1, keepdim=True), flat, reduces=True)

    def spread(self, per_factor: Tensor) -> Tensor:
        """Repeat each factor's value over its choices: (..., count) to what broadcasts with (..., width)."""
        return per_factor if self.count == 1 else _take(per_factor, self.owner)

    def positions(self, indices: Tensor) -> Tensor:
        """Where each factor's chosen index lies on the flat axis."""
        return indices if self.count == 1 else indices + self.offsets

    def one_hot(self, indices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Indices (..., count) to flat one-hots (..., width)."""
        zeros = indices.new_zeros((*indices.shape[:-1], self.width), dtype=dtype)
        return zeros.scatter_(-1, self.positions(indices), 1.0)


def _argmax(block: Tensor) -> Tensor:
    """torch's `max` is the faster on a large block. On a small one, a trace has NumPy's `argmax`."""
    return block.argmax(-1, True) if block.numel() <= 1024 else block.max(-1, True).indices


def _take(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(-1, index.expand(*values.shape[:-1], -1))
