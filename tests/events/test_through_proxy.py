"""Sinks, with real traffic."""

import json
import shlex
import shutil
import subprocess

import pytest

from loopbreak.events import hub
from tests.admin.helpers import ask
from tests.events.helpers import Receiver
from tests.proxy.helpers import HELLO, post
from tests.support.proxy import Proxy
from tests.support.require import require
from tests.support.upstream import LOOP, Say, eventually


def test_every_sink_gets_the_same_event(start, upstream, tmp_path, caplog):
    out = tmp_path / "hook.json"
    with Receiver() as receiver:
        proxy = start(
            webhook_url=receiver.url, hook_cmd=shlex.join(["sh", "-c", 'printf %s "$1" > "$0"', str(out)])
        )
        upstream.play(Say(reasoning=LOOP), Say("Done."))
        heard = ask(proxy, headers={"x-loopbreak-session": "s1"})
        [event] = proxy.events(1)
        assert eventually(lambda: receiver.asked)[0].json == event
    assert json.loads(eventually(lambda: out.exists() and out.read_text())) == event
    assert event["id"] in heard.info.values()
    assert (event["event"], event["sessionId"], event["consecutiveLoops"]) == ("thinking_loop", "s1", 1)
    assert event["details"].items() >= {"stream": "thinking", "kind": "character", "escalated": False}.items()
    assert (event["action"], event["outcome"]) == ("resume", "recovered")
    assert "check the config" not in json.dumps(event) + caplog.text
    assert sum(event["id"] in line for line in caplog.messages) == 1


def test_pis_jq_line_works_on_the_log(proxy, upstream):
    require(shutil.which("jq"), "needs jq")
    for model, reply in (("a", Say(LOOP)), ("a", Say(LOOP)), ("b\ud800", Say(reasoning=LOOP))):
        upstream.play(reply, Say("Done."))
        ask(proxy, model=model)
    proxy.events(3)
    line = r"""jq -r '"\(.model.id) \(.event)"' "$0" | sort | uniq -c"""
    counted = subprocess.check_output(["sh", "-c", line, proxy.log]).decode().split()
    assert counted == ["2", "a", "output_loop", "1", "b\ufffd", "thinking_loop"]


def test_stuck_and_broken_sinks_change_nothing_for_the_agent(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "CLOSE_SECONDS", 0.1)

    def replies(**settings):
        with Proxy(upstream.url, tmp_path, **settings) as proxy:
            upstream.play(*[Say(LOOP), Say("Done.")] * 6)
            return [ask(proxy).text for _ in range(6)], proxy.stats()["sink_errors"]

    with Receiver(status=None) as receiver:
        # Neither hook ends before the test does, so a request that waited for one would never return.
        stuck = {"webhook_url": receiver.url, "hook_cmd": "sh -c 'sleep 900'", "hook_timeout_ms": 900_000}
        texts, errors = replies(**stuck, hook_log="/dev/full")
        assert receiver.asked and list(errors) == ["log"]
    assert texts == replies()[0]


@pytest.mark.parametrize(("actions", "rules"), [("halt", ["output_loop", "budget"]), ("budget", ["budget"])])
def test_the_webhook_can_be_limited_and_has_a_line_for_a_chat(upstream, tmp_path, actions, rules):
    with Receiver() as receiver:
        settings = {"webhook_url": receiver.url, "webhook_actions": actions, "budget": {"requests": 3}}
        with Proxy(upstream.url, tmp_path, **settings) as proxy:
            upstream.play(Say(LOOP))
            for _ in range(2):
                post(proxy, HELLO | {"model": "`<!channel>\x1b\n"}, headers={"x-loopbreak-session": "s"})
    assert len(proxy.events()) > 3
    assert sorted(each.json["rule"] for each in receiver.asked) == sorted(rules)
    for text in (each.json["text"] for each in receiver.asked):
        assert text.startswith("loopbreak halted a conversation: `") and "Hello" not in text
        assert "Model `'&lt;!channel&gt;\\x1b`." in text
