"""The manual's code blocks and the example scripts run as they are written."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from rlgumbel.experiments.config import suite_config
from rlgumbel.experiments.plan import plan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = ((page, re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)) for page in PAGES)
    return [pytest.param(code, id=f"{page.stem}-{index}") for page, codes in found for index, code in enumerate(codes)]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_blocks_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("block.py").write_text(code, encoding="utf-8")
    if "__main__" in code:
        subprocess.run([sys.executable, "block.py"], check=True)
    else:
        runpy.run_path("block.py")


@pytest.mark.parametrize("text", blocks("toml"))
def test_config_blocks_are_valid(text):
    assert plan(*suite_config(tomllib.loads(text), {}))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("train_agent.py", r"Mean return: [3-5]\d\d"),
        ("categorical_vae.py gumbel_st --steps 50", r"gumbel_st +[23]\d\."),
    ],
)
def test_examples_run(command, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "scripts" / sys.argv[0]), run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)
