"""The hidden layers of actors and critics."""

from collections.abc import Sequence

from torch import nn

from rlgumbel.core.attributes import registered


class _Linear(nn.Linear):
    weight = registered()
    bias = registered()


def hidden_layers(
    in_features: int, widths: Sequence[int], activation_fn: type[nn.Module], *, layer_norm: bool
) -> tuple[nn.Sequential, int]:
    """Orthogonally initialised layers, and the number of features that they put out."""
    layers = nn.Sequential()
    for width in widths:
        linear = _Linear(in_features, width)
        nn.init.orthogonal_(linear.weight, gain=2**0.5)
        layers.append(linear)
        if layer_norm:
            layers.append(nn.LayerNorm(width, elementwise_affine=False))
        layers.append(activation_fn())
        in_features = width
    return layers, in_features


def zero_output(in_features: int, out_features: int) -> nn.Linear:
    """An output layer that starts at zero, so that a new critic prefers no action."""
    linear = nn.Linear(in_features, out_features)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear
