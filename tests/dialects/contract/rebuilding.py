"""Each dialect's way to build a whole reply from a stream, and the official SDKs' ways."""

import json

import anthropic
import ollama
import openai
from google import genai

from tests.dialects.contract.clients import _client, accept
from tests.dialects.contract.recorded import REQUESTS

SSE_DIALECTS = ("chat", "completions", "responses", "messages")
"""Those that the OpenAI and Anthropic SDKs speak."""
TYPES = {
    "chat": openai.types.chat.ChatCompletion,
    "completions": openai.types.Completion,
    "responses": openai.types.responses.Response,
    "messages": anthropic.types.beta.BetaMessage,
    "ollama": ollama.ChatResponse,
    "ollama_generate": ollama.GenerateResponse,
    "gemini": genai.types.GenerateContentResponse,
}
SDK_ERRORS = (openai.APIError, RuntimeError, AssertionError, IndexError, TypeError)


def frames_of(*events):
    return [b"data: %b\n\n" % json.dumps(event).encode() for event in events]


def _api(dialect, body):
    client, server = _client(anthropic.Anthropic if dialect == "messages" else openai.OpenAI)
    server.body = body
    if dialect == "messages":
        return client.beta.messages
    return client.chat.completions if dialect == "chat" else getattr(client, dialect)


def streamed_by_sdk(dialect, body):
    """All that the SDK's stream helper builds, as JSON."""
    getter = {"chat": "completion", "responses": "response", "messages": "message"}[dialect]
    with _api(dialect, body).stream(model="m", **REQUESTS[dialect]) as stream:
        try:
            final = getattr(stream, f"get_final_{getter}")()
        except openai.LengthFinishReasonError as error:
            final = error.completion
    return final.to_dict(mode="json", warnings=False)


def parsed_by_sdk(dialect, body):
    """The text and the ending that a client finds in a reply that is not streamed."""
    if dialect not in SSE_DIALECTS:
        final = accept(dialect, body, stream=False)
        return final.text, final.ending
    reply = _api(dialect, body).create(model="m", **REQUESTS[dialect])
    if dialect == "responses":
        return reply.output_text, reply.status
    if dialect == "messages":
        return "".join(block.text for block in reply.content if block.type == "text"), reply.stop_reason
    choice = reply.choices[0]
    text = choice.text if dialect == "completions" else choice.message.content
    return text if isinstance(text, str) else "".join(part["text"] for part in text), choice.finish_reason


def differences(ours, theirs, path=""):
    """Each field that differs, by a path with no positions. The SDKs add nulls, so those count as absent."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            yield from differences(ours.get(key), theirs.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from differences(one, other, path)
    elif ours != theirs:
        yield path, ours, theirs
