"""The `run` fixture, for the tests of the offline commands."""

import os

import pytest
from click.testing import CliRunner

from loopbreak.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in an empty folder, with no setting from the environment."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith(("LOOPBREAK_", "LOOP_", "OMA_")):
            monkeypatch.delenv(name)

    def run(*args, **options):
        return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)

    return run
