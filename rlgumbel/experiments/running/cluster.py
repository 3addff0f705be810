"""Running many runs on a Ray cluster. Folders travel as bytes, so the nodes need no shared disk."""

import contextlib
import queue
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from rlgumbel.experiments.config import RunConfig
from rlgumbel.experiments.folders import ERROR, PROGRESS, Progress, lock
from rlgumbel.experiments.plan import user_sources
from rlgumbel.experiments.running.run import Observer, execute
from rlgumbel.experiments.running.workers import Job, OnStep
from rlgumbel.support.files import write_file
from rlgumbel.support.names import import_extra

Files = dict[str, bytes]
_TRIES = 4


def _pack(folder: Path) -> Files:
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}


def _unpack(files: Files, folder: Path, earlier: set[str]) -> None:
    """The progress file names a checkpoint, so it comes after the new files and before the old ones go."""
    for name in sorted(files, key=lambda name: name == PROGRESS):
        write_file(folder / name, files[name])
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)


class _Courier(Observer):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.outbox: queue.Queue[Files | None] = queue.Queue()
        self.stop = threading.Event()

    def should_stop(self) -> bool:
        return self.stop.is_set()

    def on_checkpoint(self) -> None:
        self.outbox.put(_pack(self.folder))


def _remote_run(run: RunConfig, files: Files, sources: Files) -> Iterator[Files]:
    """Yields the run's folder at each checkpoint, and at its end."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), ThreadPoolExecutor(1) as pool:
        _unpack(sources, Path(scratch), set())
        courier = _Courier(Path(scratch) / ".run")
        _unpack(files, courier.folder, set())
        pool.submit(execute, run, courier.folder, courier).add_done_callback(lambda _: courier.outbox.put(None))
        try:
            while (snapshot := courier.outbox.get()) is not None:
                yield snapshot
        finally:
            courier.stop.set()
        yield _pack(courier.folder)


def _local_sources(run: RunConfig) -> Files:
    """The user's modules under the working directory. Any others must be installed on every node."""
    paths = (path.resolve() for path in user_sources(run).values())
    return {str(path.relative_to(Path.cwd())): path.read_bytes() for path in paths if path.is_relative_to(Path.cwd())}


def run_on_ray(jobs: list[Job], address: str, stop: threading.Event, on_step: OnStep) -> None:
    """One job per CPU of the cluster. A job whose worker dies goes on elsewhere from its last checkpoint."""
    ray = import_extra("ray", "ray")
    try:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise ValueError(f"Cannot join a Ray cluster at {address}: {error}") from error
    remote = ray.remote(num_cpus=1, max_retries=0)(_remote_run)
    waiting, tries = jobs[::-1], Counter[Path]()
    running: dict[Any, tuple[Job, Any, set[str]]] = {}
    try:
        while (waiting or running) and not stop.is_set():
            while waiting and len(running) < max(1, ray.cluster_resources().get("CPU", 1)):
                job = waiting.pop()
                guard = lock(job.folder)
                guard.acquire()
                files = _pack(job.folder)
                tries[job.folder] += 1
                running[remote.remote(job.run, files, _local_sources(job.run))] = job, guard, set(files)
            for stream in ray.wait(list(running), timeout=0.2)[0]:
                job, guard, names = running[stream]
                try:
                    files = ray.get(next(stream))
                except (StopIteration, ray.exceptions.RayError) as end:
                    del running[stream]
                    if not isinstance(end, StopIteration) and tries[job.folder] < _TRIES:
                        waiting.append(job)
                    elif not isinstance(end, StopIteration):
                        write_file(job.folder / ERROR, str(end))
                    guard.release()
                    continue
                _unpack(files, job.folder, names)
                running[stream] = job, guard, set(files)
                progress = Progress.of(job.folder)
                on_step(job, job.run.steps if progress.finished else progress.checkpoint)
    finally:
        ray.shutdown()
        for _, guard, _ in running.values():
            guard.release()
