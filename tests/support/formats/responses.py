"""OpenAI Responses: an agent on the official SDK."""

import openai

from rig.formats.responses import *  # noqa: F403
from rig.formats.responses import CALLS, text_of
from tests.support.halts import recording_client, survives_halts


class Agent:
    """Keeps a history as agents do. After a turn, `text`, `reasoning`, `calls` and `info` describe the reply.

    With `chain`, it sends only what is new, and `previous_response_id`. `reshape` maps each output item to
    the items that this client sends back for it.
    """

    def __init__(
        self, url, task="Fix the build.", *, key="key-1", stream=True, chain=False, reshape=None, **fields
    ):
        http, self.tap = recording_client()
        self.client = openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http)
        self.history = [{"role": "user", "content": task}]
        self.stream, self.chain, self.reshape = stream, chain, reshape or (lambda item: [item])
        self.fields = {"model": "m", "store": chain} | fields

    @survives_halts
    def turn(self):
        if self.stream:
            with self.client.responses.stream(input=self.history, **self.fields) as stream:
                self.chunks = list(stream)
                last = self.chunks[-1]
                cut = last.type == "response.incomplete"  # The SDK's helper has no result for this.
                self.final = last.response if cut else stream.get_final_response()
        else:
            self.final = self.client.responses.create(input=self.history, **self.fields)
        self.info = getattr(self.final, "loopbreak", None)
        self.output = [as_json(item) for item in self.final.output]
        thoughts = [item for item in self.output if item["type"] == "reasoning"]
        self.text, self.truncated = self.final.output_text, self.final.status == "incomplete"
        self.reasoning = "".join(text_of(item.get("content") or item["summary"]) for item in thoughts)
        self.calls = [
            (item["call_id"], item.get("name"), item.get("arguments", item.get("input")))
            for item in self.output
            if item["type"] in CALLS
        ]
        if self.chain:
            self.history, self.fields["previous_response_id"] = [], self.final.id
        else:
            self.history += [kept for item in self.output for kept in self.reshape(item)]
        return self

    def answer(self, result):
        """Give each call of the last turn this result."""
        calls = [item for item in self.output if item["type"] in CALLS]
        self.history += [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": result}
            | {name: call[name] for name in ("caller",) if name in call}
            for call in calls
        ]

    def tell(self, text):
        self.history.append({"role": "user", "content": text})


def as_json(item):
    """An output item as it came, less what the SDK's helper adds."""
    found = item.to_dict(warnings=False)
    found.pop("parsed_arguments", None)
    for part in found.get("content") or ():
        part.pop("parsed", None)
    return found
