"""The package as users get it: built, installed into an empty environment, and run outside the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.require import require
from tests.support.shared import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source archive, so that this is checked too."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_both_packages_and_nothing_else(wheel):
    sources = {
        path.relative_to(ROOT / root).as_posix()
        for root in ("app", "detectors")
        for path in (ROOT / root).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == sources
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
    assert names >= {
        *(f"loopbreak/settings/presets/{name}.toml" for name in ("pi", "tota", "dsh", "rabadon", "linter")),
        *(f"loopbreak/settings/messages/{name}.toml" for name in ("stream", "history", "proxy")),
        "loopbreak/admin/static/index.html",
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(source, request, tmp_path):
    if source == "git":
        require((ROOT / ".git").exists(), "needs a git checkout")
    target = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    python, loopbreak = tmp_path / "venv/bin/python", tmp_path / "venv/bin/loopbreak"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--constraint", ROOT / "requirements.lock", target, cwd=tmp_path)

    assert str(tmp_path) in run(python, "-c", "import loopbreak; print(loopbreak.__file__)", cwd=tmp_path)
    run(loopbreak, "--help", cwd=tmp_path)  # Imports every subcommand, with no development package there.
    shown = run(loopbreak, "demo", cwd=tmp_path)
    assert "output_loop: resume" in shown
    assert "tool_loop: advise" in shown
