"""How commands are read on Windows. Only the platform's name is simulated."""

from types import SimpleNamespace

import pytest

from loopbreak.cli.launch import child
from loopbreak.events import command
from loopbreak_detectors import ConfigError


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(command, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(child.shutil, "which", {"codex": r"C:\npm\codex.CMD"}.get)


def test_a_hook_loses_its_quotes_and_keeps_its_backslashes():
    words = command.split_command(r""""C:\Program Files\py.exe" C:\O'Neil\hook.py --to="a b" #1""")
    assert words == [r"C:\Program Files\py.exe", r"C:\O'Neil\hook.py", "--to=a b", "#1"]


def test_a_batch_file_is_no_hook():
    with pytest.raises(ConfigError, match="batch file"):
        command.split_command(r"C:\hooks\notify.BAT")


def test_an_agent_from_npm_is_found():
    assert child.located(["codex", "Fix it."]) == [r"C:\npm\codex.CMD", "Fix it."]


def test_a_prompt_never_becomes_a_command():
    with pytest.raises(OSError, match=r"cmd\.exe"):
        child.located(["codex", "a&calc"])
    assert child.located(["agent.exe", "a&calc"]) == ["agent.exe", "a&calc"]
