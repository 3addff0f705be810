"""Action values Q(features, action) that are differentiable in a flat one-hot action."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlgumbel.core.distribution import Objective
from rlgumbel.core.factors import Factors
from rlgumbel.core.gumbel import straight_through
from rlgumbel.core.mlp import hidden_layers, zero_output
from rlgumbel.support.names import choose, import_object, public

_SLOPE_UNIT = 0.4
"""Advantages are smaller than values, so they are learned in smaller units, which the optimiser shakes less."""


@public
class Critic(nn.Module):
    """Subclass this with `__init__(in_features, sizes)` and `forward(features, actions)`, which returns (...)."""

    multilinear = False
    """Whether the value at a policy's probabilities is exactly its expected value."""

    def frozen_at(self, features: Tensor) -> Objective:
        """The value as a function of the action alone. No gradient reaches the weights or the features."""
        features = features.detach()
        weights = {name: parameter.detach() for name, parameter in self.named_parameters()}
        return lambda actions: torch.func.functional_call(self, weights, (features, actions))

    def forward_and_freeze(self, features: Tensor, actions: Tensor, probs: Tensor | None) -> tuple[Tensor, Objective]:
        """Both things that an update needs, for critics that can share work between them.

        `probs` are those that the actions were drawn from, if they are known.
        """
        return self(features, actions), self.frozen_at(features)


class _NetworkCritic(Critic):
    uniform: Tensor

    def __init__(self, sizes: int | Sequence[int]) -> None:
        super().__init__()
        factors = Factors(sizes)
        self.width, self.action_scale = factors.width, factors.count**-0.5
        self.register_buffer("uniform", factors.uniform, persistent=False)


@public
class AdditiveCritic(_NetworkCritic):
    """V(s) + Σ A(s)·(y − 1/K) / √D. Its slopes are right by construction, but it has no term between factors."""

    multilinear = True

    def __init__(
        self,
        in_features: int,
        sizes: int | Sequence[int],
        net_arch: Sequence[int] = (64, 64),
        activation_fn: type[nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__(sizes)
        self.body, hidden = hidden_layers(in_features, net_arch, activation_fn, layer_norm=True)
        self.output = zero_output(hidden, 1 + self.width)

    def _table(self, features: Tensor) -> tuple[Tensor, Tensor]:
        value, slopes = self.output(self.body(features)).split([1, self.width], -1)
        return value.squeeze(-1), slopes * (_SLOPE_UNIT * self.action_scale)

    def _line(self, value: Tensor, slopes: Tensor) -> Objective:
        intercept = value - (slopes * self.uniform).sum(-1)
        return lambda actions: intercept + (slopes * actions).sum(-1)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return self._line(*self._table(features))(actions)

    def frozen_at(self, features: Tensor) -> Objective:
        with torch.no_grad():
            return self._line(*self._table(features))

    def forward_and_freeze(self, features: Tensor, actions: Tensor, probs: Tensor | None) -> tuple[Tensor, Objective]:
        value, slopes = self._table(features)
        frozen = self._line(value.detach(), slopes.detach())
        # Fitted around the probabilities, the slopes do not put an error in V down to the usual action.
        centre = self.uniform if probs is None else probs
        fitted = value + (slopes * (actions - centre)).sum(-1)
        return fitted if probs is None else straight_through(frozen(actions), fitted), frozen


@public
class JointCritic(_NetworkCritic):
    """A network on the features and the action together, which can learn how factors interact."""

    def __init__(
        self,
        in_features: int,
        sizes: int | Sequence[int],
        net_arch: Sequence[int] = (64, 64),
        activation_fn: type[nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__(sizes)
        self.body, hidden = hidden_layers(in_features + self.width, net_arch, activation_fn, layer_norm=True)
        self.output = zero_output(hidden, 1)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        centred = (actions - self.uniform) * self.action_scale
        return self.output(self.body(torch.cat([features, centred], -1))).squeeze(-1)


CRITICS: dict[str, type[Critic]] = {"additive": AdditiveCritic, "joint": JointCritic}


def make_critic(
    critic: str | type[Critic],
    in_features: int,
    sizes: Sequence[int],
    net_arch: Sequence[int],
    activation_fn: type[nn.Module],
) -> Critic:
    """Accept a built-in name, a `Critic` subclass, or `my_module:MyCritic`."""
    if isinstance(critic, str) and ":" not in critic:
        critic = CRITICS[choose("critic", critic, CRITICS)]
    cls = import_object(critic) if isinstance(critic, str) else critic
    if not (isinstance(cls, type) and issubclass(cls, Critic)):
        raise ValueError(f"critic must be a name or a subclass of rlgumbel.Critic, got {critic!r}.")
    offered = {"net_arch": net_arch, "activation_fn": activation_fn}
    taken = {name: value for name, value in offered.items() if name in inspect.signature(cls).parameters}
    return cls(in_features, sizes, **taken)
