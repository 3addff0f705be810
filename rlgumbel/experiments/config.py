"""What a user asks for, in flags or TOML: a grid, or a suite of them. And what each of its runs is given."""

import tomllib
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from rlgumbel.support.names import choose

Settings = dict[str, Any]
DEFAULT_TEMPERATURE = 1.0


def number_or_text(value: Any) -> Any:
    """Read `5e4` and `100_000` as numbers, and leave other text alone."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, (list, tuple)) else [value]


Whole = Annotated[int, BeforeValidator(number_or_text)]
Positive = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**31)]
Names = Annotated[list[str], BeforeValidator(_listed)]
TemperatureSpec = Annotated[float | str, BeforeValidator(number_or_text)]


class _Shared(BaseModel):
    model_config = ConfigDict(extra="forbid")

    wrappers: Names = []
    steps: Positive = 50_000
    seed: Seed = 0
    eval_every: Positive | None = None
    eval_episodes: Annotated[Positive, Field(le=100_000)] = 10
    diagnostics_every: Annotated[Whole, Field(ge=0)] = 10_000
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 60.0
    keep_checkpoints: Positive = 2
    device: str = "auto"
    settings: Settings = {}


class GridConfig(_Shared):
    """Every list is an axis of the grid. docs/commands.md describes the keys."""

    env: Annotated[Names, Field(min_length=1)]
    bins: Annotated[list[Positive | None], BeforeValidator(_listed), Field(min_length=1)] = [None]
    algo: Names = ["gumbel_ac"]
    estimators: Annotated[Names, Field(min_length=1)] = ["gumbel_st"]
    temperature: Annotated[list[TemperatureSpec], BeforeValidator(_listed), Field(min_length=1)] = [DEFAULT_TEMPERATURE]
    critic: Annotated[Names, Field(min_length=1)] = []
    baselines: Names = []
    seeds: Positive | Annotated[list[Seed], Field(min_length=1)] = 5
    sweep: Settings = {}
    out: str | None = None


class RunConfig(_Shared):
    """One run, with every name and default resolved. The estimator, temperature and critic are `None` for baselines."""

    env: str
    bins: int | None
    arm: str
    algo: str
    estimator: str | None
    temperature: float | str | None
    critic: str | None
    diagnose: list[str]

    @property
    def task(self) -> str:
        """The environment's label in tables and figures."""
        return self.env if self.bins is None else f"{self.env} in {self.bins} bins"


RESULT_NEUTRAL = {"diagnose", "diagnostics_every", "checkpoint_seconds", "keep_checkpoints", "device"}
"""The keys that may change when a run is continued."""

_ALIASES = {"estimator": "estimators", "envs": "env", "algos": "algo", "temperatures": "temperature"}


def merged(base: Settings, over: Settings) -> Settings:
    """`base` with `over` on top, table by table."""
    tables = {key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict)}
    return base | over | {key: merged(base[key], over[key]) for key in tables}


def nested(dotted_key: str, value: Any) -> Settings:
    key, _, rest = dotted_key.partition(".")
    return {key: nested(rest, value) if rest else value}


def read_toml(path: Path) -> Settings:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def _spelled(layer: Settings, *also: str) -> Settings:
    names = [choose("key", key, [*GridConfig.model_fields, *_ALIASES, *also]) for key in layer]
    names = [_ALIASES.get(name, name) for name in names]
    for name in {name for name in names if names.count(name) > 1}:
        raise ValueError(f"The key {name!r} is given twice, in two spellings. Keep one.")
    return dict(zip(names, layer.values(), strict=True))


def suite_config(keys: Settings, flags: Settings) -> list[GridConfig]:
    """A grid for each table in `grids`, which wins over the keys beside it. The `flags` win over both."""
    shared = _spelled(keys, "grids")
    parts = shared.pop("grids", [{}])
    if not (isinstance(parts, list) and parts and all(isinstance(part, dict) for part in parts)):
        raise ValueError("grids must be a list of tables. Head each one with [[grids]].")
    if any("out" in _spelled(part) for part in parts):
        raise ValueError("All the grids share one folder. Give out above the first [[grids]].")
    return [grid_config(shared, part, flags) for part in parts]


def grid_config(*layers: Settings) -> GridConfig:
    """Validate layers of keys, of which the later win."""
    keys: Settings = reduce(merged, map(_spelled, layers), {})
    if "env" not in keys:
        raise ValueError("No environment was given. Add --env CartPole-v1, or the key env.")
    try:
        return GridConfig(**keys)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"Bad {problem['loc'][0]}, {problem['input']!r}: {problem['msg'].lower()}.") from None
