"""Running many runs on this machine: a process for each, so that one that crashes takes no other with it."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rlgumbel.experiments.config import RunConfig
from rlgumbel.experiments.running.run import Observer, execute

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Job(NamedTuple):
    run: RunConfig
    folder: Path


OnStep = Callable[[Job, int], None]


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event, so that runs can save. A second one interrupts."""
    stop = threading.Event()

    def handle(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker(Observer):
    def __init__(self, step: Any) -> None:
        self.step, self.stop = step, threading.Event()
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: self.stop.set())
        threading.Thread(target=self._stop_when_orphaned, daemon=True).start()

    def _stop_when_orphaned(self) -> None:
        parent: Any = multiprocessing.parent_process()
        parent.join()
        self.stop.set()

    def should_stop(self) -> bool:
        return self.stop.is_set()

    def on_step(self, step: int) -> None:
        self.step.value = step


def _work(job: Job, step: Any) -> None:
    gc.freeze()  # Collecting what was imported would copy it from the parent, and add to the run's seconds.
    torch.set_num_threads(1)
    try:
        execute(job.run, job.folder, _Worker(step))
    except Exception:  # The run's folder has the traceback.
        sys.exit(1)


def run_locally(jobs: list[Job], workers: int, stop: threading.Event, on_step: OnStep) -> None:
    """Run `workers` jobs at a time. No worker outlives this call."""
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    # Imported once, these cost each run nothing. The first optimiser of a process imports the second.
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    waiting = deque(jobs)
    running: dict[Any, tuple[Job, Any]] = {}
    try:
        while running or (waiting and not stop.is_set()):
            while waiting and len(running) < workers and not stop.is_set():
                job, step = waiting.popleft(), context.RawValue("q", 0)
                process = context.Process(target=_work, args=(job, step))
                process.start()
                running[process] = job, step
            wait([process.sentinel for process in running], timeout=0.2)
            for process, (job, step) in list(running.items()):
                on_step(job, step.value)
                if not process.is_alive():
                    del running[process]
                elif stop.is_set():
                    process.terminate()
    finally:
        for process in running:
            process.kill()
            process.join()
