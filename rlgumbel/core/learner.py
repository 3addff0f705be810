"""The update that both algorithms share."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlgumbel.core.actor_critic import ActorCritic, Observations, map_leaves
from rlgumbel.core.descent import Descent
from rlgumbel.core.noise import Noise, noise_from
from rlgumbel.core.normalization import ReturnScale

_UNIFORM_SHARE = 2.0
"""It tries each choice in inverse proportion to its disadvantage, so that a wrong value is found out. The factors
share it, since one bad choice spoils a whole action."""
_SMALLEST_ADVANTAGE = 1e-2
"""In units of the return's size. Differences below it are the critic's own noise."""


class Batch(NamedTuple):
    observations: Observations
    masks: Tensor | None
    actions: Tensor
    """Flat one-hots."""
    targets: Tensor
    old_probs: Tensor | None = None
    """The policy to stay close to, if any."""

    def rows(self, index: slice) -> "Batch":
        return Batch(*[map_leaves(itemgetter(index), field) for field in self])

    def split(self, count: int) -> list["Batch"]:
        """`count` batches of one size."""
        return list(map(Batch, *[_chunks(field, count) for field in self]))


def _chunks(field: Any, count: int) -> Any:
    if isinstance(field, dict):
        cut = {key: each.chunk(count) for key, each in field.items()}
        return [map_leaves(itemgetter(index), cut) for index in range(count)]
    return [None] * count if field is None else field.chunk(count)


class Taken(NamedTuple):
    """The actions that were really taken, as flat one-hots, and the share of each row's value that is theirs."""

    actions: Tensor
    shares: Tensor


class Weights(NamedTuple):
    """The weights of the three terms of the actor's objective."""

    value: Tensor
    entropy: Tensor
    kl: Tensor


class Outcome(NamedTuple):
    """What an update saw, before it changed the weights."""

    critic_loss: Tensor
    actor_loss: Tensor
    probs: Tensor
    gradients: list[Tensor]


class Learner(nn.Module):
    """Fits the critic to a batch's targets, and moves the actor up the critic's gradient.

    As a module it holds what training keeps beside the networks and their optimiser.
    """

    advantage_size: Tensor
    """How far targets lie from the policy's value. The actor's objective is divided by it, and so has no unit."""
    entropy_weight: Tensor
    networks: ActorCritic

    def __init__(
        self,
        networks: ActorCritic,
        optimizer: torch.optim.Optimizer,
        generator: torch.Generator,
        *,
        entropy_weight: float,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__()
        vars(self)["networks"] = networks  # Not a child: the policy saves them.
        self.optimizer, self.noise = optimizer, noise_from(generator)
        self.kl_weight, self.max_grad_norm = 0.0, max_grad_norm
        self.trained = networks.critic_parameters() + networks.actor_parameters()
        self.return_scale = ReturnScale()
        self.register_buffer("advantage_size", torch.zeros(()))
        self.register_buffer("entropy_weight", torch.tensor(float(entropy_weight)))
        self.step: Callable[[Batch, Weights, Noise], Outcome] = self.differentiate
        self.survey: Callable[[Batch, Noise], tuple[Tensor, Tensor]] = self.advantages
        """`differentiate` and `advantages`, or traced forms of them."""
        self.last_batch: Batch | None = None
        self.last_outcome: Outcome | None = None

    @property
    def weights(self) -> Weights:
        # Each of D factors moves the value by about 1/√D of its spread, while entropy and KL add up over them.
        per_factor = self.networks.head.factors.count**-0.5
        value = self.advantage_size.clamp(min=_SMALLEST_ADVANTAGE).reciprocal()
        return Weights(value, self.entropy_weight * per_factor, torch.full_like(value, self.kl_weight * per_factor))

    @property
    def sees_no_difference(self) -> bool:
        """Whether all actions have led to the same return, as before a sparse reward is found."""
        return bool(self.advantage_size < _SMALLEST_ADVANTAGE)

    def losses(self, batch: Batch, weights: Weights, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
        """The critic's loss, the actor's loss and the policy's probabilities."""
        features = self.networks.extractor(batch.observations)
        policy = self.networks.policy(batch.observations, batch.masks, noise, features)
        probs, log_probs = policy.probs, policy.log_probs if batch.masks is None else policy.finite_log_probs

        critic_loss, frozen_critic = self.networks.critic.loss_and_frozen(
            features, batch.actions, batch.targets, batch.old_probs
        )

        # Against the log-probabilities, the policy's own give its entropy and the old ones give KL(old ‖ new).
        # The uniform distribution revives a choice whose probability is too small for entropy to lift.
        uniform = policy.factors.uniform if batch.masks is None else policy.factors.uniform * batch.masks
        penalty = weights.entropy * (probs - _UNIFORM_SHARE / policy.factors.count * uniform)
        if batch.old_probs is not None:
            penalty = penalty - weights.kl * batch.old_probs
        actor_loss = (penalty * log_probs).sum() - weights.value * policy.expectation(frozen_critic).sum()
        return critic_loss, actor_loss / len(batch.targets), probs.detach()

    def differentiate(self, batch: Batch, weights: Weights, noise: Noise) -> Outcome:
        critic_loss, actor_loss, probs = self.losses(batch, weights, noise)
        # Each loss reaches its own network alone, so one backward pass serves both.
        gradients = torch.autograd.grad(critic_loss + actor_loss, self.trained, materialize_grads=True)
        return Outcome(critic_loss.detach(), actor_loss.detach(), probs, list(gradients))

    def update(self, batches: list[Batch]) -> Outcome:
        """Take a step on each batch, and return the last one's outcome."""
        weights, descent = self.weights, Descent(self.optimizer, self.max_grad_norm)
        for batch in batches:
            outcome = self.step(batch, weights, self.noise)
            descent.step(outcome.gradients)
        vars(self).update(last_batch=batch, last_outcome=outcome)  # Past a module's slow __setattr__.
        return outcome

    @torch.no_grad()
    def values(
        self,
        observations: Observations,
        masks: Tensor | None,
        noise: Noise,
        target: nn.Module | None = None,
        taken: Taken | None = None,
    ) -> Tensor:
        """The policy's expected value, by the critic or by a `target` copy of it and its extractor.

        With `taken` it is the blend of Q(σ) (De Asis et al. 2018).
        """
        judge: ActorCritic = self.networks if target is None else target  # type: ignore[assignment]
        features = judge.extractor(observations)
        policy = self.networks.policy(observations, masks, noise, features if target is None else None)
        value = judge.critic.frozen_at(features)
        expected = value(policy.probs if judge.critic.multilinear else policy.hard())
        return expected if taken is None else expected.lerp(value(taken.actions), taken.shares)

    @torch.no_grad()
    def advantages(self, batch: Batch, noise: Noise) -> tuple[Tensor, Tensor]:
        """How far the targets lie from the policy's value, and the policy's probabilities."""
        features = self.networks.extractor(batch.observations)
        probs = self.networks.policy(batch.observations, batch.masks, noise, features).probs
        return (batch.targets - self.networks.critic(features, probs)).std(correction=0), probs

    def measure_advantages(self, batch: Batch, rate: float) -> Tensor:
        """Move `advantage_size` by `rate` toward this batch's, and return the policy's probabilities on it."""
        size, probs = self.survey(batch, self.noise)
        self.advantage_size.lerp_(size, rate if self.advantage_size > 0 else 1.0)
        return probs
