"""What a retry shows the model, as llama-server renders it from a template that drops earlier reasoning."""

from pathlib import Path

import httpx
import pytest

from rig.model.server import MISSING, LlamaServer, installed
from tests.support.formats import chat
from tests.support.require import require
from tests.support.upstream import LOOP, Raw, Say

pytestmark = pytest.mark.model
EARLIER, GOOD = "The log should name the port.", "The port in the log is 8081, and the config has 8080. "


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    require(installed(), MISSING)
    log, template = (
        tmp_path_factory.mktemp("model") / "log.txt",
        Path(__file__).with_name("latest_thinking.jinja"),
    )
    with LlamaServer(log, "--chat-template-file", template) as server:

        def prompt(body):
            response = httpx.post(server.origin + "/apply-template", json=body, trust_env=False, timeout=60)
            assert response.is_success, response.text
            return response.json()["prompt"]

        yield prompt


def from_server(name, say):
    headers = [("content-type", "text/event-stream"), ("server", name)]
    return lambda asked: Raw(chat.events(say, asked, {}), headers=headers)


def test_the_template_drops_reasoning_before_a_user_message(render):
    said = {"role": "assistant", "content": "Hm.", "reasoning_content": GOOD}
    user = {"role": "user", "content": "Go on."}
    assert GOOD not in render({"messages": [user, said, user]})


@pytest.mark.parametrize("server", ["llama.cpp", "unknown"])
@pytest.mark.parametrize("steps", [0, 1])
def test_the_good_reasoning_reaches_the_model_again(upstream, proxy, render, server, steps):
    upstream.strict = server != "llama.cpp"  # It takes a last message that has only reasoning.
    step = Say("", EARLIER, [("read", {"path": "log"})])
    upstream.play(*[step] * steps, from_server(server, Say(reasoning=GOOD + LOOP)), Say("Use 8081.", "So."))
    agent = chat.Agent(proxy.url)
    for _ in range(steps):
        agent.turn().answer("listening on 8081")
    assert agent.turn().text == "Use 8081."
    prompt = render(upstream.asked[-1].json)
    assert GOOD in prompt and "[loopbreak]" in prompt and prompt.count("check the config") == 1
    assert (EARLIER in prompt) == bool(steps)
    if server == "llama.cpp":
        assert GOOD in prompt.rpartition("<think>")[2] and "</think>" not in prompt.rpartition("<think>")[2]
