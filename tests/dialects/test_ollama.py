"""What is particular to Ollama's API."""

import ollama
import pytest

from tests.proxy.helpers import post
from tests.support.apis import both_forms
from tests.support.upstream import LOOP, Say


def generate(proxy, stream, **fields):
    found = ollama.Client(proxy.origin, trust_env=False).generate("m", "Once", stream=stream, **fields)
    chunks = list(found) if stream else [found]
    return "".join(chunk.response for chunk in chunks), chunks[-1]


@both_forms
@pytest.mark.parametrize("fields", [{"raw": True}, {"suffix": "The end."}], ids=str)
def test_a_prompt_with_no_template_is_continued(upstream, proxy, stream, fields):
    upstream.play(Say(LOOP), Say("Then build."))
    text, _ = generate(proxy, stream, **fields)
    assert "Once" + text == upstream.asked[1].json["prompt"] + "Then build."


@both_forms
def test_any_other_prompt_gets_a_note_and_other_options(upstream, proxy, stream):
    upstream.play(Say(LOOP), Say(LOOP), Say("Then build."))
    text, _ = generate(proxy, stream, options={"temperature": 0, "seed": 5, "num_ctx": 99})
    last = upstream.asked[2].json
    assert text.endswith("Then build.") and "[loopbreak]" in last["prompt"] and not upstream.problems
    assert last["options"].items() >= {"temperature": 0.7, "seed": 7, "num_ctx": 99}.items()


@both_forms
def test_a_halt_leaves_the_client_its_context(upstream, proxy, stream):
    upstream.play(Say(LOOP))
    _, last = generate(proxy, stream, context=[1, 2])
    assert (last.done, last.done_reason, last.context) == (True, "length", [1, 2])


def test_a_request_that_only_loads_the_model_is_never_streamed(upstream, start):
    body = b'{"model": "m", "stream": false, "keep_alive": 0}'
    post(start(stream_upstream="always"), body, "/api/generate")
    assert upstream.asked[0].body == body
