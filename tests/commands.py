"""Running the command line from tests."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rlgumbel.experiments.cli import main

TOYS = Path(__file__).with_name("toy_envs.py")
QUICK = "--steps 1024 --eval-every 512 --eval-episodes 2"


def run(line):
    return main(shlex.split(line))


def start(line, **options):
    """The real program, in a process group of its own."""
    command = [sys.executable, "-m", "rlgumbel", *shlex.split(line)]
    return subprocess.Popen(command, start_new_session=os.name == "posix", stdout=subprocess.DEVNULL, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def returns(out):
    return pd.read_csv(Path(out) / "results.csv").drop(columns="seconds")


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def logged_steps(folder):
    """Every scalar's steps, as they lie in the files, with none of TensorBoard's own repairs."""
    steps = {}
    events = [event for path in Path(folder).glob("events.*") for event in LegacyEventFileLoader(str(path)).Load()]
    for event in sorted(events, key=lambda event: event.wall_time):
        for value in event.summary.value:
            steps.setdefault(value.tag, []).append(event.step)
    return steps
