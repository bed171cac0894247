"""Local model servers are told from their replies, and get a prefill with no setting."""

import pytest

from loopbreak.dialects.servers import recognise
from tests.support.formats.chat import Agent, chunk
from tests.support.shared import SHARED, needs_shared
from tests.support.upstream import LOOP, Raw, Say

CONTINUE = {"continue_final_message": True}
SIGNS = {
    "llama.cpp": ({"system_fingerprint": "b9222-3c585b3"}, CONTINUE | {"add_generation_prompt": False}),
    "vLLM": ({"prompt_token_ids": None}, CONTINUE | {"add_generation_prompt": False}),
    "SGLang": ({"matched_stop": None}, CONTINUE),
}


def looping(text=LOOP, **sign):
    return Raw([chunk({"role": "assistant", "content": piece}, **sign) for piece in Say().split(text)])


def extras(asked):
    return {name: asked.json[name] for name in (*CONTINUE, "add_generation_prompt") if name in asked.json}


@pytest.mark.parametrize("name", SIGNS)
def test_a_known_server_continues_the_text_that_the_client_has(upstream, proxy, name):
    sign, fields = SIGNS[name]
    upstream.play(looping(**sign), Say("Then build."))
    agent = Agent(proxy.url).turn()
    last = upstream.asked[1].json["messages"][-1]
    assert last["role"] == "assistant" and agent.text == last["content"] + "Then build."
    assert extras(upstream.asked[1]) == fields


def test_ollama_gets_a_note_since_a_prefill_depends_on_the_models_template(upstream, proxy):
    upstream.play(looping(system_fingerprint="fp_ollama"), Say("Then build."))
    Agent(proxy.url).turn()
    assert upstream.asked[1].json["messages"][-1]["content"].startswith("[loopbreak]")


def test_a_sign_at_the_end_of_a_healthy_reply_is_remembered(upstream, proxy):
    healthy = Raw(
        [chunk({"role": "assistant", "content": "Hi."}), chunk({}, "stop", system_fingerprint="vllm-0.20")]
    )
    upstream.play(healthy, looping(), Say("Then build."))
    for _ in range(2):
        Agent(proxy.url).turn()
    assert extras(upstream.asked[2]) == SIGNS["vLLM"][1]


@pytest.mark.parametrize("retry", [{"prefill": False}, {"note": True}], ids=str)
def test_a_setting_that_asks_for_the_note_keeps_it(upstream, start, retry):
    upstream.play(looping(**SIGNS["llama.cpp"][0]), Say("Then build."))
    Agent(start(retry=retry).url).turn()
    assert upstream.asked[1].json["messages"][-1]["content"].startswith("[loopbreak]")


def test_a_sign_in_the_models_text_counts_for_nothing(upstream, proxy):
    upstream.play(Raw([chunk({"content": '"system_fingerprint":"vllm-1"'}), *looping().chunks]), Say("Ok."))
    Agent(proxy.url).turn()
    assert upstream.asked[1].json["messages"][-1]["role"] == "user"


@needs_shared
def test_each_recording_shows_only_the_server_that_made_it():
    found = {}
    for path in sorted((SHARED / "recordings").glob("[cmr]*/*.sse")):
        if names := {server.name for server in map(recognise, path.read_bytes().split(b"\n\n")) if server}:
            found[path.stem] = names
    own = {"llamacpp": {"llama.cpp"}, "ollama": {"ollama"}, "crusoe": {"vllm"}}
    assert {name: names for name, names in found.items() if names != own.get(name.partition("-")[0])} == {}
    assert {name.partition("-")[0] for name in found} == set(own)
