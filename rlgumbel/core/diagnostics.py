"""How far each estimator's gradient is from a critic's true gradient, and how noisy."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlgumbel.core.distribution import FactoredCategorical
from rlgumbel.core.estimators import Estimator, LeaveOneOut, StraightThrough, make_estimator
from rlgumbel.core.noise import noise_from
from rlgumbel.support.names import check_range

MAX_ENUMERATED_ACTIONS = 1024
_ELEMENTS_AT_ONCE = 2**20

ActionValue = Callable[[Tensor, Tensor], Tensor]


class Diagnosis(NamedTuple):
    """One estimator on one batch. Sizes are relative to the true gradient of the whole batch."""

    bias: float
    """The length of the mean's error, with what sampling noise adds to it taken out."""
    variance: float
    """Summed over the logits."""
    cosine: float
    """Between one estimate and the truth, averaged over the draws."""
    critic_calls: int
    truth_error: float
    """The standard error of the truth itself; 0 where it is exact."""


def diagnose(
    critic: ActionValue,
    features: Tensor,
    policy: FactoredCategorical,
    estimators: Sequence[str] | Mapping[str, Estimator],
    *,
    draws: int = 256,
    truth_draws: int = 1024,
    generator: torch.Generator | None = None,
) -> dict[str, Diagnosis]:
    """Measure estimators of the gradient of E[critic(features, action)] to the logits of `policy`, (batch, width).

    The truth is exact for a multilinear critic, and by enumeration up to `MAX_ENUMERATED_ACTIONS` joint
    actions. Past that it is the mean of `truth_draws` unbiased estimates. No `.grad` is touched.
    """
    check_range("draws", draws, 2, whole=True)
    check_range("truth_draws", truth_draws, 2, whole=True)
    if not isinstance(estimators, Mapping):
        with torch.random.fork_rng(devices=[]):
            estimators = {name: make_estimator(name).to(features.device) for name in estimators}
    sampler = _Sampler(critic, features.detach(), policy, generator)
    with torch.enable_grad():
        truth, truth_variance = sampler.truth(truth_draws)
        size = truth.square().sum()
        results = {}
        for name, estimator in estimators.items():
            estimator.check(policy.factors, float(torch.as_tensor(policy.temperature).detach().min()))
            mean, variance, cosine = sampler.moments(estimator, draws, truth)
            squared_bias = ((mean - truth).square().sum() - variance / draws - truth_variance).clamp(min=0)
            results[name] = Diagnosis(
                bias=float((squared_bias / size).sqrt()),
                variance=float(variance / size),
                cosine=float(cosine),
                critic_calls=sampler.calls,
                truth_error=float((truth_variance / size).sqrt()),
            )
    return results


class _Sampler:
    """Draws many gradient estimates at once, from copies of the batch laid end to end."""

    def __init__(
        self, critic: ActionValue, features: Tensor, policy: FactoredCategorical, generator: torch.Generator | None
    ) -> None:
        self.critic, self.features, self.policy, self.noise = critic, features, policy, noise_from(generator)
        self.calls = 0

    def _repeated(self, rows: Tensor, copies: int) -> Tensor:
        return rows.detach().repeat(copies, *[1] * (rows.ndim - 1))

    def _chunks(self, count: int) -> Iterator[range]:
        step = max(1, _ELEMENTS_AT_ONCE // (self.policy.logits.numel() + self.features.numel()))
        return (range(start, min(start + step, count)) for start in range(0, count, step))

    def estimates(self, estimator: Estimator, copies: int) -> Tensor:
        logits = self._repeated(self.policy.logits, copies).requires_grad_()
        features, temperature = self._repeated(self.features, copies), self.policy.temperature
        if isinstance(temperature, Tensor):
            temperature = self._repeated(temperature.expand(len(self.features), 1), copies)
        self.calls = 0

        def f(actions: Tensor) -> Tensor:
            self.calls += 1
            return self.critic(features, actions)

        policy = FactoredCategorical(logits, self.policy.factors, estimator, temperature, None, self.noise)
        return torch.autograd.grad(policy.expectation(f).sum(), logits)[0].reshape(copies, -1).double()

    def moments(self, estimator: Estimator, draws: int, truth: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """The mean estimate, the summed variance, and the mean cosine to `truth`."""
        total = squares = cosines = torch.zeros((), dtype=torch.float64)
        for chunk in self._chunks(draws):
            estimates = self.estimates(estimator, len(chunk))
            total, squares = total + estimates.sum(0), squares + estimates.square().sum()
            if truth is not None:
                cosines = cosines + torch.cosine_similarity(estimates, truth, dim=-1, eps=1e-100).sum()
        mean = total / draws
        return mean, (squares - draws * mean.square().sum()).clamp(min=0) / (draws - 1), cosines / draws

    def truth(self, draws: int) -> tuple[Tensor, Tensor]:
        """The true gradient, and the variance of our figure for it."""
        exact = torch.zeros((), dtype=torch.float64)
        if getattr(self.critic, "multilinear", False):
            return self.estimates(StraightThrough(), 1)[0], exact
        if math.prod(self.policy.factors.sizes) <= MAX_ENUMERATED_ACTIONS:
            return self._enumerated(), exact
        mean, variance, _ = self.moments(LeaveOneOut(), draws, None)
        return mean, variance / draws

    @torch.no_grad()
    def _enumerated(self) -> Tensor:
        factors, rows = self.policy.factors, len(self.features)
        indices = torch.cartesian_prod(*(torch.arange(size, device=self.features.device) for size in factors.sizes))
        actions = factors.one_hot(indices.view(-1, factors.count), torch.float64)
        values = []
        for chunk in self._chunks(len(actions)):
            repeated = actions[chunk.start : chunk.stop].repeat_interleave(rows, 0).to(self.policy.dtype)
            values.append(self.critic(self._repeated(self.features, len(chunk)), repeated).reshape(-1, rows))
        policy = self.policy.with_logits(self.policy.logits.double())
        chances = (policy.finite_log_probs @ actions.T).exp()
        weighted = torch.where(chances > 0, chances * torch.cat(values).T, 0)
        return (weighted @ actions - weighted.sum(1, keepdim=True) * policy.probs).flatten()
