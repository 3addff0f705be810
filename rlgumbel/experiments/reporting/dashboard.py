"""The comparison inside TensorBoard: a run per arm with its bands, a layout, the HParams table and the summary."""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as layout_metadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from rlgumbel.experiments.folders import slug
from rlgumbel.experiments.reporting.results import Results
from rlgumbel.experiments.reporting.tables import markdown
from rlgumbel.experiments.running.events import replace_events

SUMMARY_FOLDER = "summary"
_CHARTS = {"return": "return", "variance": "gradient_variance", "bias": "gradient_bias", "temperature": "temperature"}
_EDGES = ("iqm", "low", "high")


def _event(summary: Summary, step: int = 0) -> Event:
    return Event(wall_time=time.time(), step=step, summary=summary)


def _scalars(values: dict[str, float], step: int) -> Event:
    return _event(Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]), step)


def write_dashboard(results: Results, out: Path) -> None:
    events: dict[str, list[Event]] = defaultdict(list)
    charts: dict[str, dict[str, layout_pb2.Chart]] = defaultdict(dict)
    for column, title in _CHARTS.items():
        for curve in results.curves(column):
            # A margin chart needs its three tags in one run.
            tags = [f"{slug(curve.env)}/{title}/{edge}" for edge in _EDGES]
            series = layout_pb2.MarginChartContent.Series(value=tags[0], lower=tags[1], upper=tags[2])
            charts[curve.env][title] = layout_pb2.Chart(
                title=title, margin=layout_pb2.MarginChartContent(series=[series])
            )
            for step, *values in np.stack([curve.x, curve.middle, curve.low, curve.high], 1).tolist():
                events[curve.arm].append(_scalars(dict(zip(tags, values, strict=True)), round(step)))

    finals = results.summary.dropna(subset="iqm").groupby("arm")
    for arm, runs in results.runs.groupby("arm"):
        # The HParams table needs the same keys in every run.
        settings = {key: "/".join(runs[key].dropna().unique()) or "-" for key in ("arm", "algo", "estimator", "critic")}
        events[str(arm)].append(_event(hparams.hparams_pb(settings)))
        if arm in finals.groups:
            scores = finals.get_group(arm)
            final = {f"final_iqm/{slug(env)}": value for env, value in zip(scores["env"], scores["iqm"], strict=True)}
            events[str(arm)].append(_scalars(final, 0))
    for arm, arm_events in events.items():
        replace_events(out / SUMMARY_FOLDER / slug(arm), arm_events)

    # TensorBoard draws the charts of a category last first.
    categories = [layout_pb2.Category(title=env, chart=list(of_env.values())[::-1]) for env, of_env in charts.items()]
    layout = Summary.Value(
        tag=layout_metadata.CONFIG_SUMMARY_TAG,
        metadata=layout_metadata.create_summary_metadata(),
        tensor=make_tensor_proto(layout_pb2.Layout(category=categories).SerializeToString()),
    )
    replace_events(
        out / SUMMARY_FOLDER, [_event(Summary(value=[layout])), _event(text_pb("summary", markdown(results)))]
    )
