"""What the official Python SDKs make of a stream, and what its deltas say, read with no code of the proxy."""

import functools
from dataclasses import dataclass, field

import anthropic
import httpx
import httpx2
import ollama
import openai
from google import genai

from tests.dialects.contract.recorded import REQUESTS, data_of, split
from tests.support.formats import gemini
from tests.support.formats.responses import CALLS, as_json

NORMAL_ENDINGS = {"chat": "stop", "completions": "stop", "responses": "completed", "messages": "end_turn"}
NORMAL_ENDINGS |= {"ollama": "stop", "ollama_generate": "stop", "gemini": "STOP"}
API_ERRORS = (openai.APIError, anthropic.APIError, ollama.ResponseError, genai.errors.APIError)


@dataclass
class Final:
    """The first choice of a reply."""

    text: str = ""
    calls: list = field(default_factory=list)
    """The name of each call that the client would run."""
    ending: str = field(default="", compare=False)
    usage: tuple = field(default=(), compare=False)
    history: dict = field(default_factory=dict, compare=False)
    """Request fields that send the reply back."""


class _Server(httpx2.BaseTransport):
    body = b""

    def handle_request(self, request):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=self.body)


@functools.cache
def _client(kind):
    server = _Server()
    http = httpx2.Client(transport=server, trust_env=False)
    return kind(api_key="key", base_url="http://127.0.0.1/v1", http_client=http, max_retries=0), server


@functools.cache
def _chunk_client(dialect):
    server = httpx.MockTransport(lambda request: httpx.Response(200, content=server.body))
    make = gemini.client_for if dialect == "gemini" else ollama.Client
    return make("http://127.0.0.1", transport=server), server


def accept(dialect, body, *, stream=True):
    """The final object of the SDK's stream helper. Raises whatever the helper raises."""
    if dialect in _CHUNK_HELPERS:
        client, server = _chunk_client(dialect)
        server.body = body
        return _CHUNK_HELPERS[dialect](client, REQUESTS[dialect], stream)
    client, server = _client(anthropic.Anthropic if dialect == "messages" else openai.OpenAI)
    server.body = body
    return _HELPERS[dialect](client, {"model": "m"} | REQUESTS[dialect])


def _chat(client, fields):
    with client.chat.completions.stream(**fields) as stream:
        final = stream.get_final_completion()
    choice = final.choices[0]
    assert choice.message.role == "assistant"
    message = choice.message.to_dict(warnings=False)
    names = [call.function.name for call in choice.message.tool_calls or ()]
    usage = (final.usage.prompt_tokens, final.usage.completion_tokens) if final.usage else ()
    history = {"messages": [*fields["messages"], message]}
    return Final(_chat_text(message.get("content")), names, choice.finish_reason, usage, history)


def _chat_text(content):
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    return "".join(part if isinstance(part, str) else part.get("text", "") for part in parts)


def _completions(client, fields):
    """This API has no helper."""
    choices = [
        choice for chunk in client.completions.create(**fields, stream=True) for choice in chunk.choices
    ]
    return Final("".join(choice.text for choice in choices), [], choices[-1].finish_reason)


def _responses(client, fields):
    with client.responses.stream(**fields) as stream:
        final = stream.get_final_response()
    output = [as_json(item) for item in final.output]
    names = [item.get("name") for item in output if item["type"] in CALLS]
    usage = (final.usage.input_tokens, final.usage.output_tokens)
    return Final(final.output_text, names, final.status, usage, {"input": fields["input"] + output})


def _messages(client, fields):
    with client.messages.stream(**fields) as stream:
        final = stream.get_final_message()
    content = [block.model_dump(exclude_none=True, warnings=False) for block in final.content]
    text = "".join(block["text"] for block in content if block["type"] == "text")
    names = [block["name"] for block in content if block["type"] == "tool_use"]
    history = {"messages": [*fields["messages"], {"role": "assistant", "content": content}]}
    return Final(
        text, names, final.stop_reason, (final.usage.input_tokens, final.usage.output_tokens), history
    )


def _ollama(client, fields, stream):
    found = (client.chat if "messages" in fields else client.generate)("m", **fields, stream=stream)
    *_, last = chunks = list(found) if stream else [found]
    assert last.done
    if "messages" not in fields:
        return Final("".join(chunk.response for chunk in chunks), [], last.done_reason)
    text = "".join(chunk.message.content for chunk in chunks)
    calls = [call.model_dump() for chunk in chunks for call in chunk.message.tool_calls or ()]
    history = {"messages": [*fields["messages"], {"role": "assistant", "content": text, "tool_calls": calls}]}
    names, usage = [call["function"]["name"] for call in calls], (last.prompt_eval_count, last.eval_count)
    return Final(text, names, last.done_reason, usage, history)


def _gemini(client, fields, stream):
    """Through the chat helper, which forgets a turn that it finds fault with."""
    chat = client.chats.create(model="m")
    *_, last = chat.send_message_stream("Hello.") if stream else [chat.send_message("Hello.")]
    prompt, *turn = chat.get_history(curated=True)
    parts = [part for content in turn for part in content.parts]
    text = "".join(part.text or "" for part in parts if not part.thought)
    names = [part.function_call.name for part in parts if part.function_call]
    counts = last.usage_metadata
    usage = counts.prompt_token_count, counts.candidates_token_count + (counts.thoughts_token_count or 0)
    contents = [each.model_dump(mode="json", exclude_none=True) for each in (prompt, *turn)]
    return Final(text, names, last.candidates[0].finish_reason, usage, {"contents": contents})


_CHUNK_HELPERS = {"ollama": _ollama, "ollama_generate": _ollama, "gemini": _gemini}
_HELPERS = {"chat": _chat, "completions": _completions, "responses": _responses, "messages": _messages}


def events_of(body):
    return list(filter(None, map(data_of, split(body))))


def deltas(dialect, body):
    """The answer text and the calls that a client sees as they stream."""
    found = Final()
    for event in events_of(body):
        if dialect in ("chat", "completions"):
            _add_chunk(found, event)
        elif dialect == "gemini":
            parts = [part for each in event.get("candidates", ()) for part in each["content"]["parts"]]
            found.text += "".join(part.get("text", "") for part in parts if not part.get("thought"))
            found.calls += [part["functionCall"]["name"] for part in parts if "functionCall" in part]
        elif dialect in _CHUNK_HELPERS:
            message = event.get("message", {})
            found.text += message.get("content") or event.get("response", "")
            found.calls += [call["function"]["name"] for call in message.get("tool_calls", ())]
        elif event["type"] == "response.output_text.delta":
            found.text += event["delta"]
        elif event["type"] == "content_block_delta":
            found.text += event["delta"].get("text", "")
        elif event["type"] in ("response.output_item.added", "content_block_start"):
            item = event.get("item") or event["content_block"]
            found.calls += [item.get("name")] if item["type"] in (*CALLS, "tool_use") else []
    return found


def _add_chunk(found, chunk):
    for choice in chunk.get("choices") or ():
        if not choice.get("index"):
            delta = choice.get("delta") or {}
            found.text += _chat_text(delta.get("content") or choice.get("text"))
            calls = [(call.get("id"), call["function"].get("name")) for call in delta.get("tool_calls") or ()]
            seen = found.history.setdefault("ids", [])
            found.calls += [name for id, name in calls if name and id not in seen]
            seen += [id for id, _ in calls]


def check_framing(dialect, body, original):
    """What clients other than the Python SDKs rely on in a response that we ended or continued."""
    events = events_of(body)
    assert "loopbreak" in events[-1]
    if dialect.startswith("ollama"):
        assert body.endswith(b"}\n") and body.count(b"\n") == len(events)
        assert [event["done"] for event in events] == [False] * (len(events) - 1) + [True]
        return
    assert body.endswith((b"\n\n", b"\r\n\r\n"))
    checks = {"responses": _check_items, "messages": _check_blocks, "gemini": _check_candidates}
    checks.get(dialect, _check_chunks)(events)
    if dialect in ("chat", "completions"):
        assert len(_ids(events)) <= len(_ids(events_of(original)))
        assert body.count(b"[DONE]") == 1
        assert body.endswith(b"data: [DONE]\n\n")


def _ids(chunks):
    return {chunk["id"] for chunk in chunks if chunk.get("choices")}


def _check_chunks(events):
    choices = [choice for event in events for choice in event.get("choices") or ()]
    finished = {choice.get("index", 0) for choice in choices if choice.get("finish_reason")}
    assert finished == {choice.get("index", 0) for choice in choices}


def _check_candidates(events):
    finishes = ["finishReason" in event["candidates"][0] for event in events]
    assert finishes == [False] * (len(events) - 1) + [True]
    assert len({event["responseId"] for event in events if "responseId" in event}) <= 1


def _check_items(events):
    types = [event["type"] for event in events]
    assert types[0] == "response.created"
    assert types.count("response.created") == 1
    assert sum(kind in ("response.completed", "response.incomplete") for kind in types) == 1
    numbers = [event["sequence_number"] for event in events if "sequence_number" in event]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    added = [event["output_index"] for event in events if event["type"] == "response.output_item.added"]
    done = [event for event in events if event["type"] == "response.output_item.done"]
    done.sort(key=lambda event: event["output_index"])
    assert added == [event["output_index"] for event in done] == list(range(len(added)))
    final = events[-1]["response"]
    assert final["output"] == [event["item"] for event in done]
    assert final["id"] == [event["response"]["id"] for event in events[:-1] if "response" in event][-1]
    assert all(type(final["usage"][f"{name}_tokens"]) is int for name in ("input", "output", "total"))


def _check_blocks(events):
    types = [event["type"] for event in events if event["type"] != "ping"]
    assert (types[0], types[-2:]) == ("message_start", ["message_delta", "message_stop"])
    assert types.count("message_start") == types.count("message_delta") == 1
    started, stopped = (
        [event["index"] for event in events if event["type"] == f"content_block_{step}"]
        for step in ("start", "stop")
    )
    assert started == list(range(len(started)))
    # A call that the upstream itself truncated passes as it is, with no stop.
    blocks = [event["content_block"]["type"] for event in events if "content_block" in event]
    truncated = events[-2]["delta"]["stop_reason"] == "max_tokens" and blocks[-1:] == ["tool_use"]
    assert stopped == started or (truncated and stopped == started[:-1])
