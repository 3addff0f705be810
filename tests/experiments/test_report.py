import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import markdown
import numpy as np
import pandas as pd
import pytest
from commands import run, wait_until
from playwright.sync_api import expect, sync_playwright

import rlgumbel
from rlgumbel.experiments.config import grid_config
from rlgumbel.experiments.folders import PROGRESS, Progress, claim_grid
from rlgumbel.experiments.plan import plan
from rlgumbel.experiments.reporting.results import OVERALL


def write_grid(finals, envs=("first",), factors=None):
    """Runs that climb in a straight line to their final return, over 1,000 steps and 10 seconds."""
    (template,) = plan(grid_config({"env": "CartPole-v1", "seeds": 1}))
    runs = [(env, arm, seed, final) for env in envs for arm in finals for seed, final in enumerate(finals[arm])]
    configs = [template.config.model_copy(update={"env": env, "arm": arm, "seed": seed}) for env, arm, seed, _ in runs]
    records = [
        template.model_copy(update={"config": each, "factors": (factors or {}).get(each.env)}) for each in configs
    ]
    claim_grid(Path("grid"), records)
    for record, (*_, final) in zip(records, runs, strict=True):
        rows = [
            {"step": 100 * t, "seconds": t, "return": (final or 0) * t / 10, "temperature": 1} for t in range(1, 11)
        ]
        measured = dict.fromkeys(["bias", "variance", "cosine", "critic_calls", "truth_error"], 0.5)
        measured["variance"] *= (record.factors or 1) * (1 + record.config.seed**2)
        diagnostics = [{"step": step, "estimator": "gumbel_st", **measured} for step in (500, 1000)]
        progress = Progress(
            finished=final is not None, evaluations=rows if final else rows[:3], diagnostics=diagnostics
        )
        progress.write(record.folder_in(Path("grid")) / PROGRESS)


CLEAR = {"good": [500, 600, 700, 800, 9000], "bad": [10, 20, 30, 40, 490]}


def test_the_summary_has_the_figures_worked_out_by_hand(capsys, monkeypatch):
    write_grid(CLEAR, envs=("first", "second"))
    with monkeypatch.context() as patch:
        for name in ("load", "loads", "Unpickler"):
            patch.delattr(pickle, name)
        summary = rlgumbel.load_results("grid").summary.set_index(["env", "arm"])
    assert summary.loc["first", "good"][["iqm", "steps_to_threshold", "seconds_to_threshold"]].tolist() == [700, 700, 7]
    assert summary.loc["first", "bad"][["iqm", "steps_to_threshold"]].tolist() == [30, np.inf]
    assert summary.loc[OVERALL, "good"]["iqm"] == pytest.approx((700 - 10) / (9000 - 10))
    assert run("report grid --threshold 1") == 0
    assert capsys.readouterr().out.count("good beats every other arm") == 3
    assert pd.read_csv("grid/summary.csv")["steps_to_threshold"].max() == 100
    assert Path("grid/return_by_steps.png").read_bytes()[1:4] == b"PNG"
    assert Path("grid/return_by_seconds.pdf").read_bytes()[1:4] == b"PDF"


@pytest.mark.parametrize(("factors", "variances"), [([2, 16], [5, 40]), ([4, 4], []), ([None, 4], [])])
def test_variance_is_drawn_against_the_factors_where_they_differ(factors, variances):
    write_grid(CLEAR, envs=("first", "second"), factors=dict(zip(("first", "second"), factors, strict=True)))
    assert run("report grid") == 0
    assert rlgumbel.load_results("grid").variance_by_factors["variance"].tolist() == variances
    assert Path("grid/variance_by_factors.png").exists() == bool(variances)


def test_gradients_at_different_temperatures_are_not_pooled():
    assert run("compare --env CartPole-v1 --temperature 0.1 1 --seeds 1 --steps 1024 --eval-every 1024 --out grid") == 0
    variances = rlgumbel.load_results("grid").gradients.set_index("temperature")["variance"]
    assert variances["0.1"] > 5 * variances["1.0"]
    assert "| gumbel_st at temperature 0.1 |" in Path("grid/report.md").read_text()


@pytest.mark.parametrize(
    ("finals", "verdict"),
    [
        ({"good": [500, 600, 700, 800, None], "bad": CLEAR["bad"]}, "Too few finished seeds"),
        ({"good": [None], "bad": [None]}, "Too few finished seeds"),
        ({"good": [2, 4, 6, 8, 10], "bad": [1, 3, 5, 7, 9]}, "No arm clearly beats"),
    ],
)
def test_no_winner_is_named_without_the_evidence(finals, verdict, capsys):
    write_grid(finals)
    assert run("report grid") == 0
    printed = capsys.readouterr().out
    assert verdict in printed and "beats every other" not in printed


def test_hostile_names_stay_text(capsys, tmp_path):
    names = ["../../up", "a/b", "a_b", "<b>bold</b>", "x|y", "=1+1", "[red]$\\frac$", "_under", ".."]
    write_grid({name: [1] for name in names}, envs=("=../<i>",))
    assert run("report grid") == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in names)
    assert {path.name for path in tmp_path.iterdir()} == {"grid", "toy_envs.py"}
    assert len(list(Path("grid").glob("*/*/seed_0"))) == len(names)
    table = pd.read_csv("grid/results.csv")
    assert set(table["env"]) == {"'=../<i>"} and set(table["arm"]) == {*names, "'=1+1"} - {"=1+1"}
    page = markdown.markdown(Path("grid/report.md").read_text(), extensions=["tables"])
    assert "<b>" not in page and "<i>" not in page and "<td>x&#124;y</td>" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_a_real_tensorboard_shows_the_bands_the_hparams_rows_and_the_summary():
    write_grid(CLEAR)
    assert run("report grid") == 0
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", "grid", "--host", "127.0.0.1", "--port", "0"]
    with (
        subprocess.Popen([*command, "--load_fast", "false"], stderr=subprocess.PIPE, text=True) as server,
        sync_playwright() as tool,
    ):
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))
            browser = tool.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1900, "height": 900})
            page.goto(f"{url}#custom_scalars")
            expect(page.locator("tf-custom-scalar-margin-chart-card")).to_have_count(4, timeout=20_000)
            bands = page.locator("tf-custom-scalar-margin-chart-card").first.locator("path.area")
            expect(bands).to_have_count(2, timeout=20_000)
            wait_until(lambda: all(band.bounding_box()["height"] > 1 for band in bands.all()), 30)
            page.get_by_role("tab", name="hparams").click()
            rows = page.locator("tf-hparams-table-view vaadin-grid")
            for text in ("good", "bad", "700.00", "30.000"):
                expect(rows.get_by_text(text, exact=True).first).to_be_visible(timeout=20_000)
            page.get_by_role("tab", name="text").click()
            expect(page.get_by_text("good beats every other arm")).to_be_visible(timeout=20_000)
        finally:
            server.kill()
