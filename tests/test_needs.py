"""A test that lacks the corpora must not pass unnoticed in CI."""

import os
import subprocess
import sys

import pytest

from tests.support.shared import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "status"), [("", pytest.ExitCode.OK), ("true", pytest.ExitCode.TESTS_FAILED)])
def test_missing_corpora_fail_only_in_ci(tmp_path, ci, status):
    command = [sys.executable, "-m", "pytest", "-q", "tests/detectors/history/test_accuracy.py"]
    env = os.environ | {"CI": ci, "SHARED_DIR": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout
    assert "needs the corpora" in done.stdout and "passed" not in done.stdout
