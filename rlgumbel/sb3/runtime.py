"""Where and how an update runs: the device, the threads and compilation.

Each choice depends on the model and the job alone, never on a clock, so that a seed always gives the same run.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import torch
from torch import nn

from rlgumbel.core.tracing.step import TracedStep
from rlgumbel.sb3.policies import MlpPolicy, is_plain

_SMALL_NETWORK = 100_000
"""Below this many weights, a second thread or a GPU costs more than it saves."""
_UPDATES_THAT_REPAY_TRACING, _UPDATES_THAT_REPAY_COMPILING = 100, 50_000
UPDATES_BEFORE_COMPILING = 10_000
"""Unless it is asked for, compiling waits this long: a callback may well stop a long run early."""


def is_small(networks: nn.Module) -> bool:
    has_convolution = any(isinstance(module, nn.Conv2d) for module in networks.modules())
    return not has_convolution and sum(parameter.numel() for parameter in networks.parameters()) < _SMALL_NETWORK


class Pace(IntEnum):
    PYTHON, TRACED, COMPILED = range(3)


def pace_for(policy: MlpPolicy, updates: float, compile: bool | None) -> Pace:
    """Tracing would freeze whatever a user's own modules or hooks decide in Python, so those get it only on request."""
    if compile:
        return Pace.COMPILED
    hooked = any(each._forward_hooks or each._forward_pre_hooks or each._backward_hooks for each in policy.modules())
    plain = all(map(is_plain, policy.networks.modules()))
    if hooked or not (plain and policy.networks.head.estimator.compiles_quickly):
        return Pace.PYTHON
    if compile is None and updates >= _UPDATES_THAT_REPAY_COMPILING:
        return Pace.COMPILED
    return Pace.TRACED if updates >= _UPDATES_THAT_REPAY_TRACING else Pace.PYTHON


def paced(step: Callable[..., Any], pace: Pace) -> Callable[..., Any]:
    """`step`, which may be traced already, at `pace`. Compiled code is kept, since it takes seconds to make."""
    if isinstance(step, TracedStep):
        return step if step.compiled and pace is Pace.COMPILED else paced(step.step, pace)
    return step if pace is Pace.PYTHON else TracedStep(step, compiled=pace is Pace.COMPILED)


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
