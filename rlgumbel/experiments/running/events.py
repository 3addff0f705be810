"""Writing and cutting TensorBoard event files, with no need of torch."""

import time
from collections.abc import Iterable
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from rlgumbel.support.files import atomic_write

_PATTERN = "events.out.tfevents.*"


def _write(path: Path, events: Iterable[Event]) -> None:
    with atomic_write(path) as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())


def replace_events(folder: Path, events: Iterable[Event]) -> None:
    """Make `events` the whole of a TensorBoard run. The file gets a new name, which a live TensorBoard notices."""
    earlier = list(folder.glob(_PATTERN))
    header = Event(wall_time=time.time(), file_version="brain.Event:2")
    _write(folder / _PATTERN.replace("*", str(time.time_ns())), [header, *events])
    for path in earlier:
        path.unlink()


def cut_events(folder: Path, last_step: int) -> None:
    """Drop what was logged after `last_step`, which a continued run is about to log again."""
    for path in folder.glob(_PATTERN):
        _write(path, [event for event in LegacyEventFileLoader(str(path)).Load() if event.step <= last_step])
