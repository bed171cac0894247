"""With `conversation` the upstream adds each finished turn to a history that the proxy cannot mend."""

import pytest

from tests.support.formats.responses import Agent
from tests.support.upstream import LOOP, Say

STREAMS = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
READ = ("read", {"path": "a.py"})
TOOLS = [{"type": "function", "name": name, "parameters": {}} for name in ("read", "write")]


class InConversation(Agent):
    """Sends only what is new. A turn that fails leaves it nothing to answer."""

    def __init__(self, url, **options):
        super().__init__(url, store=True, conversation="conv_1", tools=TOOLS, **options)

    def turn(self):
        self.output = []
        super().turn()
        self.history = []
        return self

    def goes_on(self, upstream):
        upstream.play(Say("Done."))
        self.answer("Error: no such file")
        self.tell("Go on.")
        return self.turn().text == "Done." and not upstream.problems


@STREAMS
def test_a_call_that_would_be_blocked_is_delivered(stream, upstream, proxy):
    agent = InConversation(proxy.url, stream=stream)
    for turn in range(6):
        call = {"call_id": f"call_{turn}"}
        agent.history.append(
            call | {"type": "function_call", "name": "read", "arguments": '{"path": "a.py"}'}
        )
        agent.history.append(call | {"type": "function_call_output", "output": "Error: no such file"})
    upstream.play(Say(calls=[READ]))
    calls = agent.turn().calls
    assert agent.goes_on(upstream)
    assert len(calls) == 1
    assert "observe" in [event["action"] for event in proxy.events(1)]


@STREAMS
@pytest.mark.parametrize(
    "calls", [[READ] * 40, [READ, ("write", {"text": LOOP})]], ids=["equal calls", "a loop after a call"]
)
def test_a_loop_among_calls_is_only_recorded(calls, stream, upstream, proxy):
    upstream.play(Say(calls=calls, delta=64, pause=0.002))
    agent = InConversation(proxy.url, stream=stream).turn()
    delivered = len(agent.calls)
    assert agent.goes_on(upstream)
    assert delivered == len(calls)
    assert {event["action"] for event in proxy.events(1)} <= {"observe", "advise"}


def test_the_reply_to_a_result_is_not_cut_since_the_result_would_be_lost(upstream, proxy):
    upstream.play(Say(calls=[READ]), Say(LOOP, delta=64, pause=0.002))
    agent = InConversation(proxy.url).turn()
    agent.answer("pass")
    text = agent.turn().text
    assert agent.goes_on(upstream)
    assert text == LOOP
    assert (proxy.events(1)[0]["rule"], proxy.events(1)[0]["action"]) == ("output_loop", "observe")


@STREAMS
def test_a_loop_that_touches_no_call_is_ended(stream, upstream, proxy):
    upstream.play(Say(LOOP, delta=64, pause=0.002))
    agent = InConversation(proxy.url, stream=stream).turn()
    assert agent.error == "loop_detected"
    assert agent.goes_on(upstream)
