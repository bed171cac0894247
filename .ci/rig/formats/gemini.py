"""Gemini: a strict server's side."""

import base64
import hashlib
import itertools
import json
import uuid

PATH = (":generateContent", ":streamGenerateContent")
USAGE = {"promptTokenCount": 100, "candidatesTokenCount": 7, "thoughtsTokenCount": 3, "totalTokenCount": 110}
FIELDS = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings"}
STAND_IN = b"skip_thought_signature_validator"


def streams(asked):
    return ":streamGenerateContent" in asked.path


def stream_type(asked):
    return "text/event-stream" if "alt=sse" in asked.path else "application/json"


def model_of(asked):
    return asked.path.partition("?")[0].rpartition("/")[2].partition(":")[0]


def signature(part, model):
    """Valid only on this very part, and for this model."""
    said = part.get("text", "") if "functionCall" not in part else part["functionCall"]["args"]
    return hashlib.sha256(json.dumps([model, said], sort_keys=True).encode()).digest()[:18]


def _signed(part, asked):
    return part | {"thoughtSignature": base64.b64encode(signature(part, model_of(asked))).decode()}


def _last_parts(say, asked):
    """Only a batch's first call is signed. A text's signature comes last, on an empty part."""
    calls = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in say.whole_calls()]
    return [_signed(calls[0], asked), *calls[1:]] if calls else [_signed({"text": ""}, asked)]


def chunk(parts, finish=None, *, index=0, id="r1", **more):
    candidate = {"content": {"parts": parts, "role": "model"}, "index": index}
    candidate |= {"finishReason": finish} if finish else {}
    return {"candidates": [candidate], "modelVersion": "m", "responseId": id} | more


def _final(say, parts, id):
    return chunk(parts, "MAX_TOKENS" if say.truncated else "STOP", id=id, usageMetadata=USAGE | say.usage)


def framed(chunks, *, sse=True):
    if sse:
        return [b"data: %b\r\n\r\n" % json.dumps(each).encode() for each in chunks]
    items = (json.dumps(each, indent=2).encode() for each in chunks)
    return [*((b"\n,\r\n" if at else b"[") + item for at, item in enumerate(items)), b"\n]"]


def events(say, asked, memory):
    id = uuid.uuid4().hex
    parts = [{"text": text, "thought": True} for text in say.split(say.reasoning)]
    parts += [{"text": text} for text in say.split(say.text)]
    so_far = {"promptTokenCount": (USAGE | say.usage)["promptTokenCount"]}
    chunks = [chunk([part], id=id, usageMetadata=so_far) for part in parts]
    return framed([*chunks, _final(say, _last_parts(say, asked), id)], sse="alt=sse" in asked.path)


def whole(say, asked, memory):
    thought = [{"text": say.reasoning, "thought": True}] if say.reasoning else []
    text = [{"text": say.text}] if say.text else []
    parts = text + _last_parts(say, asked) if say.calls else [_signed({"text": say.text}, asked)]
    return _final(say, thought + parts, uuid.uuid4().hex)


def turns(asked):
    """Each role's parts in turn. Neighbours of one role count as one content."""
    contents = itertools.groupby(asked.json["contents"], lambda content: content.get("role", "user"))
    return [(role, [part for content in same for part in content["parts"]]) for role, same in contents]


def problem(asked, memory):
    """What Gemini 3 refuses."""
    body, waiting = asked.json, []
    if unknown := set(body) - FIELDS:
        return f'Unknown name "{unknown.pop()}": Cannot find field.'
    if any("Penalty" in name for name in body.get("generationConfig") or ()):
        return "Penalty is not enabled for this model"
    if not all(content.get("parts") and all(content["parts"]) for content in body["contents"]):
        return "contents.parts must not be empty."
    found = turns(asked)
    prompts = [at for at, (role, parts) in enumerate(found) if role == "user" and "text" in parts[0]]
    for position, (role, parts) in enumerate(found):
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        if [result["name"] for result in results] != waiting:
            return "The function response parts must match the function call parts of the turn before."
        if not all(isinstance(result["response"], dict) for result in results):
            return "function_response.response: expected an object"
        calls = [part for part in parts if "functionCall" in part and role == "model"]
        waiting = [call["functionCall"]["name"] for call in calls]
        if calls and position > max(prompts, default=0) and not calls[0].get("thoughtSignature"):
            return "Function call is missing a thought_signature in functionCall parts."
        for part in parts:
            given = part.get("thoughtSignature", "").encode()
            valid = (STAND_IN, signature(part, model_of(asked))) if given else ()
            if given and given != STAND_IN and base64.urlsafe_b64decode(given) not in valid:
                return "Corrupted thought signature."
    return "A function call has no response." if waiting else None


def history(asked):
    """The contents of a request, for checking that each starts with those of the one before."""
    contents = asked.json["contents"]
    for part in (part for content in contents for part in content["parts"] if "functionCall" in part):
        part.pop("thoughtSignature", None)  # Gemini CLI resumes a session with stand-ins.
    return contents
