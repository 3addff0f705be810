"""Training one run or a whole grid into a folder: what `rlgumbel train` and `rlgumbel compare` do."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBar

from rlgumbel.experiments.config import GridConfig, suite_config
from rlgumbel.experiments.folders import ERROR, Progress, RunRecord, claim_grid, claim_run, slug
from rlgumbel.experiments.plan import plan
from rlgumbel.experiments.reporting.report import write_report
from rlgumbel.experiments.running.cluster import run_on_ray
from rlgumbel.experiments.running.run import Observer, execute
from rlgumbel.experiments.running.workers import Job, OnStep, available_cores, run_locally, stop_on_signals
from rlgumbel.spaces.lookup import resolve_env
from rlgumbel.support.names import check_range


@contextmanager
def _progress_bar(jobs: list[Job]) -> Iterator[OnStep]:
    columns = f"{len(jobs)} to run", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    done = {job.folder: Progress.of(job.folder).checkpoint for job in jobs}
    with ProgressBar(*columns, console=Console(stderr=True), refresh_per_second=2, disable=not jobs) as bar:
        task = bar.add_task("", total=sum(job.run.steps for job in jobs), completed=sum(done.values()))

        def on_step(job: Job, step: int) -> None:
            gain = min(step, job.run.steps) - done[job.folder]
            if gain >= job.run.steps / 200 or (gain > 0 and step >= job.run.steps):
                done[job.folder] += gain
                bar.advance(task, gain)

        yield on_step


class _InProcess(Observer):
    def __init__(self, job: Job, stop: threading.Event, on_step: OnStep) -> None:
        self.job, self.stop, self.report = job, stop, on_step

    def should_stop(self) -> bool:
        return self.stop.is_set()

    def on_step(self, step: int) -> None:
        self.report(self.job, step)


def train(record: RunRecord, out: Path) -> None:
    """Train one run in this process. After Ctrl-C or SIGTERM it saves, and raises `KeyboardInterrupt`."""
    claim_run(out, record)
    job = Job(record.config, out)
    with stop_on_signals() as stop, _progress_bar([] if Progress.of(out).finished else [job]) as on_step:
        execute(job.run, out, _InProcess(job, stop, on_step))
    if stop.is_set():
        raise KeyboardInterrupt


def run_jobs(jobs: list[Job], workers: int | None = None, ray: str | None = None) -> list[str]:
    """Run those that are not finished, and return a line for each that failed. Signals act as in `train`."""
    jobs = [job for job in jobs if not Progress.of(job.folder).finished]
    with stop_on_signals() as stop, _progress_bar(jobs) as on_step:
        if ray and jobs:
            run_on_ray(jobs, ray, stop, on_step)
        else:
            run_locally(jobs, workers or available_cores(), stop, on_step)
    if stop.is_set():
        raise KeyboardInterrupt
    return [_failure(job.folder) for job in jobs if not Progress.of(job.folder).finished]


def _failure(folder: Path) -> str:
    lines = (folder / ERROR).read_text(encoding="utf-8").strip().splitlines() if (folder / ERROR).exists() else []
    return f"{folder / ERROR}: {lines[-1]}" if lines else f"{folder}: its process died, or could not write."


def output_folder(grid: GridConfig, command: str, *details: str) -> Path:
    words = [command, resolve_env(grid.env[0]), *details]
    return Path(grid.out).expanduser() if grid.out else Path("runs") / "-".join(map(slug, words))


def shard_of(records: list[RunRecord], shard: str | None) -> list[RunRecord]:
    """Shard `I/N`, counted from 0. Each arm's runs are dealt round, so that no shard gets all of a slow arm."""
    if shard is None:
        return records
    index, _, count = shard.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise ValueError(f"shard must be I/N with I from 0 to N-1, such as 0/4; got {shard!r}.")
    by_arm = sorted(range(len(records)), key=lambda i: (records[i].config.task, records[i].config.arm))
    return [records[i] for i in sorted(by_arm[int(index) :: int(count)])]


def run_grid(records: list[RunRecord], out: Path, workers: int | None, ray: str | None, shard: str | None) -> list[str]:
    if workers is not None:
        check_range("workers", workers, 1, whole=True)
    mine = shard_of(records, shard)
    claim_grid(out, records)
    return run_jobs([Job(record.config, record.folder_in(out)) for record in mine], workers, ray)


def compare(
    *, workers: int | None = None, ray: str | None = None, shard: str | None = None, **keys: Any
) -> pd.DataFrame:
    """`rlgumbel compare` from Python, with a config file's keys. Returns the summary table.

    Runs are separate processes, so call it under `if __name__ == "__main__":`.
    """
    grids = suite_config(keys | ({"out": str(keys["out"])} if keys.get("out") else {}), {})
    records = plan(*grids)
    out = output_folder(grids[0], "compare")
    failures = run_grid(records, out, workers, ray, shard)
    summary = write_report(out).summary
    if failures:
        raise RuntimeError(f"{len(failures)} of {len(records)} runs failed. {failures[0]}")
    return summary
