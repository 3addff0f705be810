"""The output folder's format. docs/architecture.md describes it; all that a report needs is JSON."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from rlgumbel.experiments.config import RESULT_NEUTRAL, RunConfig
from rlgumbel.support.files import write_file

FORMAT = 1
RECORD, PROGRESS, GRID_MARKER = "run.json", "progress.json", "grid.json"
FINAL_MODEL, BEST_MODEL, ERROR = "model", "best_model", "error.txt"


class _File(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise ValueError(f"{path} has format {content['format']}, from a newer rlgumbel. Upgrade to read it.")
            return cls.model_validate(content)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
            raise ValueError(f"{path} is damaged, or is not a file of rlgumbel's.") from error

    def write(self, path: Path) -> None:
        write_file(path, self.model_dump_json(indent=1))


class RunRecord(_File):
    """Written once, before a run starts."""

    config: RunConfig
    versions: dict[str, str]
    sources: dict[str, str]
    """The SHA-256 of each of the user's modules that the config names."""
    threshold: float | None
    factors: int | None = None

    def with_seed(self, seed: int) -> "RunRecord":
        return self.model_copy(update={"config": self.config.model_copy(update={"seed": seed})})

    def sources_changed_in(self, later: "RunRecord") -> list[str]:
        return [name for name, digest in self.sources.items() if later.sources.get(name, digest) != digest]

    def folder_in(self, out: Path) -> Path:
        return out / slug(self.config.task) / slug(self.config.arm) / f"seed_{self.config.seed}"


class Progress(_File):
    """Replaced as a run goes on. It names a checkpoint only once all of that checkpoint's files are on disk."""

    finished: bool = False
    checkpoint: int = 0
    """The step to continue from."""
    checkpoint_seconds: float = 0.0
    best_return: float | None = None
    evaluations: list[dict[str, Any]] = []
    diagnostics: list[dict[str, Any]] = []

    @classmethod
    def of(cls, folder: Path) -> "Progress":
        return cls.read(folder / PROGRESS) if (folder / PROGRESS).exists() else cls()


def slug(text: str) -> str:
    """One harmless, readable path component. Texts that differ get different ones."""
    safe = re.sub(r"[^A-Za-z0-9_.=-]+", "_", text).lstrip(".=-_").rstrip("._")[:80]
    return text if safe == text else f"{safe}_{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("_")


def lock(folder: Path) -> FileLock:
    """The operating system releases it when its holder dies."""
    return FileLock(folder / ".lock")


def run_folders(out: Path) -> list[Path]:
    """The runs of a grid, or the folder itself if it is one run."""
    return [out] if (out / RECORD).exists() else sorted(path.parent for path in out.glob(f"*/*/*/{RECORD}"))


def require_runs(out: Path) -> list[Path]:
    """Only a folder of ours will do, since a report is written into it."""
    folders = run_folders(out) if (out / RECORD).exists() or (out / GRID_MARKER).exists() else []
    if not folders:
        raise ValueError(f"{out} holds no runs of its own. Name the --out folder of rlgumbel compare or train.")
    return folders


def claim_run(out: Path, record: RunRecord) -> None:
    """Make `out` the folder of this one run, unless it holds anything else."""
    with lock(out):
        check_is_free(out, RECORD)
        _check_is_same(out, record)
        if not (out / RECORD).exists():
            record.write(out / RECORD)


def claim_grid(out: Path, records: list[RunRecord]) -> None:
    """Make `out` the folder of this grid. It may hold a smaller version of the grid, and nothing else."""
    with lock(out):
        check_is_free(out, GRID_MARKER)
        arms = {record.folder_in(out).parent: record for record in records}
        for folder in run_folders(out):
            held = RunRecord.read(folder / RECORD).config
            if folder.parent not in arms:
                raise ValueError(
                    f"{out} holds another comparison, with {held.arm} on {held.task}. "
                    "Add that to this command, or choose another --out."
                )
            _check_is_same(folder, arms[folder.parent].with_seed(held.seed))
        _File().write(out / GRID_MARKER)
        for record in records:
            if not (record.folder_in(out) / RECORD).exists():
                record.write(record.folder_in(out) / RECORD)


def check_is_free(out: Path, marker: str) -> None:
    """Refuse a folder that is not empty, unless `marker` shows that this kind of command made it."""
    others = sorted(path.name for path in out.glob("[!.]*"))
    if others and marker not in others:
        held = "another run" if RECORD in others else "a comparison" if GRID_MARKER in others else others[0]
        raise ValueError(f"{out} already holds {held}. Choose an empty or new folder for --out.")


def _check_is_same(folder: Path, record: RunRecord) -> None:
    if not (folder / RECORD).exists():
        return
    held = RunRecord.read(folder / RECORD)
    before, now = (each.config.model_dump(mode="json", exclude=RESULT_NEUTRAL) for each in (held, record))
    changes = list(_differences(before, now))[:3]
    changes += [f"an earlier text of {name}" for name in held.sources_changed_in(record)]
    if changes:
        raise ValueError(f"{folder} holds another run, made with {'; '.join(changes)}. Choose another --out.")


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    # Settings differ whenever the algorithm or the environment does, so they come last.
    for key in sorted(before | now, key=lambda key: key == "settings"):
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new)
        elif old != new:
            yield f"{key}={old!r}, not {new!r}"
