"""The networks of an agent, and how observations reach them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from rlgumbel.core.attributes import registered
from rlgumbel.core.critics import Critic
from rlgumbel.core.distribution import FactoredCategorical
from rlgumbel.core.head import GumbelHead
from rlgumbel.core.noise import Noise

Observations = Tensor | dict[str, Tensor]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to an array, or to each array in nested dictionaries. `None` stays `None`."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    return None if tree is None else function(tree)


class ActorCritic(nn.Module):
    """An actor and a critic. An actor with no extractor of its own reads the critic's, and never trains it."""

    extractor: nn.Module = registered()
    body: nn.Module = registered()
    head: GumbelHead = registered()

    def __init__(
        self, extractor: nn.Module, critic: Critic, actor_extractor: nn.Module | None, body: nn.Module, head: GumbelHead
    ) -> None:
        super().__init__()
        self.extractor, self.critic = extractor, critic
        self.actor_extractor, self.body, self.head = actor_extractor, body, head

    def critic_parameters(self) -> list[nn.Parameter]:
        return _trained(self.extractor, self.critic)

    def actor_parameters(self) -> list[nn.Parameter]:
        return _trained(self.actor_extractor, self.body, self.head)

    def policy(
        self, observations: Observations, masks: Tensor | None, noise: Noise, features: Tensor | None = None
    ) -> FactoredCategorical:
        """The actor's distribution. Pass the critic's `features` if they are at hand, to save computing them."""
        return self.head.unchecked(self.hidden(observations, features), masks, noise)

    def hidden(self, observations: Observations, features: Tensor | None = None) -> Tensor:
        """What the actor's head reads."""
        if self.actor_extractor is not None:
            return self.body(self.actor_extractor(observations))
        return self.body((self.extractor(observations) if features is None else features).detach())


def _trained(*modules: nn.Module | None) -> list[nn.Parameter]:
    present = (module for module in modules if module is not None)
    return [parameter for module in present for parameter in module.parameters() if parameter.requires_grad]
