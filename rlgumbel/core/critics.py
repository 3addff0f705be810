"""Action values Q(features, action) that are differentiable in a flat one-hot action."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlgumbel.core.distribution import Objective
from rlgumbel.core.factors import Factors
from rlgumbel.core.mlp import hidden_layers, zero_output
from rlgumbel.support.names import choose, import_object, public

_SLOPE_UNIT = 0.4
"""Advantages are smaller than values, so they are learned in smaller units, which the optimiser shakes less."""
_SLOPE_PRIOR = 0.01
"""On-policy, a choice that is no longer tried drifts back to an ordinary value, so that it will be tried again."""
_LOADING_SIZE, _GATE_UNIT, _STATE_SHARE_OF_GATES = 0.3, 2.0, 0.02
"""How an interaction varies with the state is learned far more slowly than its mean, which needs less data."""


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

    def loss_and_frozen(
        self, features: Tensor, actions: Tensor, targets: Tensor, probs: Tensor | None
    ) -> tuple[Tensor, Objective]:
        """Both things that an update needs, for critics that can share work between them.

        `probs` are those that the actions were drawn from, if they are known.
        """
        return _mean_square(self(features, actions) - targets), self.frozen_at(features)


def _mean_square(errors: Tensor) -> Tensor:
    """From kernels that a trace runs in NumPy. `mse_loss` would be a twentieth of an update."""
    return (errors * errors).sum() / errors.numel()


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

    def _terms(self, hidden: Tensor) -> tuple[Tensor, ...]:
        """What the value needs besides the action. The first term is V."""
        value, slopes = self.output(hidden).split_with_sizes([1, self.width], -1)
        return value.squeeze(-1), slopes * (_SLOPE_UNIT * self.action_scale)

    def _value(self, centred: Tensor, *terms: Tensor) -> Tensor:
        return terms[0] + (terms[1] * centred).sum(-1)

    def _frozen(self, terms: tuple[Tensor, ...]) -> Objective:
        constants = [term.detach() for term in terms]
        return lambda actions: self._value(actions - self.uniform, *constants)

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        return self._value(actions - self.uniform, *self._terms(self.body(features)))

    def frozen_at(self, features: Tensor) -> Objective:
        with torch.no_grad():
            return self._frozen(self._terms(self.body(features)))

    def loss_and_frozen(
        self, features: Tensor, actions: Tensor, targets: Tensor, probs: Tensor | None
    ) -> tuple[Tensor, Objective]:
        terms = self._terms(self.body(features))
        values = self._value(actions - self.uniform, *terms)
        if probs is None:
            return _mean_square(values - targets), self._frozen(terms)
        # Fitted around the probabilities, the advantages do not put an error in V down to the usual action.
        usual = self._value(probs - self.uniform, terms[0].detach(), *terms[1:])
        prior = (terms[1].square() * self.uniform).sum() * (_SLOPE_PRIOR / len(targets))
        return _mean_square(values - (usual - usual.detach()) - targets) + prior, self._frozen(terms)


@public
class PairwiseCritic(AdditiveCritic):
    """The additive critic plus Σ g(s)·(u·y)(v·y) over `rank` products, which learn how pairs of factors interact.

    In each product, u reads a random half of the factors and v the other half. No factor meets itself, so the
    value is linear in each factor, and its slopes are right by construction.
    """

    halves: Tensor

    def __init__(
        self,
        in_features: int,
        sizes: int | Sequence[int],
        net_arch: Sequence[int] = (64, 64),
        activation_fn: type[nn.Module] = nn.ReLU,
        rank: int = 64,
    ) -> None:
        super().__init__(in_features, sizes, net_arch, activation_fn)
        factors = Factors(sizes)
        first = (torch.rand(rank, factors.count).argsort() < factors.count // 2)[:, factors.owner]
        self.register_buffer("halves", torch.stack([first, ~first]))
        self.loadings = nn.Parameter(torch.randn(rank, self.width) * _LOADING_SIZE * self.action_scale)
        self.gates = zero_output(self.output.in_features, rank)

    def _terms(self, hidden: Tensor) -> tuple[Tensor, ...]:
        gates = _GATE_UNIT * self.gates(hidden * _STATE_SHARE_OF_GATES)
        return *super()._terms(hidden), gates, (self.loadings * self.halves).flatten(0, 1)

    def _value(self, centred: Tensor, *terms: Tensor) -> Tensor:
        gates, loadings = terms[2:]
        first, second = F.linear(centred, loadings).chunk(2, -1)
        return super()._value(centred, *terms) + (gates * first * second).sum(-1)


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


CRITICS: dict[str, type[Critic]] = {"additive": AdditiveCritic, "pairwise": PairwiseCritic, "joint": JointCritic}


def default_critic(sizes: Sequence[int]) -> str:
    """One factor has no pairs."""
    return "additive" if len(sizes) == 1 else "pairwise"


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
