"""Observations in one form: an array, or a flat dictionary of arrays."""

from typing import Any

import numpy as np
from gymnasium import spaces

Arrays = np.ndarray | dict[str, np.ndarray]
MASK_KEY = "action_mask"


def keyed_space(space: spaces.Space) -> spaces.Space:
    """A `Tuple` becomes a `Dict` with the keys "0", "1" and so on."""
    if isinstance(space, spaces.Tuple):
        return spaces.Dict([(str(index), child) for index, child in enumerate(space.spaces)])
    return space


def keyed(observation: Any, space: spaces.Space) -> Arrays:
    """An observation of `space`, or a batch of them, in the form of `keyed_space(space)`."""
    if isinstance(space, spaces.Tuple):
        return {str(index): np.asarray(part) for index, part in enumerate(observation)}
    if isinstance(space, spaces.Dict):
        return {key: np.asarray(observation[key]) for key in space.spaces}
    return np.asarray(observation)


def arrays_in(observations: Arrays) -> list[np.ndarray]:
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def first_non_finite_row(batch: Arrays) -> int | None:
    for array in arrays_in(batch):
        if array.dtype.kind == "f" and np.count_nonzero(np.isfinite(array)) < array.size:
            return int(np.argwhere(~np.isfinite(array))[0, 0])
    return None


def has_mask_key(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
