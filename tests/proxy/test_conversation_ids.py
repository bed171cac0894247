"""Which requests with no session are one conversation."""

from loopbreak.journal.identity import identity
from loopbreak.proxy.auth import conversation_id
from loopbreak_detectors import Message
from tests.admin.helpers import api
from tests.budget.helpers import ask
from tests.support.upstream import LOOP, Say


def turn(proxy, system, number):
    steps = [
        {"role": role, "content": f"Step {at}."} for at in range(number) for role in ("assistant", "user")
    ]
    opening = [{"role": "system", "content": system}, {"role": "user", "content": "Begin."}]
    return ask(proxy, "", messages=opening + steps)


def listed(proxy):
    return api(proxy, "/conversations")["conversations"]


def test_agents_that_differ_only_in_their_system_prompts_stay_apart(proxy):
    for number in range(3):
        for ticket in (1, 2):
            turn(proxy, f"Close ticket {ticket}.", number)
    assert [each["requests"] for each in listed(proxy)] == [3, 3]


def test_a_control_holds_for_an_agent_that_rewrites_its_system_prompt(upstream, proxy):
    turn(proxy, "Notes: none.", 0)
    api(proxy, "/pause", {"conversation": listed(proxy)[0]["id"]})
    upstream.play(Say(LOOP))
    assert not any("loopbreak" in turn(proxy, f"Notes: {number}.", number).json() for number in (1, 2, 3))
    assert [each["requests"] for each in listed(proxy)] == [4]


def test_a_stored_control_that_names_only_the_first_prompt_still_holds(upstream, start):
    proxy, prompt = start(tenant="ci"), identity(Message("user", "Begin."))[0]
    api(proxy, "/pause", {"conversation": conversation_id("ci", prompt)})
    upstream.play(Say(LOOP))
    assert "loopbreak" not in turn(proxy, "You are an agent.", 2).json()
