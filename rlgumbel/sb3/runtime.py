"""Where and how an update runs: the device, the threads and compilation.

Each choice depends on the model and the job alone, never on a clock, so that a seed always gives the same run.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from rlgumbel.sb3.policies import MlpPolicy

_SMALL_NETWORK = 100_000
"""Below this many weights, a second thread or a GPU costs more than it saves."""
_UPDATES_THAT_REPAY_COMPILING = 50_000


def is_small(networks: nn.Module) -> bool:
    has_convolution = any(isinstance(module, nn.Conv2d) for module in networks.modules())
    return not has_convolution and sum(parameter.numel() for parameter in networks.parameters()) < _SMALL_NETWORK


def repays_compiling(policy: MlpPolicy, updates: float) -> bool:
    """Tracing would freeze whatever a user's own modules decide in Python, so those are compiled only on request."""
    return (
        updates >= _UPDATES_THAT_REPAY_COMPILING and policy.is_plain and policy.networks.head.estimator.compiles_quickly
    )


@contextmanager
def threads_for(networks: nn.Module) -> Iterator[None]:
    """One thread for a small network. The user's setting comes back afterwards."""
    before = torch.get_num_threads()
    if before == 1 or not is_small(networks):
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
