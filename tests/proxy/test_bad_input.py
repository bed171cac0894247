"""Bad input gets a quick refusal that names its cause, and the proxy goes on serving under a memory cap."""

import contextlib
import gzip
import json
import resource
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from loopbreak.proxy import json_values
from tests.proxy.helpers import HELLO, post
from tests.support.formats import chat
from tests.support.proxy import ProxyProcess
from tests.support.upstream import LOOP, Say, eventually, refusal

MB = 1 << 20
HALF_A_HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nx-padding: "
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps another process with prlimit")


@pytest.fixture
def capped(upstream, tmp_path):
    """A proxy with default settings that may take 400 MB more than it has once it has served a request."""
    with ProxyProcess(upstream.url, tmp_path, env={"MALLOC_ARENA_MAX": "2"}) as proxy:
        post(proxy)
        with open(f"/proc/{proxy.process.pid}/statm") as file:
            most = int(file.read().split()[5]) * resource.getpagesize() + 400 * MB
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (most, most))
        yield proxy
        upstream.play(Say("Hello."))
        assert post(proxy).status_code == 200
        stats = proxy.stats()
        assert not stats["internal_errors"] and "out of memory" not in proxy.output.read_text()


def with_field(name, raw):
    return json.dumps(HELLO | {name: "@"}).encode().replace(b'"@"', raw)


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(("field", "item"), [("tools", b"{}"), ("tools", b"[]"), ("metadata", b"0")])
def test_millions_of_small_values_are_refused(capped, field, item):
    response = post(capped, with_field(field, b"[%b]" % b",".join([item] * 3_000_000)))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "too_many_values")


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("id", ["call_1", "call_Xq3v9LmZp0RtY7bNc2KdW8sA"])
def test_millions_of_values_inside_a_call_pass(capped, upstream, id):
    function = {"name": "save", "arguments": '{"rows":[%s]}' % ",".join(["{}"] * 7_000_000)}  # noqa: UP031
    step = [
        {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": id, "content": "Saved."},
    ]
    body = json.dumps(HELLO | {"messages": HELLO["messages"] + step}).encode()
    upstream.strict = False
    assert post(capped, body).status_code == 200 and upstream.asked[-1].body == body


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_many_small_bodies_that_unpack_past_the_limit_are_each_refused(capped, encoding):
    piece = (gzip.compress if encoding == "gzip" else zstandard.compress)(b" " * 10 * MB)
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(
            lambda _: post(capped, piece * 30, headers={"content-encoding": encoding}), range(12)
        )
        for response in answers:
            assert response.status_code == 413 and "limits.decompressed_body" in response.text


NESTED = {
    "objects": '{"a":' * 5000 + "1" + "}" * 5000,
    "spaced objects": '{"child": ' * 5000 + "null" + "}" * 5000,
    "arrays": '{"a":' + "[" * 5000 + "]" * 5000 + "}",
    "both": '{"a":[' * 2500 + "]}" * 2500,
    "many keys": "".join(f'{{"k{n}":' for n in range(5000)) + "1" + "}" * 5000,
}


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("shape", NESTED)
def test_a_call_nested_5000_deep_arrives_intact(capped, upstream, shape):
    upstream.strict = False
    for stream, delta in ((True, 7), (True, 100), (True, 4096), (False, 1)):
        upstream.play(Say(calls=[("save", NESTED[shape])], delta=delta))
        agent = chat.Agent(capped.url, stream=stream).turn()
        assert ([call[2] for call in agent.calls], agent.info) == ([NESTED[shape]], None)
        agent.answer("Saved.")
        upstream.play(Say("Done."))
        assert agent.turn().text == "Done." and upstream.asked[-1].json["messages"] == agent.history[:-1]


@pytest.mark.parametrize("endless", ['{"a":' * 40_000, '{"a":1' + "}" * 40_000], ids=["opens", "closes"])
def test_brackets_without_end_are_still_a_loop(upstream, proxy, endless):
    upstream.play(Say(calls=[("save", endless)], truncated=True, delta=200), Say("Done."))
    assert chat.Agent(proxy.url).turn().text == "Done."


JSON = st.recursive(
    st.text('{[,"\\a', max_size=6) | st.integers(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.text('{"\\'), inner, min_size=1),
)


def weight(value):
    if isinstance(value, dict):
        return json_values.OBJECT - 1 + sum(1 + weight(each) for each in value.values())
    return sum(1 + weight(each) for each in value) if isinstance(value, list) else 0


@settings(derandomize=True, deadline=None, database=None)
@given(JSON, st.integers(1, 9))
def test_brackets_in_text_are_no_values_wherever_a_step_ends(value, step):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_STEP", step)
        assert json_values.count_values(json.dumps(value).encode(), sys.maxsize) == weight(value)


def connect(proxy, first=b""):
    connection = socket.create_connection(("127.0.0.1", proxy.port), timeout=30)
    connection.sendall(first)
    return connection


def test_headers_that_never_end_get_a_408(start):
    with connect(start(timeouts={"upload": 0.3}), HALF_A_HEAD) as connection:
        answer = connection.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 408") and b"timeouts.upload" in answer


def test_a_connection_that_says_nothing_is_closed(start):
    with connect(start(timeouts={"upload": 0.3})) as connection:
        assert connection.recv(1) == b""


def test_a_slow_reply_outlasts_the_deadline_for_headers(start, upstream):
    upstream.play(Say("One word after another.", delta=4, pause=0.15))
    assert chat.Agent(start(timeouts={"upload": 0.3}).url).turn().text == "One word after another."


@linux_only
def test_idle_connections_cannot_use_up_the_descriptors(upstream, tmp_path):
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    with ProxyProcess(upstream.url, tmp_path, preexec_fn=few) as proxy, contextlib.ExitStack() as stack:
        for _ in range(8):
            for _ in range(50):
                stack.enter_context(connect(proxy, HALF_A_HEAD))
            assert post(proxy, timeout=10).status_code == 200


def test_control_characters_stay_text_in_the_log(upstream, tmp_path):
    upstream.play(Say(LOOP), Say("Fine."))
    forged = "m\x1b[2J\x9b\n2027-01-01 00:00:00,000 ERROR forged"
    with ProxyProcess(upstream.url, tmp_path, env={"LOOPBREAK_LOG_LEVEL": "debug"}) as proxy:
        post(proxy, HELLO | {"model": forged})
        upstream.play(Say(LOOP), refusal(400, forged))
        post(proxy)
        log = eventually(lambda: "forged" in (text := proxy.output.read_text()) and text)
    assert not {"\x1b", "\x9b"} & set(log) and "\n2027-01-01 00:00:00,000" not in log
