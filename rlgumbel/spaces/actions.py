"""The one codec between a discrete action space and its factors."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces


class Part(NamedTuple):
    """One array-valued space inside an action space, and the factors that it owns."""

    path: tuple[str | int, ...]
    space: spaces.Space
    columns: slice
    start: np.ndarray


class ActionCodec:
    """Reads `Discrete`, `MultiDiscrete`, `MultiBinary`, and any `Dict` or `Tuple` of them, as a list of factors.

    Factors are in the space's own order, and arrays are read row by row. A bit is a factor with two choices.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.sizes: list[int] = []
        self.parts: list[Part] = []
        for path, leaf in _leaves(space, ()):
            sizes, start = _sizes_and_start(leaf)
            self.parts.append(Part(path, leaf, slice(len(self.sizes), len(self.sizes) + len(sizes)), start))
            self.sizes += sizes.tolist()
        self.width = sum(self.sizes)
        self._offsets = np.cumsum([0, *self.sizes[:-1]])

    def decode(self, indices: np.ndarray) -> np.ndarray:
        """Indices (n, factors) to n actions. Those of a `Dict` or `Tuple` space come in an array of objects."""
        arrays = [
            (indices[:, columns] + start).astype(space.dtype, copy=False).reshape(len(indices), *space.shape or ())
            for _, space, columns, start in self.parts
        ]
        if not self.parts[0].path:
            return arrays[0]
        actions = (_assemble(self.space, iter(row)) for row in zip(*arrays, strict=True))
        return np.fromiter(actions, dtype=object, count=len(indices))

    def masks(self, masks: Any) -> np.ndarray:
        """One mask per environment, each flat or given per factor, to booleans (n, width).

        A factor with no legal choice is inactive: it gets its first choice alone.
        """
        if not (isinstance(masks, np.ndarray) and masks.dtype != object):
            masks = np.stack([self._flatten(mask, self.space) for mask in masks])
        flat = masks.astype(bool).reshape(len(masks), -1)
        if flat.shape[1] != self.width:
            raise ValueError(
                f"An action mask has {flat.shape[1]} entries, but {self.space} has {self.width} choices. "
                "Give one entry for each choice of each factor (two for a bit), true where it is legal."
            )
        flat[:, self._offsets] |= ~np.logical_or.reduceat(flat, self._offsets, axis=1)
        return flat

    def are_legal(self, actions: np.ndarray, masks: np.ndarray) -> bool:
        """Whether the flat `masks` allow all of these actions."""
        parts = [[reduce(getitem, part.path, action) for action in actions] for part in self.parts]
        values = [
            np.reshape(rows, (len(actions), -1)) - part.start for rows, part in zip(parts, self.parts, strict=True)
        ]
        return bool(np.take_along_axis(masks, np.hstack(values).astype(int) + self._offsets, 1).all())

    def _flatten(self, mask: Any, space: spaces.Space | None) -> np.ndarray:
        children: Any = getattr(space, "spaces", None)
        if isinstance(mask, Mapping) and isinstance(children, Mapping):
            return np.concatenate([self._flatten(mask[key], child) for key, child in children.items()])
        if isinstance(mask, (list, tuple)) or getattr(mask, "dtype", None) == np.dtype(object):
            if np.isscalar(mask[0]):
                return np.array(mask)
            inner = children if isinstance(children, tuple) and len(children) == len(mask) else [None] * len(mask)
            return np.concatenate([self._flatten(part, child) for part, child in zip(mask, inner, strict=True)])
        return np.asarray(mask).ravel()


def _leaves(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], spaces.Space]]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _sizes_and_start(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Discrete):
        return np.array([space.n]), np.array([space.start], dtype=np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel(), space.start.ravel().astype(np.int64)
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2).ravel(), np.zeros(space.shape, dtype=np.int64).ravel()
    if isinstance(space, spaces.Box):
        raise ValueError(
            "The environment has continuous actions (Box). "
            "Bin them with --bins 5, or wrap it in rlgumbel.envs.BinActions."
        )
    raise ValueError(
        f"{type(space).__name__} actions are not supported. "
        "Use Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them."
    )


def _assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(child, values) for child in space.spaces)
    return next(values)
