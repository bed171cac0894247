import os
import re
import signal
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from loopbreak.cli import demo
from loopbreak.cli.demo_model import CONCLUSION, OPENING, STUCK
from loopbreak.settings.load import load_settings
from tests.support.proxy import free_port

COMMAND = [sys.executable, "-m", "loopbreak", "demo"]


def environment(home, **more):
    return {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), "COLUMNS": "80"} | more


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """One run, for a user whose own settings would each spoil it, on a terminal without Unicode."""
    home = tmp_path_factory.mktemp("home")
    env = environment(
        home,
        LOOPBREAK_MODE="off",
        LOOPBREAK_MISSPELT="1",
        LOOPBREAK_CONFIG=str(home / "missing.toml"),
        LOOPBREAK_STORE=str(home / "store.db"),
        LOOPBREAK_HOOK_LOG=str(home / "events.jsonl"),
        HTTP_PROXY=f"http://127.0.0.1:{free_port()}",
        PYTHONIOENCODING="ascii",
    )
    done = subprocess.run(COMMAND, env=env, cwd=home, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return SimpleNamespace(text=done.stdout, home=home)


def summary(text):
    """(proxy, ending, tokens, model calls, tool runs) of each run."""
    rows = re.findall(r"(on|off)[ |]+([a-z ]+?)[ |]+([\d,]+)[ |]+(\d+)[ |]+(\d+)[ |]+\d+\.\d", text)
    return [(*row[:2], *(int(figure.replace(",", "")) for figure in row[2:])) for row in rows]


def test_both_loops_run_to_their_limit_alone_and_end_with_the_proxy(shown):
    stream_alone, stream, tools_alone, tools = summary(shown.text)
    assert stream_alone == ("off", "out of tokens", 1500, 1, 0)
    assert (stream[1], stream[3]) == ("done", 2) and stream[2] < 1000
    assert tools_alone == ("off", "out of turns", 25, 25, 25)
    assert tools[1] == "done"
    assert tools[4] < 10
    assert tools[3] == tools[4] + 2  # One is for advice, and the last reply runs no tool.


def test_it_shows_what_the_proxy_did_and_how_the_model_went_on(shown):
    assert re.search(r"(?s)resume.*: advise.*shown 1 of its 3 turns.*no manage.py.*All 12 tests", shown.text)
    answer = re.search(r"(?s)output_loop: resume.*```python *\n(.*?)^ *```", shown.text, re.MULTILINE)[1]
    assert textwrap.dedent(re.sub(" +\n", "\n", answer)) + "```" == (OPENING + STUCK + CONCLUSION)[10:]
    assert max(map(len, shown.text.splitlines())) <= 80


def test_it_leaves_no_file(shown):
    assert list(shown.home.iterdir()) == []


def test_it_fails_if_the_proxy_does_not_help(monkeypatch):
    monkeypatch.setattr(demo, "SCENES", demo.SCENES[1:])
    monkeypatch.setattr(
        demo, "load_settings", lambda flags, **rest: load_settings(flags | {"mode": "off"}, **rest)
    )
    done = CliRunner().invoke(demo.command, env={"no_proxy": "*"})
    assert done.exit_code == 1
    assert [row[1] for row in summary(done.output)] == ["out of turns"] * 2


@pytest.mark.slow
def test_ctrl_c_ends_it_cleanly(tmp_path):
    with subprocess.Popen(
        COMMAND,
        env=environment(tmp_path),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stdout if "without loopbreak" in line)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.strip()) == (1, "Aborted!")
    assert list(tmp_path.iterdir()) == []
