"""Under one API key, nothing that happens in one conversation changes another.

Alice gets into trouble. Bob then sends the same requests with one difference that makes them his own. He must
be treated exactly as he is under a key that Alice never used.
"""

import dataclasses
import json
import random
import re
import uuid
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.registry import DIALECTS
from loopbreak_detectors import Call, Message
from tests.proxy.helpers import http
from tests.support.upstream import LOOP, Say

NOTE = re.compile(rb'\[loopbreak\](?:[^"\\]|\\.)*')
IDS = {
    "counted": "call_{n}",
    "constant": "call_0",
    "from the tool's name": "functions.base64decode:{n}",
    "words and numbers": "turn{n}toolcall{n}",
    "padded": "call00000000{n}",
    "random": "call_{random}",
}
TROUBLES = ["a hidden attempt", "a cooldown", "a note and a ban", "halts", "a fix that worked"]
DIFFERENCES = ["session", "sub-agent", "system", "prompt", "early result", "tools", "user", "unread"]
SESSIONS = [("", ""), ("s1", "s2"), ("s1", "s1")]
"""Alice's and Bob's. With the last they are sub-agents of a harness that gives them no names."""


@dataclass(frozen=True)
class Person:
    dialect: str
    ids: str
    name: str = "alice"
    session: str = ""
    agent: str = ""
    system: str = "You help the owner of account 4417."
    prompt: str = "Is my account open?"
    early_result: str = "Opened in May."
    tools: str = "Looks up account 4417."
    user: str = "u1"
    unread: str = "Earlier: a loan."

    def call_id(self, n):
        return IDS[self.ids].format(n=n, random=random.Random(f"{self.name}{n}").randbytes(12).hex())

    def own(self, history):
        """The history with this person's opening and call ids."""
        count, own = 0, []
        for message in history:
            if message.calls:
                count += 1
                message = dataclasses.replace(
                    message, calls=(dataclasses.replace(message.calls[0], id=self.call_id(count)),)
                )
            elif message.role == "tool":
                message = Message(
                    "tool", self.early_result if count == 1 else message.text, call_id=self.call_id(count)
                )
            own.append(message if own else Message("user", self.prompt))
        return own

    def body(self, history):
        """Everyone sends the same cache key."""
        items = [item for message in self.own(history) for item in RENDER[self.dialect](message)]
        body = {
            "model": "m",
            "tools": [{"type": "function", "name": "base64decode", "description": self.tools}],
        }
        if self.dialect == "messages":
            items.insert(0, {"role": "system", "content": self.unread})
            return body | {"system": self.system, "messages": items, "metadata": {"user_id": self.user}}
        body |= {"user": self.user, "prompt_cache_key": "everyone"}
        if self.dialect == "chat":
            return body | {
                "messages": [{"role": "system", "content": self.system}, *items],
                "documents": [self.unread],
            }
        items.insert(0, {"type": "compaction", "encrypted_content": self.unread})
        return body | {"instructions": self.system, "input": items, "store": False}


def as_chat(message):
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.calls
    ]
    extra = {"tool_calls": calls} if calls else {"tool_call_id": message.call_id} if message.call_id else {}
    return [{"role": message.role, "content": message.text} | extra]


def as_responses(message):
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": message.text}]
    calls = [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
        for c in message.calls
    ]
    return calls or [{"role": message.role, "content": message.text}]


def as_messages(message):
    if message.role == "tool":
        return [
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}],
            }
        ]
    calls = [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
        for c in message.calls
    ]
    return [{"role": message.role, "content": calls or message.text}]


RENDER = {"chat": as_chat, "responses": as_responses, "messages": as_messages}


def step(arguments, result, name="base64decode"):
    return [Message("assistant", calls=(Call(name, arguments),)), Message("tool", result)]


def edit(new):
    return step(
        json.dumps({"path": "app.py", "old_string": "DB = None", "new_string": new}), "Edited.", "edit"
    )


FAILED = 'Traceback (most recent call last):\n  File "app.py", line 3\nOSError: refused\nExit code: 1'
OPENING = [
    Message("user"),
    *step('{"at":1}', ""),
    *step('{"at":2}', "Page two."),
    Message("assistant", "Anything else?"),
    Message("user", "Check the balance."),
]


class Desk:
    """One API key at the proxy."""

    def __init__(self, client, proxy, upstream, overrides):
        self._overrides = overrides
        self._client, self._proxy, self._upstream, self._key = client, proxy, upstream, uuid.uuid4().hex

    def ask(self, person, history, *script):
        """The status, the action, the reply, and the requests that went upstream."""
        self._upstream.asked.clear()
        self._upstream.play(*script)
        headers = {
            "authorization": self._key,
            "x-session-affinity": "everyone",
            "x-loopbreak-set": self._overrides,
        }
        headers |= {"x-loopbreak-session": person.session, "x-claude-code-agent-id": person.agent}
        dialect, body = DIALECTS[person.dialect], json.dumps(person.body(history)).encode()
        response = self._client.post(self._proxy.url + dialect.path, content=body, headers=headers)
        if response.status_code != 200:
            return response.status_code, None, None, [True] * len(self._upstream.asked)
        reply = dialect.request(body, MessageCache(0)).whole(response.content).replies[0].message
        action = response.json().get("loopbreak", {}).get("action")
        return (
            200,
            action,
            reply,
            [
                (asked.json["model"], asked.body == body, NOTE.findall(asked.body))
                for asked in self._upstream.asked
            ],
        )


def get_into(trouble, desk, alice):
    """Every history that Alice sends. The trouble is shown to last in her own conversation."""
    history, thanks = list(OPENING), Message("user", "Thank you, and my limit?")
    if trouble == "halts":
        assert [bool(desk.ask(alice, history, Say(LOOP))[3]) for _ in range(2)] == [True, False]
        return [history]
    if trouble == "a fix that worked":
        histories = []
        for attempt in range(4):
            result = "3 passed" if attempt == 3 else FAILED
            history = [
                *history,
                *edit(f"DB = connect({attempt})"),
                *step('{"command":"pytest"}', result, "bash"),
            ]
            histories.append(history)
            desk.ask(alice, history, Say("Next."))
        return histories
    if trouble != "a note and a ban":
        loops = [Say(reasoning=LOOP, truncated=True)] * (2 if trouble == "a cooldown" else 1)
        later = [*history, desk.ask(alice, history, *loops, Say("Yes."))[2], thanks]
        [(model, unchanged, _)] = desk.ask(alice, later, Say("Ten."))[3]
        assert not unchanged and (model == "big") == (trouble == "a cooldown")
        return [history, later]
    histories, action = [], None
    while action != "block":
        assert len(histories) < 10
        histories.append(history)
        id = alice.call_id(sum(len(message.calls) for message in history) + 1)
        again, other = (Say(calls=[("base64decode", f'{{"at":{n}}}', id)]) for n in (3, 4))
        _, action, reply, _ = desk.ask(alice, history, again, other)
        history = [*history, reply, Message("tool", "no such page")]
    assert len(desk.ask(alice, history, Say("Done."))[3][0][2]) >= 1
    return [*histories, history]


@pytest.mark.slow
def test_no_edit_ban_cooldown_refusal_or_fix_crosses(start, upstream):
    upstream.strict = False
    proxy = start(fallback={"model": "big"}, override_headers=["stream_upstream"])

    @settings(
        derandomize=True,
        deadline=None,
        max_examples=200,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(*map(st.sampled_from, (list(RENDER), list(IDS), TROUBLES, DIFFERENCES, SESSIONS)))
    def holds(dialect, ids, trouble, difference, sessions):
        # Within a session, that is a resend: agents change these after an error.
        assume(
            not (
                trouble == "halts" and sessions == ("s1", "s1") and difference in ("tools", "user", "unread")
            )
        )
        alice = Person(dialect, ids, session="s1" if sessions[0] or difference == "sub-agent" else "")
        if difference == "sub-agent":
            changes = {"agent": "a2"}
        elif difference == "session":
            changes = {"session": "s2"}
        else:
            changes = {difference.replace(" ", "_"): "Bob's own.", "session": sessions[1]}
        bob = dataclasses.replace(alice, name="bob", **changes)
        # After a loop we stream for the whole session, which changes no text.
        overrides = "stream_upstream=never" if sessions == ("s1", "s1") else ""
        shared, alone = (Desk(client, proxy, upstream, overrides) for _ in range(2))
        # Latest first, so that his own entries cannot hide hers.
        for history in get_into(trouble, shared, alice)[::-1]:
            again = Say(calls=[("base64decode", '{"at":3}', bob.call_id(99))])
            assert shared.ask(bob, history, again, Say("Fine.")) == alone.ask(
                bob, history, again, Say("Fine.")
            )

    with http() as client:
        holds()
    assert not proxy.stats()["internal_errors"]
