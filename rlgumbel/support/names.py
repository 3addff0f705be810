"""Turning what a user typed, such as `gumbel_rao(draws=5)` or `my_module:Mine`, into the thing it names."""

import ast
import difflib
import importlib
import inspect
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


def public(cls: type[T]) -> type[T]:
    """Make pickles refer to `rlgumbel.<name>`, so that moving the class never strands a saved model."""
    cls.__module__ = "rlgumbel"
    return cls


def choose(kind: str, name: str, valid: Iterable[str]) -> str:
    """Return the valid name that `name` spells, whatever its case and dashes, or raise with the nearest one."""

    def fold(text: str) -> str:
        return text.strip().lower().replace("-", "_")

    known = {fold(option): option for option in valid}
    if fold(name) in known:
        return known[fold(name)]
    nearest = difflib.get_close_matches(fold(name), known, n=1, cutoff=0.5)
    hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
    if len(known) <= 40:
        hint += f" Choose from: {', '.join(known.values())}."
    raise ValueError(f"Unknown {kind} {name!r}.{hint}")


class Call(NamedTuple):
    """A name with literal arguments. Its string form is the one spelling of all that mean the same."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "Call":
        name, bracket, rest = text.strip().partition("(")
        try:
            node = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
            if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
                raise ValueError(text)
            kwargs = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
            return cls(name.strip(), tuple(map(ast.literal_eval, node.args)), kwargs)
        except (SyntaxError, ValueError):
            raise ValueError(f"Cannot read {text!r}. Write name or name(key=value), with literal values.") from None

    def __str__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in sorted(self.kwargs.items()))]
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name


def import_object(path: str) -> Any:
    """Import `module:name` or `folder/file.py:name`. The working directory is searched last."""
    location, _, name = path.rpartition(":")
    folder, module = Path.cwd(), location
    if location.endswith(".py"):
        folder, module = Path(location).resolve().parent, Path(location).stem
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        imported = importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"Cannot import {path!r}: {error}. Run from its folder, or install it.") from error
    if location.endswith(".py") and Path(imported.__file__ or "").resolve() != Path(location).resolve():
        raise ValueError(f"{location} has the name of another module, {imported.__file__}. Rename the file.")
    return getattr(imported, name if hasattr(imported, name) else choose(f"name in {location}", name, dir(imported)))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ValueError(f"{module} is not installed. {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f'In the rlgumbel checkout, run: pip install ".[{extra}]"'


def build(kind: str, text: str, builtins: Mapping[str, Any], *args: Any) -> Any:
    """Call the built-in or imported object that `text` names, with `args` and then its own arguments."""
    call = Call.parse(text)
    factory = import_object(call.name) if ":" in call.name else builtins[choose(kind, call.name, builtins)]
    try:
        inspect.signature(factory).bind(*args, *call.args, **call.kwargs)
    except TypeError as error:
        takes = list(inspect.signature(factory).parameters)[len(args) :]
        raise ValueError(f"Bad arguments in {text!r}: {error}. It takes: {', '.join(takes) or 'none'}.") from None
    return factory(*args, *call.args, **call.kwargs)


def describe(name: str, instance: object) -> str:
    """The text that `build` turns back into `instance`, whose attributes are named after its arguments."""
    parameters = inspect.signature(type(instance)).parameters
    return str(Call(name, (), {key: getattr(instance, key) for key in parameters}))


def check_range(name: str, value: Any, low: float, high: float = float("inf"), *, whole: bool = False) -> None:
    """Raise unless `value` is a finite number from `low` to `high`."""
    number = hasattr(value, "__index__" if whole else "__float__") and not isinstance(value, bool)
    if not (number and low <= value <= high and value != float("inf")):
        bounds = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise ValueError(f"{name} must be a {'whole ' if whole else ''}number {bounds}, got {value!r}.")
