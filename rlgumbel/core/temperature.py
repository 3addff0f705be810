"""The Gumbel temperature: constant, annealed over environment steps, or learned."""

import math
from numbers import Real

import torch
from torch import Tensor, nn

from rlgumbel.support.names import build, check_range, public


def _check_positive(value: object, name: str = "temperature") -> float:
    if not isinstance(value, (float, int, Real)) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, got {value!r}. The usual value is 1.0.")
    return float(value)


def checked_temperature(temperature: float | Tensor, logits: Tensor) -> float | Tensor:
    """Validate a temperature, and give a tensor the trailing axes that it needs to broadcast over `logits`."""
    if not isinstance(temperature, Tensor):
        return _check_positive(temperature)
    if not torch.compiler.is_compiling() and temperature.numel():
        for extreme in temperature.detach().aminmax():
            _check_positive(extreme.item())
    shape = (*temperature.shape, *[1] * (logits.ndim - temperature.ndim))
    rows = (*logits.shape[:-1], 1)
    if len(shape) != len(rows) or any(size not in (1, row) for size, row in zip(shape, rows, strict=True)):
        raise ValueError(
            f"A temperature of shape {tuple(temperature.shape)} does not fit logits {tuple(logits.shape)}. "
            "Give one value, or one per row."
        )
    return temperature.reshape(shape)


@public
class Temperature(nn.Module):
    """A constant temperature, and the base of those that change. Call it for the current value."""

    def __init__(self, start: float = 1.0) -> None:
        super().__init__()
        self.start = self.floor = _check_positive(start)

    def set_step(self, step: int) -> None:
        """Tell a schedule how many steps have been taken in all."""

    def forward(self) -> float | Tensor:
        return self.start


class _Annealed(Temperature):
    value: Tensor

    def __init__(self, start: float = 1.0, floor: float = 0.1, steps: float = 100_000) -> None:
        super().__init__(start)
        self.floor = _check_positive(floor, "The temperature's floor")
        check_range("The temperature's floor", floor, 0, start)
        check_range("The temperature's steps", steps, 1)
        self.steps = steps
        self.register_buffer("value", torch.tensor(self.start))

    def between(self, fraction: float) -> float:
        raise NotImplementedError

    def set_step(self, step: int) -> None:
        self.value.fill_(self.between(min(step / self.steps, 1.0)))

    def forward(self) -> Tensor:
        return self.value


@public
class LinearTemperature(_Annealed):
    """Falls in a straight line from `start` to `floor` over `steps` steps, then stays there."""

    def between(self, fraction: float) -> float:
        return self.start + (self.floor - self.start) * fraction


@public
class ExponentialTemperature(_Annealed):
    """Falls by a constant ratio a step from `start` to `floor` over `steps` steps, then stays there."""

    def between(self, fraction: float) -> float:
        return self.start * (self.floor / self.start) ** fraction


@public
class LearnedTemperature(Temperature):
    """A parameter that begins at `start`, stays above `floor`, and follows the estimator's gradient."""

    def __init__(self, start: float = 1.0, floor: float = 0.1) -> None:
        super().__init__(start)
        self.floor = _check_positive(floor, "The temperature's floor")
        self.log_excess = nn.Parameter(torch.tensor(_check_positive(start - floor, "temperature start − floor")).log())

    def forward(self) -> Tensor:
        return self.floor + self.log_excess.exp()


TEMPERATURES: dict[str, type[Temperature]] = {
    "constant": Temperature,
    "linear": LinearTemperature,
    "exponential": ExponentialTemperature,
    "learned": LearnedTemperature,
}


def make_temperature(temperature: float | str | Temperature) -> Temperature:
    """Accept a number, a `Temperature`, or text such as `linear(1.0, 0.1, 50_000)`."""
    if isinstance(temperature, Temperature):
        return temperature
    if isinstance(temperature, str):
        return build("temperature", temperature, TEMPERATURES)
    return Temperature(temperature)
