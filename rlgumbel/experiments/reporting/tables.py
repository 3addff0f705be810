"""Results as text for a terminal, Markdown or a spreadsheet. In each, a user's names stay text."""

import html
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from rlgumbel.experiments.reporting.results import OVERALL, Results, at_temperature


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]
    note: str


def _number(value: float) -> str:
    if not math.isfinite(value):
        return "-" if math.isnan(value) else "never"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}" if abs(value) >= 10 else f"{value:.3g}"


def _interval(value: float, low: float, high: float) -> str:
    return _number(value) if math.isnan(low) else f"{_number(value)} ({_number(low)} to {_number(high)})"


def tables(results: Results) -> Iterator[Table]:
    for env, arms in results.summary.groupby("env", sort=False):
        ranked = arms.sort_values("iqm", ascending=False, kind="stable").to_dict("records")
        pairs = results.improvement
        against = pairs[(pairs["env"] == env) & (pairs["arm"] == ranked[0]["arm"])].set_index("over")
        rows = []
        for arm in ranked:
            chance = against.loc[arm["arm"], ["probability", "low", "high"]] if arm["arm"] in against.index else None
            row = {
                "arm": arm["arm"],
                "critic": arm["critic"] or "-",
                "runs": f"{arm['finished']} of {arm['planned']} seeds",
                "scaled IQM (95%)" if env == OVERALL else "final IQM (95%)": _interval(
                    arm["iqm"], arm["low"], arm["high"]
                ),
                "P(top beats it)": "-" if chance is None else _interval(*chance),
                "steps to threshold": _number(arm["steps_to_threshold"]),
                "seconds to threshold": _number(arm["seconds_to_threshold"]),
                "seconds": _number(arm["seconds"]),
            }
            rows.append(row)
        filled = [column for column in rows[0] if any(row[column] != "-" for row in rows)]
        yield Table(str(env), [{column: row[column] for column in filled} for row in rows], results.verdict(str(env)))
    for (env, critic), measured in results.gradients.groupby(["env", "critic"]):
        numbers = measured.drop(columns=["env", "critic"]).set_index(["measured", "temperature"]).to_dict("index")
        rows = [
            {"estimator": at_temperature(*name)} | {key: _number(value) for key, value in row.items()}
            for name, row in numbers.items()
        ]
        yield Table(f"{env}: gradients of the {critic} critic", rows, "Medians, relative to the true gradient.")


def print_tables(results: Results) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    for table in tables(results):
        drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column in table.rows[0]:
            drawn.add_column(column, overflow="fold")
        for row in table.rows:
            drawn.add_row(*map(Text, row.values()))
        for part in (Text(table.title, style="bold"), drawn, Text(table.note), Text()):
            console.print(part)


def escape_markdown(text: str) -> str:
    """Character references are plain text in every Markdown dialect, inside tables too."""
    text = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*\[\]|#~$]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match[0])};", text)


def markdown(results: Results) -> str:
    lines = []
    for table in tables(results):
        lines += [f"## {escape_markdown(table.title)}", ""]
        for cells in (table.rows[0], ["---"] * len(table.rows[0]), *(row.values() for row in table.rows)):
            lines.append(f"| {' | '.join(map(escape_markdown, cells))} |")
        lines += ["", escape_markdown(table.note), ""]
    return "\n".join(lines)


def csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.copy()
    for column in frame.select_dtypes(exclude="number"):
        risky = (text for text in frame[column].dropna().unique() if str(text).startswith(tuple("=+-@\t\r")))
        safe[column] = frame[column].replace({text: f"'{text}" for text in risky})
    return safe.to_csv(index=False, lineterminator="\n")
