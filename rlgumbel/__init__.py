"""Reinforcement learning with discrete and factored actions, through a Gumbel-softmax policy head.

Names are imported on first use, so the command line starts without torch and the head works without SB3.
`__init__.pyi` lists them, for type checkers and for the loader alike.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
