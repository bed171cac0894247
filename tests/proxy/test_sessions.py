"""Loops that no single history shows, on the wire."""

import contextlib
import json
import uuid

import pytest

from tests.proxy.helpers import post
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import Say, eventually, refusal

TOOLS = [{"type": "function", "function": {"name": "read_file"}}]
FILES = ["schema.py", "models.py", "views.py", "urls.py"]
SCROLL = json.dumps({"goal": "Scroll on", "action": [{"scroll": {"down": True}}]})


class Halted(Exception):
    pass


class Client:
    """Sends each request to the next of its proxies, under one session."""

    def __init__(self, *proxies, session=True):
        self.proxies, self.sent = proxies, 0
        self.headers = {"x-loopbreak-session": uuid.uuid4().hex} if session else {}

    def send(self, messages, **more):
        proxy, self.sent = self.proxies[self.sent % len(self.proxies)], self.sent + 1
        response = post(proxy, {"model": "m", "messages": messages, **more}, headers=self.headers)
        if response.status_code != 200:
            assert response.json()["loopbreak"]["code"] == "loop_detected"
            raise Halted
        return response.json()["choices"][0]["message"]


def user(text):
    return {"role": "user", "content": text}


def is_untouched(upstream):
    return not upstream.questions and all(b"[loopbreak]" not in each.body for each in upstream.asked)


def reading(path_of):
    def model(asked):
        if "tools" not in asked.json:
            return Say(f"Summary {uuid.uuid4().hex}: next, write the builder.")
        depth = sum(each["role"] == "tool" for each in asked.json["messages"])
        return Say(calls=[("read_file", {"path": path_of(min(depth, 3))})])

    return model


def work(client, messages, turns):
    for _ in range(turns):
        reply = client.send(messages, tools=TOOLS)
        (call,) = reply["tool_calls"]
        text = f"private text of {call['function']['arguments']}"
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": text}]
    return messages


def compact_and_reread(client, cycles):
    summary = []
    for _ in range(cycles):
        messages = work(client, [user("Add the builder."), *summary], 4)
        summary = [user(client.send([*messages, user("Sum up the work so far.")])["content"])]


@pytest.mark.parametrize("piles_up", [False, True])
def test_an_empty_reply_that_is_asked_for_again(upstream, start, piles_up):
    upstream.play(Say(""))
    client = Client(start())
    with pytest.raises(Halted):
        for n in range(20):
            client.send([user("Tidy the inbox."), *[user("That was empty.")] * n * piles_up], tools=TOOLS)
    assert len(upstream.asked) <= 12


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "session"), [("", False), ("Yes.", True)])
def test_samples_and_answers_in_words_may_repeat(upstream, start, reply, session):
    upstream.play(Say(reply))
    client = Client(start(), session=session)
    for _ in range(30):
        client.send([user("Is it raining?")])
    assert is_untouched(upstream)


@pytest.mark.slow
@needs_redis
def test_replicas_on_redis_share_the_memory_and_the_count_of_refusals(upstream, start, tmp_path):
    upstream.play(Say(""))
    with RedisServer(tmp_path) as redis:
        proxies = [start(store=redis.url) for _ in range(2)]
        client = Client(*proxies)
        for _ in range(120):
            with contextlib.suppress(Halted):
                client.send([user("Tidy the inbox.")], tools=TOOLS)
        assert len(upstream.asked) <= 12
        eventually(lambda: any(each["rule"] == "resends" for proxy in proxies for each in proxy.events()))


def test_replicas_see_one_compaction_cycle_and_store_no_text_of_it(upstream, start, tmp_path):
    upstream.play(reading(FILES.__getitem__))
    proxies = [start(store=str(tmp_path / "shared.db"), titles=False) for _ in range(2)]
    client = Client(*proxies)
    compact_and_reread(client, 2)
    assert is_untouched(upstream), "reading again once is healthy"
    stored = b"".join(each.read_bytes() for each in tmp_path.glob("shared.db*"))
    assert b"session:" in stored
    assert not any(word in stored for word in (b"private text", b"schema.py", b"builder"))
    with pytest.raises(Halted):
        compact_and_reread(client, 4)


def test_rereading_before_each_new_step_is_healthy(upstream, start):
    upstream.play(reading(lambda depth: FILES[depth] if depth < 3 else f"{uuid.uuid4().hex}.py"))
    compact_and_reread(Client(start()), 8)
    assert is_untouched(upstream)


def test_agents_that_share_a_session_may_all_read_the_same(upstream, start):
    upstream.play(reading(FILES.__getitem__))
    client = Client(start())
    histories = [[user(f"Review part {n}.")] for n in range(8)]
    for _ in range(4):
        for messages in histories:
            work(client, messages, 1)
    assert is_untouched(upstream)


def test_a_task_that_ends_may_be_run_again_in_its_session(upstream, start):
    model = reading(FILES.__getitem__)
    upstream.play(lambda asked: Say("All is well.") if len(asked.json["messages"]) > 6 else model(asked))
    client = Client(start())
    for _ in range(8):
        client.send(work(client, [user("Look at the project.")], 3), tools=TOOLS)
    assert is_untouched(upstream)


@pytest.mark.slow
def test_one_state_message_that_is_rewritten(upstream, start):
    upstream.play(Say(SCROLL))
    client = Client(start())
    for n in range(30):
        client.send([user(f"Find the hours.\nShowing results {n}0 to {n}9\nStep {n} of 100")])
    assert is_untouched(upstream)
    with pytest.raises(Halted):
        for n in range(30):
            client.send([user(f"Find the hours.\nEnd of page\nStep {n} of 100")])


@pytest.mark.slow
@pytest.mark.parametrize("by", ["upstream", "proxy"])
def test_a_refused_request_that_is_sent_again_and_again_causes_one_event(upstream, start, by):
    upstream.play(refusal(400, "The prompt is too long.") if by == "upstream" else Say(""))
    proxy, body = start(), {"model": "m", "messages": [user("Tidy the inbox.")], "tools": TOOLS}
    statuses = [post(proxy, body, headers={"x-loopbreak-session": "s1"}).status_code for _ in range(220)]
    assert set(statuses[20:]) == {400}
    (event,) = [each for each in proxy.events() if each["rule"] == "resends"]
    assert event["action"] == "observe" and f"the {by} has refused" in json.dumps(event)
