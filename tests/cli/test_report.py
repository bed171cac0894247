"""`loopbreak report` against the real proxy."""

import json

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from loopbreak.cli import main
from tests.admin.helpers import STUCK, ask, conversations, stored_events, task, work
from tests.support.proxy import ADMIN_TOKEN
from tests.support.upstream import LOOP, Say, eventually

HOSTILE = "Fix | [it](http://a.test) <b>now</b> *all* _of_ `it` \x1b[2J @here \\"


def report(proxy, *words, status=0, token=ADMIN_TOKEN):
    words = ["report", "--url", proxy.url, *words]
    result = CliRunner().invoke(main, words, env={"LOOPBREAK_ADMIN_TOKEN": token}, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize("titles", [True, False])
def test_the_night_in_three_forms(start, upstream, titles):
    proxy = start(
        tenants={"ci": {"keys": ["agent-key"]}}, prices={"*": {"input": 9, "output": 9}}, titles=titles
    )
    upstream.play(Say(LOOP), Say("Done."))
    ask(proxy, "A task that recovers.", model="small")
    upstream.play(STUCK)
    work(proxy, task(HOSTILE), 20, model="large")
    events = stored_events(proxy, proxy.stats()["detections"]["total"])
    eventually(lambda: not conversations(proxy, state="running"))

    found = json.loads(report(proxy, "--since", "12h", "--json"))
    assert found["tokens_spent"] == proxy.stats()["tokens_spent"]
    assert found["loops"]["by_model"] == {"large": len(events) - 1, "small": 1}
    assert (
        found["loops"]["by_tenant"] == {"ci": len(events)} and found["loops"]["by_rule"]["output_loop"] == 1
    )
    [halted] = found["halted"]
    assert (halted["task"], halted["reason"]) == (HOSTILE, events[-1]["evidence"]["summary"])

    shown, total = HOSTILE.replace("\x1b", "\\x1b"), f"{sum(found['tokens_spent'].values()):,} tokens"
    text = report(proxy, "--since", "1h30m")
    assert all(
        part in text for part in (total, shown, halted["reason"], "output_loop", f"${found['cost']:.4f}")
    )
    parsed = MarkdownIt("commonmark").enable("table").parse(markdown := report(proxy, "--markdown"))
    inline = [child for token in parsed for child in token.children or ()]
    assert {child.type for child in inline} == {"text"} and shown in [child.content for child in inline]
    assert total in markdown


def test_a_quiet_period_and_wrong_options(proxy):
    assert "0 detected" in report(proxy) and "None." in report(proxy, "--markdown", "--since", "2020-01-01")
    for since, cause in (
        ("12", "such as 30m"),
        ("", "such as 30m"),
        ("-1h", "such as"),
        ("2999-01-01", "to come"),
    ):
        assert cause in report(proxy, f"--since={since}", status=1)
    assert "not both" in report(proxy, "--json", "--markdown", status=2)
    assert "refused the admin token" in report(proxy, token="wrong", status=1)
