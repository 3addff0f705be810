"""A contextual team task: many members choose at once and share one reward, whose optimum is computable."""

import numpy as np
from gymnasium import spaces

from rlgumbel.envs.batched import BatchedTask, Info, SingleTask, VectorTask
from rlgumbel.support.names import check_range


class Team(BatchedTask):
    """One step an episode. The team sees a context, and each of `factors` members in a line picks one of `choices`.

    A member earns a score that is linear in the context, and each pair of neighbours a score for the pair
    of their choices. No pair score can be explained by either member alone. Under random play the reward
    has mean 0 and variance 1, of which the pairs carry the share `coupling`. `task_seed` fixes the scores.
    """

    def __init__(
        self, factors: int = 8, choices: int = 5, context: int = 4, coupling: float = 0.35, task_seed: int = 0
    ) -> None:
        check_range("factors", factors, 2, 100_000, whole=True)
        check_range("choices", choices, 2, 100, whole=True)
        check_range("context", context, 1, 1000, whole=True)
        check_range("coupling", coupling, 0, 1)
        self.observation_space = spaces.Box(-1, 1, (context,), np.float32)
        self.action_space = spaces.MultiDiscrete([choices] * factors)
        rng = np.random.default_rng(task_seed)
        own = rng.normal(size=(context + 1, factors, choices))
        own -= own.mean(-1, keepdims=True)
        pairs = rng.normal(size=(factors - 1, choices, choices))
        pairs -= pairs.mean(1, keepdims=True)
        pairs -= pairs.mean(2, keepdims=True)
        own_variance = (np.square(own[0]).sum() + np.square(own[1:]).sum() / 3) / choices  # a context entry's is 1/3
        self._own = own * np.sqrt((1 - coupling) / own_variance)
        self.pair_scores = pairs * np.sqrt(coupling / np.square(pairs).mean((1, 2)).sum())

    def own_scores(self, contexts: np.ndarray) -> np.ndarray:
        """(batch, context) to (batch, factors, choices)."""
        return self._own[0] + np.tensordot(contexts, self._own[1:], 1)

    def reward(self, contexts: np.ndarray, actions: np.ndarray) -> np.ndarray:
        own = np.take_along_axis(self.own_scores(contexts), actions[..., None], -1).sum((1, 2))
        return own + self.pair_scores[np.arange(len(self.pair_scores)), actions[:, :-1], actions[:, 1:]].sum(1)

    def optimum(self, contexts: np.ndarray) -> np.ndarray:
        """The best reward in each context, by dynamic programming along the line. Regret is this minus the reward."""
        own = self.own_scores(contexts)
        best = own[:, 0]
        for member, pair in enumerate(self.pair_scores, 1):
            best = (best[:, :, None] + pair).max(1) + own[:, member]
        return best.max(1)

    def reset(self, copies: int, rng: np.random.Generator) -> tuple[np.ndarray, Info]:
        self._contexts = rng.uniform(-1, 1, (copies, len(self._own) - 1)).astype(np.float32)
        return self._contexts.copy(), {}

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, bool, bool, Info]:
        return self._contexts.copy(), self.reward(self._contexts, actions), True, False, {}


class TeamEnv(SingleTask):
    """`rlgumbel/Team-v0`; see `Team` for the rules and settings."""

    task_class = Team


class TeamVectorEnv(VectorTask):
    task_class = Team
