"""An agent and an operator, for tests that go through the real proxy."""

import json
import random
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from urllib.parse import urlencode

import httpx

from tests.support.proxy import ADMIN_TOKEN
from tests.support.upstream import Say, eventually

SLOW = Say("".join(random.Random(1).choices("abcdefghijklmnopqrstuvwxyz     ", k=30_000)), pause=0.05)
"""A healthy reply that takes over a minute."""
STUCK = Say(calls=[("run_tests", {"path": "tests/test_config.py"})])
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("run_tests", "read")]
_TLS = httpx.create_ssl_context()  # Making one for each client is slow.


def client(proxy, token=ADMIN_TOKEN):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    base = proxy.origin + "/loopbreak/api"
    return httpx.Client(base_url=base, headers=headers, trust_env=False, timeout=60, verify=_TLS)


def api(proxy, path, body=None):
    """GET, or POST with a body. The call must succeed."""
    with client(proxy) as operator:
        response = operator.get(path) if body is None else operator.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def stored_events(proxy, count):
    """The stored events, once there are `count` and the last one's text is there too."""
    events = eventually(lambda: len(found := api(proxy, "/events")["events"]) >= count and found)
    eventually(lambda: api(proxy, f"/events/{events[-1]['id']}")["context"])
    return events


@dataclass
class Heard:
    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = ""
    info: dict | None = None


def ask(proxy, messages="Fix the build.", *, model="m", headers=(), **fields):
    """One streamed Chat Completions request."""
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    body = json.dumps({"model": model, "stream": True, "messages": messages} | fields)
    with client(proxy, "agent-key") as agent:
        response = agent.post(proxy.url + "/chat/completions", content=body, headers=dict(headers))
    if response.status_code == 400 and "loopbreak" in response.json():
        return Heard(finish=response.json()["error"]["code"], info=response.json()["loopbreak"])
    assert response.status_code == 200 and response.text.endswith("data: [DONE]\n\n"), response.text[-500:]
    heard = Heard()
    for chunk in (json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")):
        heard.info = chunk.get("loopbreak", heard.info)
        heard.finish = chunk["error"]["code"] if "error" in chunk else heard.finish
        for choice in chunk.get("choices", ()):
            heard.text += choice["delta"].get("content") or ""
            heard.finish = choice.get("finish_reason") or heard.finish
            for piece in choice["delta"].get("tool_calls") or []:
                if piece.get("id"):
                    function = {"name": piece["function"]["name"], "arguments": ""}
                    heard.calls.append({"id": piece["id"], "type": "function", "function": function})
                heard.calls[-1]["function"]["arguments"] += piece["function"].get("arguments") or ""
    return heard


def ask_meanwhile(proxy, *arguments, **keywords):
    """As `ask`, on another thread. Returns a future."""
    future = Future()

    def run():
        try:
            future.set_result(ask(proxy, *arguments, **keywords))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def work(proxy, messages, turns, result="FAILED test_load - KeyError: 'timeout'", **keywords):
    """Run an agent whose tools always give one result, until it gets no call. Returns the last reply."""
    for _ in range(turns):
        heard = ask(proxy, messages, **keywords)
        if not heard.calls:
            break
        messages.append({"role": "assistant", "content": heard.text or None, "tool_calls": heard.calls})
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": result} for call in heard.calls]
    return heard


def task(text="Make the tests pass."):
    return [{"role": "user", "content": text}]


def conversations(proxy, **query):
    return api(proxy, "/conversations?" + urlencode(query))["conversations"]


def live_stream(proxy, length=1):
    """The one open stream, once it has this many characters."""
    [stream] = eventually(lambda: [e for e in api(proxy, "/streams")["streams"] if e["length"] >= length])
    return stream
