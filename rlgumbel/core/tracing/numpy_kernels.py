"""NumPy's forms of torch's kernels. On small arrays they take a third of the time, nearly all of it the call's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

Call = Callable[[], Any]

_SMALL_ARRAY, _SMALL_PRODUCT = 2**13, 2**17
"""In numbers and in multiplications. NumPy's matrix product keeps to one thread below this."""
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "abs": np.abs,
    "round": np.rint,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
}


def numpy_calls(name: str, args: Any, kwargs: Any, results: list[Tensor]) -> list[Call]:
    """Calls that write the kernel `name` of `args` into `results`, or none where torch's own is the better."""
    if name in ("new_zeros", "ones_like"):
        return [partial(results[0].numpy().fill, name == "ones_like")]
    if name == "argmax" and len(args) == 3:
        return [partial(args[0].numpy().argmax, args[1], results[0].numpy(), keepdims=args[2])]
    tensors = [each for each in (*args, results[0]) if isinstance(each, Tensor)]
    if (kwargs and name != "clone") or any(each.dtype != torch.float32 or not each.numel() for each in tensors):
        return []
    arrays: Any = [each.numpy() if isinstance(each, Tensor) else each for each in args]
    outs: Any = [None if each is None else each.numpy() for each in results]
    # torch's tanh takes ten times as long at any size.
    small = name == "tanh" or all(each.numel() <= _SMALL_ARRAY for each in tensors)
    if name in _UFUNCS and small and len(args) == _UFUNCS[name].nin:
        return [partial(_UFUNCS[name], *map(_as_array, arrays), *outs)]
    if name == "clone" and small:
        return [partial(np.copyto, *outs, *arrays)]
    if name in ("clamp", "clamp_min") and small:
        return _clamp(*outs, *arrays)
    return _WITH_PRODUCTS[name](*outs, *arrays) if name in _WITH_PRODUCTS else []


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(value, np.float32)


def _clamp(out: np.ndarray, values: np.ndarray, low: Any = None, high: Any = None) -> list[Call]:
    limits = [(limit, bound) for limit, bound in ((np.maximum, low), (np.minimum, high)) if bound is not None]
    return [
        partial(limit, source, _as_array(bound), out=out)
        for source, (limit, bound) in zip((values, out), limits, strict=False)
    ]


def _product(out: np.ndarray, left: np.ndarray, right: np.ndarray, bias: np.ndarray | None = None) -> list[Call]:
    if out.size * len(right) > _SMALL_PRODUCT:
        return []
    return [partial(np.matmul, left, right, out), *([] if bias is None else [partial(np.add, out, bias, out)])]


def _sum(out: np.ndarray, values: np.ndarray, axes: list[int] | None = None, keepdim: bool = False) -> list[Call]:
    """As a product with ones, since NumPy's own sum is slow along a short axis."""
    if not axes:
        return [partial(np.add.reduce, values, None, None, out)] if values.size <= _SMALL_ARRAY and not keepdim else []
    if len(axes) > 1 or values.ndim != 2:
        return []
    ones = np.ones(values.shape[axes[0]], np.float32)
    return _product(out.squeeze(axes[0]) if keepdim else out, np.moveaxis(values, axes[0], -1), ones)


def _layer_norm(out: Any, mean: Any, scale: Any, values: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    if values.ndim != 2 or len(shape) != 1 or weight is not None or bias is not None or out.size > _SMALL_PRODUCT:
        return []
    share = _as_array(1 / shape[0])
    return [
        partial(np.matmul, values, np.full((shape[0], 1), share), mean),
        partial(np.subtract, values, mean, out),
        partial(np.matmul, out[:, None], out[:, :, None], scale[:, None]),
        partial(np.multiply, scale, share, scale),
        partial(np.add, scale, _as_array(eps), scale),
        partial(np.sqrt, scale, scale),
        partial(np.reciprocal, scale, scale),
        partial(np.multiply, out, scale, out),
    ]


_WITH_PRODUCTS: dict[str, Callable[..., list[Call]]] = {
    "mm": _product,
    "addmm": lambda out, bias, left, right: _product(out, left, right, bias),
    "linear": lambda out, values, weight, bias=None: _product(out, values, weight.T, bias),
    "sum": _sum,
    "native_layer_norm": _layer_norm,
}
