"""Legacy Completions: a server's side. A reply is only text."""

import json

from rig.formats.chat import USAGE, finish_reason

PATH = "/completions"


def _completion(text, finish=None):
    choice = {"index": 0, "text": text, "finish_reason": finish}
    return {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": "m", "choices": [choice]}


def events(say, asked, memory):
    chunks = [*map(_completion, say.split(say.text)), _completion("", finish_reason(say))]
    if asked.json.get("stream_options", {}).get("include_usage"):
        chunks.append(_completion("") | {"choices": [], "usage": USAGE | say.usage})
    return [*(b"data: %b\n\n" % json.dumps(each).encode() for each in chunks), b"data: [DONE]\n\n"]


def whole(say, asked, memory):
    return _completion(say.text, finish_reason(say)) | {"usage": USAGE | say.usage}


def problem(asked, memory):
    return None if "prompt" in asked.json else "prompt is required"
