import ast
import subprocess
import sys
from pathlib import Path

import pytest

import rlgumbel

PACKAGE = Path(rlgumbel.__file__).parent
# Each layer with the packages that only it and the layers above it may import.
LAYERS = [
    ({"support"}, set()),
    ({"core"}, {"torch", "numpy"}),
    ({"spaces", "envs"}, {"gymnasium"}),
    ({"sb3"}, {"stable_baselines3", "psutil"}),
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for name in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                yield name.removeprefix("rlgumbel.").partition(".")[0]


@pytest.mark.parametrize("level", range(len(LAYERS)))
def test_imports_point_down(level):
    allowed = set(sys.stdlib_module_names).union(*(own | others for own, others in LAYERS[: level + 1]))
    files = [path for folder in LAYERS[level][0] for path in (PACKAGE / folder).rglob("*.py")]
    assert files
    assert {(path.name, name) for path in files for name in imports_of(path) if name not in allowed} == set()


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from rlgumbel.experiments.cli import _parser; _parser().format_help()", "torch"),
        ("import rlgumbel.experiments.reporting.report", "torch"),
        ("import rlgumbel; rlgumbel.GumbelHead(4, [2])", "stable_baselines3"),
    ],
)
def test_heavy_packages_load_only_when_needed(code, absent):
    subprocess.run([sys.executable, "-c", f"{code}; import sys; assert {absent!r} not in sys.modules"], check=True)
