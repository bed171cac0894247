"""Lets the test agents go on after an error ending, as agents do that drop the turn which failed."""

import functools
import json

import httpx

CODES = ("loop_detected", "budget_exceeded", "stopped_by_operator")


def recording_client(library=httpx):
    """Returns a client, and its transport, whose `body` has the latest response as far as it was read."""

    class Recorder(library.HTTPTransport):
        body = b""

        def handle_request(self, request):
            response, self.body = super().handle_request(request), b""
            response.stream = Stream(response.stream)
            return response

    class Stream(library.SyncByteStream):
        def __init__(self, source):
            self.source, self.close = source, source.close

        def __iter__(self):
            for chunk in self.source:
                recorder.body += chunk
                yield chunk

    recorder = Recorder()
    return library.Client(transport=recorder), recorder


def events_in(body):
    lines = (line.removeprefix(b"data: ") for line in body.splitlines())
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def text_in(event):
    """The answer text of one streamed event, in any API."""
    if event.get("type") == "response.output_text.delta":
        return event["delta"]
    contents = (each["content"] for each in event.get("candidates", ()))
    texts = [part.get("text") for each in contents for part in each["parts"] if not part.get("thought")]
    texts += [each.get("delta", {}).get("content") or each.get("text") for each in event.get("choices", ())]
    texts += [event["delta"].get("text")] if event.get("type") == "content_block_delta" else []
    texts += [event.get("message", {}).get("content") or event.get("response")] if "done" in event else []
    return "".join(filter(None, texts))


def survives_halts(turn):
    """After an SDK raised for an error ending, `error` has its code, and `text` what came before it."""

    @functools.wraps(turn)
    def guarded(agent):
        agent.error = None
        try:
            return turn(agent)
        except Exception as raised:
            agent.error = next((code for code in CODES if code in str(raised)), None)
            if agent.error is None:
                raise
            agent.raised = raised
        events = events_in(agent.tap.body)
        agent.info = next(event["loopbreak"] for event in events if "loopbreak" in event)
        agent.text, agent.calls, agent.truncated = "".join(map(text_in, events)), [], False
        return agent

    return guarded
