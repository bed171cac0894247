"""`loopbreak serve --workers`, as real processes."""

import contextlib
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.admin.helpers import SLOW, ask_meanwhile, client, live_stream
from tests.proxy.helpers import HELLO, post
from tests.support.proxy import ProxyProcess
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import LOOP, Say, eventually

pytestmark = pytest.mark.slow


def workers(proxy):
    def both():
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(proxy.process.pid).children()
            own = [each for each in children if "spawn_main" in " ".join(each.cmdline())]
            return len(own) == 2 and own

    return eventually(both, 60)


@contextlib.contextmanager
def pinned(proxy):
    """A client for each worker. Its one connection was made while the other worker was suspended."""
    with client(proxy) as one, client(proxy) as two:
        assert post(proxy, path="/health").status_code == 405
        for own, other in zip((one, two), workers(proxy), strict=True):
            eventually(lambda own=own, other=other: connect(proxy, own, other), 60)
        yield one, two


def connect(proxy, own, other):
    other.suspend()
    try:
        return own.get(proxy.origin + "/health", timeout=20).is_success
    finally:
        other.resume()


def metric(proxy, own, name):
    families = text_string_to_metric_families(own.get(proxy.origin + "/metrics").text)
    return sum(each.value for family in families for each in family.samples if each.name == name)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@needs_redis
@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_edits_totals_controls_streams_and_budgets_cover_all_workers(upstream, tmp_path, store):
    flags = ["--workers", "2", "--set", "run_budget.requests=7"]
    with (
        RedisServer(tmp_path) as redis,
        ProxyProcess(
            upstream.url, tmp_path, *flags, env={"LOOPBREAK_STORE": redis.url} if store == "redis" else {}
        ) as proxy,
        pinned(proxy) as (one, two),
        ThreadPoolExecutor() as pool,
    ):
        url, asked = proxy.url + "/chat/completions", HELLO["messages"]
        upstream.play(Say(reasoning=LOOP), Say("Done."))
        assert b'"resume"' in one.post(url, json=HELLO).content
        later = [*asked, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
        two.post(url, json=HELLO | {"messages": later})
        assert b"[loopbreak]" in upstream.asked[-1].body
        for own in (one, two):
            eventually(lambda own=own: metric(proxy, own, "loopbreak_requests_total") == 2)
            eventually(lambda own=own: metric(proxy, own, "loopbreak_added_delay_seconds_count") == 2)
            eventually(lambda own=own: own.get(proxy.origin + "/stats").json()["requests"] == 2)
            eventually(lambda own=own: own.get("/report").json()["upstream_calls"] == 3)
        assert len({metric(proxy, own, "loopbreak_request_duration_seconds_sum") for own in (one, two)}) == 1

        one.post("/pause")
        eventually(lambda: two.get("/status").json()["paused"])
        upstream.play(Say(LOOP), SLOW, Say("Done."))
        assert b"loopbreak" not in two.post(url, json=HELLO).content
        reply = pool.submit(one.post, url, json=HELLO)
        [stream] = eventually(
            lambda: [each for each in two.get("/streams").json()["streams"] if each["latest"]]
        )
        assert metric(proxy, two, "loopbreak_open_streams") == 1
        two.post(f"/streams/{stream['id']}/stop")
        assert b'"rule":"operator"' in reply.result(20).content

        assert [own.post(url, json=HELLO).status_code for own in (two, one, two, one)][:2] == [200, 200]
        assert len(upstream.asked) == 7


def test_a_killed_worker_is_replaced_and_its_counts_stay(upstream, tmp_path):
    with ProxyProcess(upstream.url, tmp_path, "--workers=2") as proxy:
        with pinned(proxy) as (one, two):
            for own in (one, two):
                own.post(proxy.url + "/chat/completions", json=HELLO)
            for own in (one, two):
                eventually(lambda own=own: metric(proxy, own, "loopbreak_requests_total") == 2)
        killed = workers(proxy)[0]
        killed.kill()
        psutil.wait_procs([killed], 30)
        assert post(proxy).status_code == 200
        eventually(lambda: killed not in workers(proxy), 60)
        with pinned(proxy) as both:
            for own in both:
                eventually(lambda own=own: metric(proxy, own, "loopbreak_requests_total") == 3)
        left = workers(proxy)
    eventually(lambda: not is_open(proxy.port), 60)
    assert "Traceback" not in proxy.output.read_text() and killed not in left


def test_sigterm_closes_the_port_and_lets_streams_finish(upstream, tmp_path):
    upstream.play(Say(SLOW.text[:1500], pause=0.05))
    with ProxyProcess(upstream.url, tmp_path, "--workers=2") as proxy, pinned(proxy):
        reply = ask_meanwhile(proxy)
        live_stream(proxy)
        proxy.process.terminate()
        eventually(lambda: not is_open(proxy.port))
        assert reply.result(30).text == SLOW.text[:1500] and proxy.process.wait(30) == 0
    assert "Traceback" not in proxy.output.read_text()


@pytest.mark.parametrize(("flag", "cause"), [("--workers=0", "workers"), ("--set=store=.", "is a folder")])
def test_a_wrong_setting_gets_one_message(upstream, tmp_path, flag, cause):
    command = [
        sys.executable,
        "-m",
        "loopbreak",
        "serve",
        "--upstream",
        upstream.url,
        "--port=0",
        "--workers=2",
        flag,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_every_worker_takes_a_new_token_and_so_does_one_that_starts_while_the_file_is_gone(
    upstream, tmp_path
):
    (file := tmp_path / "tokens").write_text("old")

    def statuses(own):
        url = proxy.url + "/chat/completions"
        return [
            own.post(url, json=HELLO, headers={"x-loopbreak-token": each}).status_code
            for each in ("old", "new")
        ]

    with ProxyProcess(upstream.url, tmp_path, "--workers=2", f"--set=client_tokens_file={file}") as proxy:
        with pinned(proxy) as both:
            file.write_text("new")
            for own in both:
                eventually(lambda own=own: statuses(own) == [401, 200])
        eventually(lambda: proxy.output.read_text().count("read a new value") == 3)
        file.unlink()
        (killed := workers(proxy)[0]).kill()
        eventually(lambda: killed not in workers(proxy), 60)
        with pinned(proxy) as both:
            assert [statuses(own) for own in both] == [[401, 200]] * 2
