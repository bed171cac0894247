"""Items and requests for the Responses tests."""

import json

from loopbreak.dialects.base import Changes
from loopbreak.dialects.cache import MessageCache
from loopbreak.dialects.responses import Responses
from tests.support.formats.responses import response_of


def view(input=None, cache=None, **fields):
    body = {"model": "m"} | ({} if input is None else {"input": input}) | fields
    return Responses().request(json.dumps(body).encode(), cache or MessageCache(1 << 20))


def rendered(request, **changes):
    return json.loads(request.render(Changes(**changes)))


def reply_of(*output):
    return view().whole(json.dumps(response_of(list(output))).encode()).replies[0]


def user(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def message(text, id=None):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return ({"id": id} if id else {}) | {"type": "message", "role": "assistant", "content": content}


def hidden_reasoning(summary, id, sealed=None):
    item = {"id": id, "type": "reasoning", "summary": [{"type": "summary_text", "text": summary}]}
    return item | ({"encrypted_content": sealed} if sealed else {})


def raw_reasoning(text, id=None):
    content = [{"type": "reasoning_text", "text": text}]
    return ({"id": id} if id else {}) | {"type": "reasoning", "summary": [], "content": content}


def call(call_id, arguments="{}", id=None, name="bash"):
    item = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
    return ({"id": id} if id else {}) | item


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def without(item, *names):
    return {key: value for key, value in item.items() if key not in names}
