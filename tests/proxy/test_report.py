"""The last retry before a halt asks the model what it has found out."""

import pytest

from tests.proxy.helpers import STUCK, until
from tests.support.formats import chat, messages, responses
from tests.support.upstream import Say

REPORT = "The job does not exist, so I could not get its status."
APIS = pytest.mark.parametrize("api", [chat, messages, responses], ids=["chat", "messages", "responses"])


SCHEMA = {"type": "object"}
TOOLS = {
    chat: {"type": "function", "function": {"name": "fetch_status", "parameters": SCHEMA, "strict": True}},
    messages: {"name": "fetch_status", "input_schema": SCHEMA},
    responses: {"type": "function", "name": "fetch_status", "parameters": SCHEMA},
}


def agent_of(api, proxy, **fields):
    return api.Agent(proxy.url, tools=[TOOLS[api]], **fields)


def forbids_calls(asked):
    return asked.json.get("tool_choice") in ("none", {"type": "none"})


@pytest.mark.sampled
@APIS
@pytest.mark.parametrize("stream", [True, False])
def test_the_user_gets_the_report_as_a_halt(api, stream, upstream, proxy):
    upstream.play(lambda asked: Say(REPORT) if forbids_calls(asked) else STUCK)
    agent = until(agent_of(api, proxy, stream=stream), "halt")
    assert agent.error == "loop_detected"
    assert (agent.text.split("\n\n")[-1] if stream else agent.info["report"]) == REPORT
    assert [forbids_calls(asked) for asked in upstream.asked[-3:]] == [False, False, True]
    assert upstream.asked[-1].json["tools"] == upstream.asked[0].json["tools"]
    assert proxy.events(3)[-1]["outcome"] == "halted"
    upstream.play(Say("Understood."))
    agent.tell("Leave it.")
    assert agent.turn().text == "Understood." and not forbids_calls(upstream.asked[-1])
    assert not upstream.problems


@APIS
def test_a_report_that_holds_a_call_is_discarded(api, upstream, proxy):
    other = Say(REPORT, calls=[("read", {"path": "new.txt"})])
    upstream.play(lambda asked: other if forbids_calls(asked) else STUCK)
    agent = until(agent_of(api, proxy), "halt")
    assert not agent.calls and REPORT not in agent.text and "[loopbreak]" in agent.text


@pytest.mark.parametrize(
    "settings", [{"halt": "stop"}, {"retry": {"report": False}}, {"retry": {"budget": 1}}]
)
def test_settings_that_ask_for_no_report(settings, upstream, start):
    upstream.play(STUCK)
    until(agent_of(chat, start(**settings)), "halt")
    assert not any(map(forbids_calls, upstream.asked))


def test_a_blocked_model_is_told_how_to_go_on_and_that_works(upstream, proxy):
    meant = Say("This repeat is intended, as the job is slow.", calls=STUCK.calls)
    told = b"this repeat is intended"
    upstream.play(lambda asked: meant if b"Not executed" in asked.body and told in asked.body else STUCK)
    agent = until(chat.Agent(proxy.url), "block", "Der Auftrag läuft noch.")
    upstream.play(STUCK)
    for _ in range(10):
        assert agent.calls
        agent.answer("Der Auftrag läuft noch.")
        assert agent.turn().info is None


def test_a_whole_call_with_many_rows_is_delivered(upstream, proxy):
    rows = "".join(f"INSERT INTO users VALUES ({n}, 'user{n}');\n" for n in range(2500))
    upstream.play(Say(calls=[("write", {"path": "seed.sql", "text": rows})]))
    assert chat.Agent(proxy.url, stream=False).turn().calls and len(upstream.asked) == 1
