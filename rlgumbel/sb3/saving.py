"""What we add to SB3's archive: a format version, atomic writes, and errors that say what is wrong with a file."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path

from rlgumbel.core.estimators import ESTIMATORS
from rlgumbel.core.temperature import TEMPERATURES
from rlgumbel.sb3.buffers import Columns
from rlgumbel.support.files import atomic_write
from rlgumbel.support.names import describe

FORMAT = 1
File = str | Path | io.BufferedIOBase

_BUILT_IN_NAMES = {cls: name for table in (ESTIMATORS, TEMPERATURES) for name, cls in table.items()}


def as_text(setting: Any) -> Any:
    """A built-in estimator or temperature as its name and arguments, which outlive any change to its class."""
    name = _BUILT_IN_NAMES.get(type(setting))
    return setting if name is None else describe(name, setting)


@contextmanager
def writing(path: File, suffix: str) -> Iterator[Any]:
    """Like SB3, add `suffix` to a path that has none. Unlike SB3, keep the previous file until this one is whole."""
    if not isinstance(path, (str, Path)):
        yield path
        return
    with atomic_write(Path(path) if Path(path).suffix else Path(f"{path}.{suffix}")) as file:
        yield file


@contextmanager
def reading(path: File, suffix: str) -> Iterator[Any]:
    """Open `path` as SB3 would. Whatever shows that the archive is broken becomes one clear error."""
    file = open_path(path, "r", suffix=suffix)
    try:
        yield file
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is not a file of this kind: {error}.") from error
    finally:
        if file is not path:
            file.close()


def check_format(path: File, found: Any) -> None:
    if found > FORMAT:
        raise ValueError(f"{path} has format {found}, from a newer rlgumbel than this one. Upgrade to open it.")


def check_archive(path: File, algorithm: str) -> None:
    """Before anything is unpickled, make sure that this is a whole archive of `algorithm`, in a format we know."""
    with reading(path, "zip") as file, zipfile.ZipFile(file) as archive:
        if archive.testzip() is not None or "data" not in archive.namelist():
            raise zipfile.BadZipFile("a part is missing or fails its checksum")
        data = json.loads(archive.read("data"))
    if "rlgumbel_format" not in data:
        raise ValueError(f"{path} is not a model of rlgumbel's. Open it with the algorithm that saved it.")
    check_format(path, data["rlgumbel_format"])
    if data["algorithm"] != algorithm:
        raise ValueError(f"{path} holds a {data['algorithm']}. Open it with {data['algorithm']}.load.")


def write_columns(path: File, columns: Columns) -> None:
    """A replay buffer's file. A dictionary of observations becomes an array for each key, named `column/key`."""
    arrays: dict[str, Any] = {"format": FORMAT}
    for name, column in columns.items():
        is_keyed = isinstance(column, dict)
        arrays |= {f"{name}/{key}": array for key, array in column.items()} if is_keyed else {name: column}
    with writing(path, "pkl") as file:
        np.savez(file, **arrays)


def read_columns(path: File) -> Columns:
    columns: Columns = {}
    with reading(path, "pkl") as file, np.lib.npyio.NpzFile(file) as arrays:
        if "format" not in arrays:
            raise ValueError(f"{path} is not a replay buffer of rlgumbel's.")
        check_format(path, arrays["format"])
        for stored in set(arrays) - {"format"}:
            name, slash, key = stored.partition("/")
            (columns.setdefault(name, {}) if slash else columns)[key or name] = arrays[stored]
    return columns
