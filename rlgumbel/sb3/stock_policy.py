"""The Gumbel head inside SB3's own `PPO` and `A2C`.

Their loss is a score function, so the head changes how actions are drawn and not what is learned. What it
adds is a differentiable action, `policy.get_distribution(observations).rsample()`, for a loss of your own.
"""

import copy
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticCnnPolicy, ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from rlgumbel.core.distribution import FactoredCategorical, Objective
from rlgumbel.core.estimators import Estimator
from rlgumbel.core.head import GumbelHead
from rlgumbel.core.temperature import Temperature
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.support.names import public


class GumbelDistribution(CategoricalDistribution):
    """SB3's view of a `FactoredCategorical`, which is its `.distribution`."""

    distribution: FactoredCategorical  # type: ignore[assignment]

    def __init__(self, space: spaces.Space, head_settings: dict[str, Any]) -> None:
        self._codec, self._head_settings = ActionCodec(space), head_settings
        super().__init__(self._codec.width)
        start = self._codec.parts[0].start
        self._start = torch.tensor(start) if start.any() else None
        self._shape = (-1,) if isinstance(space, spaces.Discrete) else (-1, len(start))

    def proba_distribution_net(self, latent_dim: int) -> GumbelHead:
        return GumbelHead(latent_dim, self._codec.sizes, **self._head_settings)

    def proba_distribution(self, action_logits: Any) -> "GumbelDistribution":
        """SB3 passes on whatever the action net returned, which here is the whole distribution."""
        bound = copy.copy(self)
        bound.distribution = action_logits
        return bound

    def _actions(self, indices: Tensor) -> Tensor:
        return (indices if self._start is None else indices + self._start.to(indices.device)).reshape(self._shape)

    def sample(self) -> Tensor:
        return self._actions(self.distribution.sample())

    def mode(self) -> Tensor:
        return self._actions(self.distribution.mode)

    def log_prob(self, actions: Tensor) -> Tensor:
        actions = actions.reshape(-1, len(self._codec.sizes))
        return self.distribution.log_prob(actions if self._start is None else actions - self._start.to(actions.device))

    def rsample(self) -> Tensor:
        """Flat one-hots that carry the gradient."""
        return self.distribution.rsample()

    def expectation(self, f: Objective) -> Tensor:
        return self.distribution.expectation(f)


@public
class GumbelPolicy(ActorCriticPolicy):
    """Use it in place of `"MlpPolicy"`. Its `policy_kwargs` are SB3's, plus `estimator` and `temperature`."""

    def __init__(
        self,
        *args: Any,
        estimator: str | Estimator = "gumbel_st",
        temperature: float | str | Temperature = 1.0,
        **kwargs: Any,
    ) -> None:
        self._head_settings = {"estimator": estimator, "temperature": temperature}
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self.action_dist = GumbelDistribution(self.action_space, self._head_settings)
        super()._build(lr_schedule)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        shared = {"share_features_extractor": self.share_features_extractor}
        return super()._get_constructor_parameters() | shared | self._head_settings


@public
class GumbelCnnPolicy(GumbelPolicy, ActorCriticCnnPolicy):
    """Use it in place of `"CnnPolicy"`."""


@public
class GumbelMultiInputPolicy(GumbelPolicy, MultiInputActorCriticPolicy):
    """Use it in place of `"MultiInputPolicy"`."""
