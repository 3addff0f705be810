"""The two ways in to the estimators: a policy head, and a bare function of logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlgumbel.core.attributes import registered
from rlgumbel.core.distribution import FactoredCategorical, Objective
from rlgumbel.core.estimators import Estimator, make_estimator
from rlgumbel.core.factors import Factors
from rlgumbel.core.gumbel import broadcast_mask
from rlgumbel.core.noise import Noise, noise_from
from rlgumbel.core.temperature import Temperature, checked_temperature, make_temperature
from rlgumbel.support.names import public


@public
class GumbelHead(nn.Module):
    """A linear layer from features to a distribution over one choice in each of the factors `sizes`."""

    factors: Factors = registered()
    linear: nn.Linear = registered()
    estimator: Estimator = registered()
    temperature: Temperature = registered()

    def __init__(
        self,
        in_features: int,
        sizes: int | Sequence[int],
        estimator: str | Estimator = "gumbel_st",
        temperature: float | str | Temperature = 1.0,
    ) -> None:
        super().__init__()
        self.factors = Factors(sizes)
        self.linear = nn.Linear(in_features, self.factors.width)
        # Small weights start the policy close to uniform.
        nn.init.orthogonal_(self.linear.weight, gain=0.01)
        nn.init.zeros_(self.linear.bias)
        self.estimator = make_estimator(estimator)
        self.temperature = make_temperature(temperature)
        self.estimator.check(self.factors, self.temperature.floor)

    def forward(
        self,
        features: Tensor,
        mask: Tensor | None = None,
        *,
        temperature: float | Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> FactoredCategorical:
        """`features` are (..., in_features); `mask` is flat. `temperature`, one or one a row, replaces the head's."""
        policy = self.unchecked(features, mask, noise_from(generator)).checked()
        if temperature is not None:
            policy.temperature = checked_temperature(temperature, policy.logits)
            self.estimator.check(self.factors, _lowest(temperature))
        return policy

    def unchecked(self, features: Tensor, mask: Tensor | None, noise: Noise) -> FactoredCategorical:
        """`forward` for inputs that are already known to be good. It never branches on a value."""
        return FactoredCategorical(self.linear(features), self.factors, self.estimator, self.temperature(), mask, noise)


def expectation(
    f: Objective,
    logits: Tensor,
    estimator: str | Estimator = "gumbel_st",
    *,
    temperature: float | Tensor = 1.0,
    mask: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Return `f` at a one-hot sample, with `estimator`'s gradient of E[f] to the logits.

    `logits` are (batch, factors, choices), and `f` maps a tensor of that shape to (batch,). `f` must
    accept any point of the simplex. Its own parameters get their gradient at the sample.
    """
    if logits.ndim != 3:
        raise ValueError(f"logits must be (batch, factors, choices), got {tuple(logits.shape)}. Add the missing axes.")
    made = make_estimator(estimator)
    if isinstance(estimator, str) and list(made.parameters()):
        raise ValueError(
            f"{estimator} has weights to train. Pass an instance, rlgumbel.make_estimator({estimator!r}), "
            "and give its parameters to your optimiser."
        )
    factors = Factors([logits.shape[2]] * logits.shape[1]).to(logits.device)
    temperature = checked_temperature(temperature, logits)
    made.check(factors, _lowest(temperature))
    if isinstance(temperature, Tensor):
        temperature = temperature.expand_as(logits).flatten(1)
    flat_mask = None if mask is None else broadcast_mask(mask, logits).flatten(1)
    policy = FactoredCategorical(logits.flatten(1), factors, made, temperature, flat_mask, noise_from(generator))
    return policy.checked().expectation(lambda actions: f(actions.reshape(logits.shape)))


def _lowest(temperature: float | Tensor) -> float:
    if not isinstance(temperature, Tensor):
        return temperature
    return float(temperature.detach().min()) if temperature.numel() and not torch.compiler.is_compiling() else 1.0
