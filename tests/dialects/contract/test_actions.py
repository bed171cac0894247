"""Every action and hold mode in every dialect that has turns, through the official SDKs."""

import pytest

from tests.proxy.helpers import SAME, STUCK, heeds, until
from tests.support.apis import both_forms, each_api
from tests.support.formats import chat, gemini, messages, ollama, responses
from tests.support.upstream import LOOP, Say

pytestmark = [each_api, both_forms]


@pytest.mark.sampled
@pytest.mark.parametrize("hold", ["none", "auto", "reply"])
def test_each_hold_mode_recovers(upstream, start, api, stream, hold):
    upstream.play(Say("", LOOP, truncated=True), Say(LOOP, truncated=True), Say("Done.", "Now I see."))
    agent = api.Agent(start(hold=hold).url, stream=stream).turn()
    assert agent.text.endswith("Done.") and agent.info["action"] == "resume"
    copies = agent.text.count(LOOP[:20])
    assert copies <= 1 if hold == "reply" or not stream else (copies > 8) == (hold == "none")
    agent.tell("Now get the status.")
    upstream.play(heeds(Say("There is no such job.")))
    until(agent, "advise")
    assert not upstream.problems


@pytest.mark.sampled
def test_watch_mode_only_reports(upstream, start, api, stream):
    upstream.play(Say(LOOP))
    proxy = start(mode="watch")
    assert api.Agent(proxy.url, stream=stream).turn().text == LOOP
    assert (proxy.events(1)[0]["action"], len(upstream.asked)) == ("observe", 1)


@pytest.mark.sampled
def test_the_fallback_model_takes_over_a_tool_loop(upstream, start, api, stream):
    def is_big(asked):
        return "big" in (asked.json.get("model"), gemini.model_of(asked))

    upstream.play(lambda asked: Say(calls=[("list_jobs", {})]) if is_big(asked) else STUCK)
    agent = until(api.Agent(start(fallback={"model": "big"}).url, stream=stream), "switch")
    assert agent.calls[0][1] == "list_jobs"
    agent.answer("deploy")
    assert agent.turn().calls and is_big(upstream.asked[-1]) and not upstream.asked[-1].problem


@pytest.mark.sampled
def test_the_last_retry_asks_for_a_report(upstream, proxy, api, stream):
    tool = {"name": "fetch_status", "parameters": {"type": "object"}}
    tools = {
        chat: {"type": "function", "function": tool | {"strict": True}},
        ollama: {"type": "function", "function": tool},
        messages: {"name": "fetch_status", "input_schema": {"type": "object"}},
        responses: {"type": "function", **tool},
        gemini: {"function_declarations": [tool]},
    }

    def model(asked):
        forbidden = b'"none"' in asked.body.lower() or not asked.json["tools"]
        return Say(f"I only got: {SAME}") if forbidden else STUCK

    upstream.play(model)
    agent = until(api.Agent(proxy.url, stream=stream, tools=[tools[api]]), "halt")
    report = agent.text.split("\n\n")[-1] if stream else agent.info["report"]
    assert (report, agent.error) == (f"I only got: {SAME}", "loop_detected") and not upstream.problems


@pytest.mark.sampled
def test_a_halt_can_be_an_error(upstream, start, api, stream):
    upstream.play(Say(LOOP))
    agent = api.Agent(start(halt="error").url, stream=stream).turn()
    assert type(agent.raised).__module__.partition(".")[0] in ("openai", "anthropic", "ollama", "google")


@pytest.mark.sampled
def test_reasoning_that_uses_up_the_limit_gets_a_call_for_the_answer(upstream, proxy, api, stream):
    thought = " ".join(f"Step {n} gives {n * n * 7919 % 1009}." for n in range(150))
    upstream.play(Say(reasoning=thought, truncated=True), Say("It is 42."))
    limit = {"max_output_tokens" if api in (responses, gemini) else "max_tokens": 8000}
    fields = {"options": {"num_predict": 8000}} if api is ollama else limit
    agent = api.Agent(proxy.url, stream=stream, **fields).turn()
    assert (agent.text, agent.truncated, agent.info["rule"]) == ("It is 42.", False, "unfinished_reasoning")
    assert b":2048" in upstream.asked[1].body and not upstream.problems
