"""Where transitions wait to be learned from."""

from typing import Any

import numpy as np
import psutil
import torch

from rlgumbel.core.actor_critic import map_leaves
from rlgumbel.core.returns import n_step_returns
from rlgumbel.spaces.observations import arrays_in

Columns = dict[str, Any]
"""Arrays by name: observations, masks, actions, rewards, next_observations, next_masks, terminated, ended, real.

Observations may be dictionaries of arrays, and masks may be missing. `ended` is true at any episode end, and
`real` is false for the step that a Gymnasium vector environment spends on a reset.
"""
_RECENCY = 1.5
"""A sample's age is a uniform draw to this power. Newer data is more like the policy that is being judged."""


class TransitionBuffer:
    """A ring of (time, envs) arrays. A column is allocated when its first value arrives."""

    def __init__(self, rows: int, n_envs: int) -> None:
        self.buffer_size, self.n_envs = rows, n_envs
        self.columns: Columns = {}
        self.pos, self.full = 0, False

    def reset(self) -> None:
        self.pos, self.full = 0, False

    def size(self) -> int:
        """The number of rows, each with one transition per environment, as SB3 counts."""
        return self.buffer_size if self.full else self.pos

    def add(self, step: Columns) -> None:
        if len(step) != len(self.columns):
            self._allocate(step)
        for name, values in step.items():
            if isinstance(values, dict):
                for key, array in values.items():
                    self.columns[name][key][self.pos] = array
            else:
                self.columns[name][self.pos] = values
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def _allocate(self, step: Columns) -> None:
        needed = self.buffer_size * sum(array.nbytes for values in step.values() for array in arrays_in(values))
        memory = psutil.virtual_memory().total
        if needed > memory:
            raise ValueError(
                f"A buffer of {self.buffer_size * self.n_envs} transitions needs {needed / 1e9:.1f} GB, and this "
                f"machine has {memory / 1e9:.1f} GB. Lower buffer_size (or n_steps, on-policy)."
            )
        for name in step.keys() - self.columns.keys():
            self.columns[name] = map_leaves(lambda row: np.zeros((self.buffer_size, *row.shape), row.dtype), step[name])
            if name.endswith("masks"):  # Until the first mask came, everything was legal.
                self.columns[name][: self.size()] = True
        for name in self.columns.keys() - step.keys():
            raise ValueError(f"The buffer holds {name}, but this environment gives none. Use the one that filled it.")

    def end_episodes(self) -> None:
        """Say that the environments were reset, so that no return runs on from the newest row."""
        if self.size():
            self.columns["ended"][self.pos - 1] = True

    def latest(self, rows: int, *names: str) -> Columns:
        """The newest `rows` rows of the named columns, or of all, oldest first."""
        index = np.arange(self.pos - rows, self.pos)
        return {name: map_leaves(lambda array: array[index], self.columns[name]) for name in names or self.columns}

    def sample(self, count: int, n_steps: int, gamma: float, rng: np.random.Generator, reward: Any) -> Columns:
        """`count` random n-step transitions, with the `discounts` of what follows. `reward` rescales rewards.

        `next_actions` are those taken at `next_observations`, in the rows where the episode `went_on`.
        """
        columns = self.columns
        ages = (rng.random(count) ** _RECENCY * self.size()).astype(int)
        envs = rng.integers(self.n_envs, size=count)
        rows = self.pos - 1 - ages
        # A reset step is replaced by the step before it, or, where that is gone, by the one after.
        rows += np.where(columns["real"][rows, envs], 0, np.where(ages + 1 < self.size(), -1, 1))
        onward = np.arange(n_steps)[:, None]
        cells = rows * self.n_envs + envs + onward * self.n_envs

        def take(name: str, index: np.ndarray) -> Any:
            return map_leaves(lambda array: array.take(index, 0, mode="wrap"), flat_rows(columns[name]))

        goes_on = ~take("ended", cells) & (onward < self.pos - 1 - rows)
        each_discount = ~take("terminated", cells) * np.float32(gamma)
        returns, discounts, last = n_step_returns(reward(take("rewards", cells)), each_discount, goes_on)
        ends = last, np.arange(count)
        first, final = cells[0], cells[ends]
        sample: Columns = {name: take(name, first) for name in ("observations", "masks", "actions") if name in columns}
        sample |= {name: take(name, final) for name in ("next_observations", "next_masks") if name in columns}
        sample["next_actions"] = take("actions", final + self.n_envs)
        return sample | {"went_on": goes_on[ends], "rewards": returns, "discounts": discounts}

    def state(self) -> Columns:
        """The filled rows, oldest first, as plain arrays."""
        return self.latest(self.size()) if self.full else map_leaves(lambda array: array[: self.pos], self.columns)

    def restore(self, columns: Columns) -> None:
        """Take over `state()`. With another number of environments, their stretches are laid end to end."""
        self.columns = {}
        self.reset()
        if not columns or not len(columns["ended"]):
            return
        columns["ended"][-1] = True
        rows = columns["ended"].size // self.n_envs

        def regroup(array: np.ndarray) -> np.ndarray:
            if array.shape[1] != self.n_envs:
                in_line = array.swapaxes(0, 1).reshape(-1, *array.shape[2:])[: rows * self.n_envs]
                array = in_line.reshape(self.n_envs, rows, *array.shape[2:]).swapaxes(0, 1)
            return array[-self.buffer_size :]

        columns = map_leaves(regroup, columns)
        for row in range(min(rows, self.buffer_size)):
            self.add(map_leaves(lambda array, row=row: array[row], columns))  # type: ignore[misc]
        self.end_episodes()


def flat_rows(columns: Any) -> Any:
    """(time, envs, ...) to (time × envs, ...)."""
    return map_leaves(lambda array: array.reshape(-1, *array.shape[2:]), columns)


class RecentRollouts:
    """The latest rollouts that follow on from one another, oldest first. Their columns have flat rows."""

    def __init__(self) -> None:
        self.rollouts: list[Columns] = []
        self._last_step = 0

    def add(self, rollout: Columns, last_step: int, *, keep: int) -> None:
        """Older ones are dropped after a gap, and where they lack a column: masks, or their policy's `probs`."""
        follows = last_step - len(rollout["ended"]) == self._last_step
        if not (follows and self.rollouts and self.rollouts[-1].keys() == {*rollout, "probs"}):
            self.rollouts = []
        self.rollouts, self._last_step = [*self.rollouts, rollout][-max(keep, 1) :], last_step

    def joined(self, *names: str) -> Columns:
        """Those of the named columns that there are, each laid end to end."""
        present = (name for name in names if name in self.rollouts[0])
        return {name: _end_to_end([each[name] for each in self.rollouts]) for name in present}


def _end_to_end(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _end_to_end([part[key] for part in parts]) for key in parts[0]}
    return parts[0] if len(parts) == 1 else (np.concatenate if isinstance(parts[0], np.ndarray) else torch.cat)(parts)
