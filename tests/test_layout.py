"""What belongs where outside the product. `lint-imports` checks the direction of the product's imports."""

import ast
import subprocess
import sys

import pytest

from tests.support.shared import ROOT


def test_the_tests_mirror_the_source():
    def folders(parent):
        return {path.name for path in parent.iterdir() if any(path.glob("**/*.py"))}

    source, tests = folders(ROOT / "app" / "loopbreak"), folders(ROOT / "tests")
    assert tests - source == {"detectors", "docs", "e2e", "fuzz", "support"}
    assert source <= tests


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("tests", {"benchmarks"}),
        ("benchmarks", {"tests"}),
        (".ci/rig", {"tests", "benchmarks"}),
        ("app", {"tests", "benchmarks", "rig"}),
        ("detectors", {"tests", "benchmarks", "rig"}),
    ],
)
def test_tests_and_benchmarks_share_only_the_rig(folder, forbidden):
    imports = [(path, package) for path in (ROOT / folder).rglob("*.py") for package in packages_in(path)]
    assert imports
    assert [(path, package) for path, package in imports if package in forbidden] == []


def packages_in(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


@pytest.mark.slow
def test_every_benchmark_starts():
    """No other test runs them, so a name that one imports could go unnoticed."""
    script = """
import importlib, pkgutil
for found in pkgutil.iter_modules(["benchmarks"], "benchmarks."):
    importlib.import_module(found.name)
import benchmarks.recovery.__main__
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
