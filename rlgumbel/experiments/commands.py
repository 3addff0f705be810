"""What each command does. Each imports only what it needs: a report, for one, loads no torch."""

import ast
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from rlgumbel.experiments.config import GridConfig, Settings, merged, nested, read_toml, suite_config
from rlgumbel.experiments.folders import Progress, RunRecord


def _value(text: str) -> Any:
    """A Python literal or TOML's true and false; anything else is text."""
    try:
        value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text
    return list(value) if isinstance(value, tuple) else value


def _values(text: str) -> list[Any]:
    values = _value(f"[{text}]")
    return values if isinstance(values, list) else [_value(part.strip()) for part in text.split(",")]


def _grids(config: Path | None, flags: Settings) -> list[GridConfig]:
    for key, parse in (("settings", _value), ("sweep", _values)):
        table: Settings = {}
        for assignment in flags.get(key, []):
            name, equals, text = assignment.partition("=")
            if not equals:
                raise ValueError(f"Write a setting as KEY=VALUE, not {assignment!r}.")
            table = merged(table, nested(name.strip(), parse(text.strip())))
        flags[key] = table
    return suite_config(read_toml(config) if config else {}, flags)


def _grid(config: Path | None, flags: Settings) -> GridConfig:
    first, *others = _grids(config, flags)
    if others:
        raise ValueError(f"{config} holds {1 + len(others)} grids, and this command takes one. Use rlgumbel compare.")
    return first


def _print_tensorboard_command(out: Path) -> None:
    # Inside a virtual environment that is not active, the bare name would not be found.
    beside = Path(sys.executable).with_name("tensorboard")
    program = "tensorboard" if shutil.which("tensorboard") or not beside.exists() else os.path.relpath(beside)
    print(f"To see the curves, run:\n{shlex.join([program, '--logdir', str(out)])}")


def train(config: Path | None, **flags: Any) -> None:
    from rlgumbel.experiments import grid, plan

    if config and config.suffix == ".json":
        if set(flags) != {"out"}:
            raise ValueError("A run.json is rerun as it is. Give --out, a new folder, and no other flag.")
        earlier, out = RunRecord.read(config), Path(flags["out"])
        record = plan.record_of(earlier.config)
        for name in earlier.sources_changed_in(record):
            print(f"rlgumbel: {name} has changed since that run, so this one may differ.", file=sys.stderr)
    else:
        settings = _grid(config, flags)
        records = plan.plan(
            settings if "seeds" in settings.model_fields_set else settings.model_copy(update={"seeds": 1})
        )
        if len(records) > 1:
            raise ValueError(f"That is {len(records)} runs, and train takes one. Use rlgumbel compare.")
        record, out = records[0], grid.output_folder(settings, "train", records[0].config.arm, f"seed{settings.seed}")
    grid.train(record, out)
    last = Progress.of(out).evaluations[-1]
    print(f"Return {last['return']:.4g} after {last['step']} steps and {last['seconds']:.1f} s. The run is in {out}.")
    _print_tensorboard_command(out)


def compare(
    config: Path | None, workers: int | None, ray: str | None, shard: str | None, dry_run: bool, **flags: Any
) -> int:
    grids = _grids(config, flags)
    from rlgumbel.experiments import grid, plan

    records = plan.plan(*grids)
    out = grid.output_folder(grids[0], "compare")
    if dry_run:
        for record in grid.shard_of(records, shard):
            run, state = record.config, "finished" if Progress.of(record.folder_in(out)).finished else "to run"
            print(f"{run.task}\t{run.arm}\tseed {run.seed}\t{run.steps} steps\t{state}")
        return 0
    failures = grid.run_grid(records, out, workers, ray, shard)
    for failure in failures:
        print(f"rlgumbel: a run failed. {failure}", file=sys.stderr)
    report(out, None)
    return 1 if failures else 0


def tune(
    config: Path | None, workers: int | None, ray: str | None, trials: int, trial_seeds: int, **flags: Any
) -> None:
    settings = _grid(config, flags)
    from rlgumbel.experiments import grid, tune

    path = tune.tune(settings, grid.output_folder(settings, "tune"), trials, trial_seeds, workers, ray)
    print(
        f"To compare the tuned arms on other seeds, run:\n{shlex.join(['rlgumbel', 'compare', '--config', str(path)])}"
    )


def report(folder: Path, threshold: float | None) -> None:
    from rlgumbel.experiments.reporting.report import write_report
    from rlgumbel.experiments.reporting.tables import print_tables

    print_tables(write_report(folder, threshold))
    print(f"Tables and figures are in {folder}.")
    _print_tensorboard_command(folder)


def evaluate(folder: Path, episodes: int, seed: int, video: str | None, best: bool) -> None:
    from rlgumbel.experiments.running.evaluator import evaluate_run, record_video

    if video is not None:
        path = Path(video) if video else folder / "video.mp4"
        record_video(folder, path, seed, best=best)
        print(f"Wrote {path}.")
    returns = evaluate_run(folder, episodes, seed, best=best)
    print(f"Mean return {returns.mean():.4g} over {episodes} episodes (standard deviation {returns.std():.3g}).")


def export(folder: Path, out: Path | None, best: bool) -> None:
    from rlgumbel.experiments.running.evaluator import open_run
    from rlgumbel.sb3.export import export_onnx

    path = out or folder / "policy.onnx"
    if path.suffix != ".onnx":
        raise ValueError(f"The exported file's name must end in .onnx, and is {path.name}.")
    export_onnx(open_run(folder, best=best)[1], path)
    print(f"Wrote {path}.")
