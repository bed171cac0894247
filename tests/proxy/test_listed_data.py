"""Records that the request lists are data in any syntax: right ones arrive, and no resample replaces them."""

import json

import pytest

from tests.proxy.helpers import post
from tests.proxy.test_data import TOOLS, asking, text_of
from tests.support.data import FEE, GOODS, OTHER_FORMS, cut_off, listing
from tests.support.formats import chat
from tests.support.upstream import Say

RIGHT = [*GOODS, *[FEE] * 40]
pytestmark = [
    pytest.mark.parametrize("form", ["YAML", "XML", "SQL on one line", "JavaScript", "sentences"]),
    pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"]),
]


def answered(upstream, proxy, stream, *replies):
    """Returns the text, and whether it has a normal stop."""
    upstream.play(*replies)
    response = post(proxy, asking(listing(RIGHT), stream=stream))
    return text_of(response), '"finish_reason":"stop"' in response.text.replace(" ", "")


def saving(text):
    return Say(calls=[("save", {"text": text})], delta=64)


def saved(upstream, proxy, stream, *replies):
    """Returns the text of each call that the client may run."""
    upstream.play(*replies)
    agent = chat.Agent(proxy.url, listing(RIGHT), stream=stream, tools=TOOLS[chat]).turn()
    return [json.loads(arguments)["text"] for _, _, arguments in agent.calls]


@pytest.mark.sampled
def test_right_records_arrive(upstream, proxy, form, stream):
    right, other = OTHER_FORMS[form](RIGHT), OTHER_FORMS[form]([FEE])
    assert answered(upstream, proxy, stream, Say(right), Say(other)) == (right, True)
    assert saved(upstream, proxy, stream, saving(right), saving(other)) == [right]


@pytest.mark.sampled
def test_an_answer_that_loops_is_mended_only_with_its_good_records(upstream, proxy, form, stream):
    right, other = OTHER_FORMS[form](RIGHT), Say(OTHER_FORMS[form]([GOODS[0], FEE]))
    endless = Say(cut_off(OTHER_FORMS[form](GOODS + [FEE] * 500)), truncated=True, delta=64)
    text, stopped = answered(upstream, proxy, stream, endless, other, other)
    assert not stopped and endless.text.startswith(text) and FEE["name"] in text
    # After that ending the task's replies wait whole, so a stream has sent no copy too many.
    assert answered(upstream, proxy, stream, endless, other, Say(right)) == (right, True)


@pytest.mark.sampled
def test_a_call_that_loops_is_mended_only_with_its_good_records(upstream, proxy, form, stream):
    right, other = OTHER_FORMS[form](RIGHT), saving(OTHER_FORMS[form]([GOODS[0], FEE]))
    arguments = cut_off(json.dumps({"text": OTHER_FORMS[form](GOODS + [FEE] * 500)}))
    endless = Say(calls=[("save", arguments)], truncated=True, delta=64)
    assert saved(upstream, proxy, stream, endless, other, saving(right)) == [right]
