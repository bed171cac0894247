"""A real llama-server and model behind the proxy, and the official SDKs in front of it.

Which prompts loop differs between processors, so each test tries several and needs one that does.
"""

from pathlib import Path

import anthropic
import openai
import pytest

from rig.model.server import MISSING, LlamaServer, installed
from tests.e2e.model.loops import EARLY, ends_in_a_cycle
from tests.support.formats.chat import Agent
from tests.support.proxy import ProxyProcess
from tests.support.require import require
from tests.support.upstream import eventually

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]
LIMIT = 600
ENDINGS = ("response.completed", "response.incomplete")
GREEDY = {"temperature": 0, "seed": 1}


def serve(folder, *flags):
    require(installed(), MISSING)
    return LlamaServer(folder / "llama-server.txt", *flags)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("model")) as server:
        yield server


@pytest.fixture
def thinking_model(tmp_path):
    with serve(tmp_path, "--chat-template-file", Path(__file__).with_name("think.jinja")) as server:
        yield server


@pytest.fixture
def proxy(model, tmp_path):
    with ProxyProcess(model.url, tmp_path) as process:
        yield process


def first_loop(ask, looped):
    """The reply to the first prompt that loops."""
    for prompt in EARLY:
        if looped(reply := ask(prompt)):
            return reply
    pytest.fail("no prompt was cut")


def was_retried(proxy):
    return lambda reply: proxy.stats()["retries"] > 0


def assert_one_chat_response(agent):
    assert len({chunk.id for chunk in agent.chunks}) == 1
    assert sum(bool(choice.finish_reason) for chunk in agent.chunks for choice in chunk.choices) == 1
    assert agent.final.usage.completion_tokens > 0


def chat(proxy, prompt, limit=LIMIT, **fields):
    return Agent(proxy.url, prompt, max_tokens=limit, **GREEDY, **fields).turn()


def test_a_healthy_reply_is_the_same_with_and_without_the_proxy(model, proxy):
    direct, proxied = (chat(server, "What is the capital of France?") for server in (model, proxy))
    assert "Paris" in direct.text
    assert (proxied.text, proxied.info) == (direct.text, None)


def test_a_cut_stops_the_generation(model, tmp_path):
    with ProxyProcess(model.url, tmp_path, env={"LOOPBREAK_RETRY__BUDGET": "0"}) as proxy:
        agent = first_loop(lambda prompt: chat(proxy, prompt, limit=1200), lambda agent: agent.info)
        eventually(lambda: not model.busy(), 60)
    assert (agent.info["rule"], agent.final.choices[0].finish_reason) == ("output_loop", "length")
    assert 0 < model.slots()[0]["next_token"][0]["n_decoded"] < 1200  # Left alone, a loop runs to its limit.
    assert_one_chat_response(agent)


def test_an_output_loop_is_resumed_in_one_response(model, proxy):
    def recovered(agent):
        return (
            agent.info and agent.info["action"] == "resume" and agent.final.choices[0].finish_reason == "stop"
        )

    agent = first_loop(lambda prompt: chat(proxy, prompt), recovered)
    assert_one_chat_response(agent)
    assert not ends_in_a_cycle(agent.text)
    eventually(lambda: proxy.stats()["recoveries"])
    eventually(lambda: not model.busy())

    agent.tell("Thank you. Now say goodbye.")  # The server must accept the history with our edits.
    assert agent.client.chat.completions.create(model="m", messages=agent.history, max_tokens=8).choices
    assert (proxy.stats()["retractions"], proxy.stats()["internal_errors"]) == (0, {})


def test_a_reasoning_loop_is_resumed_in_one_response(thinking_model, tmp_path):
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    with ProxyProcess(thinking_model.url, tmp_path) as proxy:
        # Reasoning that reaches the limit uncut is retried too, by another rule.
        agent = first_loop(
            lambda prompt: chat(proxy, prompt, extra_body=thinking),
            lambda agent: (agent.info or {}).get("rule") == "thinking_loop",
        )
        event = eventually(lambda: [each for each in proxy.events(1) if each["rule"] == "thinking_loop"])[0]
        eventually(lambda: not thinking_model.busy())
        assert proxy.stats()["retries"] > 0 and not proxy.stats()["upstream_errors"]
    # This model cannot close a think block, so it may never reach an answer.
    assert event["action"] == ("resume" if agent.text else "halt")
    assert agent.reasoning
    assert_one_chat_response(agent)


def test_a_loop_on_the_responses_route_is_resumed_in_one_response(model, proxy):
    client = openai.OpenAI(base_url=proxy.url, api_key="none", max_retries=0)

    def ask(prompt):
        # Not the stream helper: it needs indexes that llama-server's own events lack.
        request = {"model": "m", "input": prompt, "max_output_tokens": LIMIT, "extra_body": GREEDY}
        return list(client.responses.create(**request, stream=True))

    events = first_loop(ask, was_retried(proxy))
    kinds, final = [event.type for event in events], events[-1].response
    assert kinds.count("response.created") == sum(map(kinds.count, ENDINGS)) == 1
    assert kinds.count("response.output_item.added") == kinds.count("response.output_item.done")
    assert (final.id, final.loopbreak["rule"]) == (events[0].response.id, "output_loop")
    assert final.output_text == "".join(e.delta for e in events if e.type == "response.output_text.delta")
    assert (proxy.stats()["retractions"], proxy.stats()["upstream_errors"]) == (0, {})
    eventually(lambda: not model.busy())


def test_a_loop_on_the_messages_route_is_resumed_in_one_response(model, proxy):
    client = anthropic.Anthropic(base_url=proxy.origin, api_key="none", max_retries=0)

    def ask(prompt):
        request = {"model": "m", "messages": [{"role": "user", "content": prompt}], "max_tokens": LIMIT}
        with client.messages.stream(**request, extra_body=GREEDY) as stream:
            return [event.type for event in stream], stream.get_final_message()

    kinds, final = first_loop(ask, was_retried(proxy))
    assert (kinds.count("message_start"), kinds.count("message_stop")) == (1, 1)
    assert kinds.count("content_block_start") == kinds.count("content_block_stop")
    assert final.stop_reason in ("end_turn", "max_tokens")
    assert all(block.text for block in final.content)
    assert proxy.events(1)[0]["rule"] == "output_loop"
    assert (proxy.stats()["retractions"], proxy.stats()["upstream_errors"]) == (0, {})
    eventually(lambda: not model.busy())
