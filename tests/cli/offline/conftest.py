import json
from pathlib import Path

import pytest

from tests.support.cli import run

__all__ = ["run"]


@pytest.fixture
def analyze(run):
    def analyze(name, content, *options):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        result = run("analyze", name, "--json", *options)
        return json.loads(result.stdout) | {"status": result.exit_code, "stderr": result.stderr}

    return analyze
