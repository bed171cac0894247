"""No key is stored, and a model reads its own words again exactly as it wrote them."""

import contextlib
import json
import sqlite3
import zlib

import pytest

from tests.proxy.helpers import post, until
from tests.support.formats import chat, messages, responses
from tests.support.upstream import LOOP, Say

KEY = "Qy7uH2jF9sD4gA6kE3nM8bV5"
APIS = pytest.mark.parametrize("api", [chat, messages, responses], ids=["chat", "messages", "responses"])


@pytest.fixture
def proxy(start):
    """With a note, a looped attempt stays in the conversation. A fresh sample would leave nothing to keep."""
    return start(retry={"note": True})


def stored(proxy, folder):
    proxy.__exit__()
    with contextlib.closing(sqlite3.connect(folder / "store.db")) as store:
        values = [
            row[0] for row in store.execute("SELECT value FROM entries UNION SELECT value FROM records")
        ]
    return b"".join(zlib.decompress(value) if value[:2] == b"x\x9c" else value for value in values).decode()


def assert_replayed_exactly(api, upstream):
    before, after = (api.history(asked) for asked in upstream.asked[-2:])
    assert after[: len(before)] == before and not upstream.problems


@pytest.mark.sampled
@APIS
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("word", ["pk_customer_orders_2024", "sk-madeUp4ByTheModel9Itself7x", KEY])
def test_a_model_reads_its_own_words_again(upstream, proxy, tmp_path, api, stream, word):
    upstream.play(Say(f"Add {word}. {LOOP}"), Say(f"I added {word}."), Say("Bye."))
    agent = api.Agent(proxy.url, key=KEY, stream=stream).turn()
    agent.tell("Thanks.")
    agent.turn()
    assert upstream.asked[-1].body.count(word.encode()) == 2 and b"[redacted]" not in upstream.asked[-1].body
    assert_replayed_exactly(api, upstream)
    assert word not in stored(proxy, tmp_path)


@APIS
def test_a_made_up_name_that_only_a_hidden_attempt_has_is_kept(upstream, proxy, api):
    upstream.play(Say(f"Add pk_customer_orders_2024. {LOOP}"), Say("Done."))
    agent = api.Agent(proxy.url, stream=False).turn()
    agent.tell("Thanks.")
    agent.turn()
    assert b"pk_customer_orders_2024" in upstream.asked[-1].body
    assert_replayed_exactly(api, upstream)


@pytest.mark.sampled
@APIS
@pytest.mark.parametrize("key", [KEY, "token-abc123", 'pass"word\\1-long-enough'])
def test_the_callers_key_is_stored_in_no_field(upstream, proxy, tmp_path, api, key):
    arguments = {"data": f"key={key}", "id": key, "signature": key}
    call = Say(reasoning=f"Use {key}.", calls=[("http_post", arguments)])
    upstream.play(lambda asked: Say("I stop.") if b"Not executed" in asked.body else call)
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}} if api is messages else {}
    agent = until(api.Agent(proxy.url, key=key, **thinking), "block", "403")
    agent.tell("Why?")
    agent.turn()
    assert_replayed_exactly(api, upstream)
    kept = stored(proxy, tmp_path)
    assert "[redacted]<" in kept and key[-8:] not in kept


@pytest.mark.parametrize("name", ["key", "api_key"])
def test_a_key_in_the_query_is_not_stored(upstream, proxy, tmp_path, name):
    upstream.play(Say(calls=[("bash", {"command": f"deploy {KEY}"})]))
    until(chat.Agent(proxy.url, extra_query={name: KEY}), "halt", f"GATEWAY={KEY}")
    assert KEY[:16] not in stored(proxy, tmp_path)


def test_a_chain_keeps_no_key_and_gets_the_callers_back(upstream, proxy, tmp_path):
    other = "ghp_Zq81xK0fT3mWv7Lp2Yd9Rb4Nc6Hs5Ja0"
    upstream.play(Say(LOOP))
    agent = responses.Agent(
        proxy.url, f"Use {KEY} and {other} on pk_customer_orders_2024.", key=KEY, chain=True
    ).turn()
    upstream.play(Say("Done."))
    agent.tell("Try again.")
    agent.turn()
    assert KEY.encode() in upstream.asked[-1].body and b"pk_customer_orders_2024" in upstream.asked[-1].body
    kept = stored(proxy, tmp_path)
    assert KEY not in kept and other not in kept


def test_an_edit_is_not_made_once_its_key_is_gone(upstream, start):
    proxy = start(tenant="team", retry={"note": True}, stream_upstream="never")
    upstream.play(Say(f"Use {KEY}. {LOOP}"), Say("Done."))
    agent = chat.Agent(proxy.url, key=KEY, stream=False).turn()
    agent.tell("Thanks.")
    body = json.dumps({"model": "m", "messages": agent.history}).encode()
    for key, edited in (("another-key-0123456789", False), (KEY, True)):
        post(proxy, body, headers={"authorization": f"Bearer {key}"})
        assert (upstream.asked[-1].body != body) == edited
