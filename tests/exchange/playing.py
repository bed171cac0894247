"""Plays one whole request against a scripted model with no socket, which is quick enough for thousands."""

import json
from collections import deque
from dataclasses import dataclass

from loopbreak.exchange.interfaces import Head
from tests.exchange.script import ADVISING, BEGIN, DONE, ENDED, READING, SENDING, Script, address_of
from tests.support.apis import APIS
from tests.support.formats import gemini, messages
from tests.support.upstream import Asked, stream_type, streams


@dataclass
class Played:
    text: str
    stopped: bool
    """It has a normal stop, and not the length ending."""
    asked: list
    outcomes: list


def shown_text(asked):
    """What the model is shown as its own last turn, and whether that is a prefill."""
    if "contents" in asked.json:
        turns = gemini.turns(asked)
        own = [parts for role, parts in turns if role == "model"] or [[]]
        return "".join(part.get("text", "") for part in own[-1]), turns[-1][0] == "model"
    turns = asked.json.get("messages") or asked.json["input"]
    own = [turn for turn in turns if turn.get("role") == "assistant"]
    content = messages.blocks(own[-1]["content"]) if own else []
    return "".join(part.get("text", "") for part in content), turns[-1].get("role") == "assistant"


def play(dialect, model, *, stream, settings=None, server=b"", prompt="Write it.", **fields):
    """`model` maps an Asked to a Say. `server` is the upstream's header of that name."""
    api, asked = APIS[dialect], []
    memory = {"takes": ("presence_penalty", "frequency_penalty") if server == b"llama.cpp" else ()}
    turns = {"input" if dialect == "responses" else "messages": [{"role": "user", "content": prompt}]}
    limit = {"max_tokens": 4000} if dialect == "messages" else {}
    body = json.dumps({"model": "m", "stream": stream} | turns | limit | fields).encode()
    if dialect == "gemini":
        body = json.dumps({"contents": [{"role": "user", "parts": [{"text": prompt}]}]} | fields).encode()
    script = Script(dialect=dialect, body=body, settings=settings, address=address_of(dialect, stream=stream))
    script.play(BEGIN)
    while script.state != DONE:
        if script.state == SENDING:
            address = address_of(dialect, stream=stream or script.last.streams)
            asked.append(request := Asked("POST", address, {}, script.last.body or body))
            assert not api.problem(request, memory)
            streamed, say = streams(api, request), model(request)
            kind = stream_type(api, request).encode() if streamed else b"application/json"
            chunks = (
                api.events(say, request, memory)
                if streamed
                else [json.dumps(api.whole(say, request, memory)).encode()]
            )
            reply = deque(chunks)
            script.play(Head(200, [(b"content-type", kind), (b"server", server)]))
        elif script.state == READING:
            script.play(reply.popleft() if reply else ENDED)
        else:
            script.play("" if script.state == ADVISING else True)
    assert not script.faults
    return Played(*_READERS[dialect](_objects(script.sent, stream)), asked, script.outcomes)


def _objects(sent, stream):
    if not stream:
        return [json.loads(sent)]
    lines = (line.removeprefix(b"data: ") for line in sent.split(b"\n"))
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def _chat(objects):
    choices = [choice for each in objects for choice in each["choices"]]
    [finish] = filter(None, (choice["finish_reason"] for choice in choices))
    parts = (choice.get("message") or choice["delta"] for choice in choices)
    return "".join(part.get("content") or "" for part in parts), {"stop": True, "length": False}[finish]


def _messages(objects):
    parts = [part for each in objects for part in each.get("content", [each.get("delta", {})])]
    [reason] = filter(None, (each.get("delta", each).get("stop_reason") for each in objects))
    return "".join(part.get("text", "") for part in parts), {"end_turn": True, "max_tokens": False}[reason]


def _responses(objects):
    final = objects[-1].get("response", objects[-1])
    said = [item for item in final["output"] if item["type"] == "message"]
    text = "".join(part["text"] for item in said for part in item["content"])
    if len(objects) > 1:
        assert text == "".join(e["delta"] for e in objects if e["type"] == "response.output_text.delta")
    return text, {"completed": True, "incomplete": False}[final["status"]]


def _ollama(objects):
    [reason] = (each["done_reason"] for each in objects if each["done"])
    return "".join(each["message"]["content"] for each in objects), {"stop": True, "length": False}[reason]


def _gemini(objects):
    candidates = [each["candidates"][0] for each in objects]
    [reason] = filter(None, (each.get("finishReason") for each in candidates))
    text = "".join(part["text"] for each in candidates for part in each["content"]["parts"])
    return text, {"STOP": True, "MAX_TOKENS": False}[reason]


_READERS = {
    "chat": _chat,
    "messages": _messages,
    "responses": _responses,
    "ollama": _ollama,
    "gemini": _gemini,
}
