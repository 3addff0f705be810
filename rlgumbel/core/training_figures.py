"""What is logged about training. It is worked out only when a log is written, and never in the update."""

import torch

from rlgumbel.core.learner import Learner


@torch.no_grad()
def training_figures(learner: Learner) -> dict[str, float]:
    """Of the latest update. KL is from the policy that collected the batch or, off-policy, from before that update."""
    batch, outcome = learner.last_batch, learner.last_outcome
    if batch is None or outcome is None:
        return {}
    critic_group = learner.optimizer.param_groups[0]
    squares = torch.stack([gradient.square().sum() for gradient in outcome.gradients])
    policy = learner.networks.policy(batch.observations, batch.masks, learner.noise)
    old = outcome.probs if batch.old_probs is None else batch.old_probs
    entropy = policy.entropy().mean()
    figures = {
        "learning_rate": critic_group["lr"],
        "temperature": policy.temperature,
        "entropy": entropy,
        "entropy_loss": -entropy,
        "ent_coef": learner.entropy_weight,
        "approx_kl": (torch.xlogy(old, old) - old * policy.finite_log_probs).sum(-1).mean(),
        "critic_loss": outcome.critic_loss,
        "actor_loss": outcome.actor_loss,
        "explained_variance": 1 - outcome.critic_loss / batch.targets.var(correction=0),
        "critic_grad_norm": squares[: len(critic_group["params"])].sum().sqrt(),
        "actor_grad_norm": squares[len(critic_group["params"]) :].sum().sqrt(),
    }
    return {name: float(value) for name, value in figures.items()}
