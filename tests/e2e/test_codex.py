"""The events that were chosen for Codex's sake, against Codex itself."""

import pytest

from tests.e2e.agents.clients import FINISHED, Codex
from tests.support.upstream import LOOP, Say

pytestmark = pytest.mark.agents


def test_keepalives_reset_its_idle_timer(upstream, start, tmp_path):
    codex = Codex(tmp_path)
    codex.aim(start(timeouts={"keepalive": 0.5}).origin)
    with (codex.home / ".codex" / "config.toml").open("a") as config:
        config.write("\nstream_idle_timeout_ms = 4000\n")
    upstream.play(codex.shell("echo done > done.txt", delta=4, pause=0.5), codex.finish())
    assert codex.run("Write the file done.txt.") == 0, codex.output
    assert (codex.work / "done.txt").read_text() == "done\n"
    assert FINISHED in codex.output
    assert len(upstream.asked) == 2


def test_a_halt_as_an_error_is_not_asked_again(upstream, start, tmp_path):
    codex = Codex(tmp_path)
    codex.aim(start(halt="error").origin)
    upstream.play(Say(LOOP))
    assert codex.run("Write the file done.txt.") == 1
    assert "[loopbreak]" in codex.output
    assert len(upstream.asked) == 3
