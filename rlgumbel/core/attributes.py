"""Quick access to a module's children, weights and buffers."""

from typing import Any

from torch import nn


class _Registered:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: nn.Module | None, owner: type | None = None) -> Any:
        return self if module is None else nn.Module.__getattr__(module, self.name)


def registered() -> Any:
    """Declare one on the module's class. Otherwise Python builds an `AttributeError` at each use, before it
    asks the module, and those would be a sixth of the time of one action.
    """
    return _Registered()
