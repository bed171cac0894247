"""A reader of the log that stalls costs lines at worst, and never holds up the proxy."""

import logging
import os
import re
import sys
import threading

import httpx
import pytest

from loopbreak.events import log_handler
from tests.support.proxy import ProxyProcess

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a pipe cannot be polled on Windows")


@pytest.mark.parametrize("backlog", [1 << 20, 10_000])
def test_lines_wait_in_order_and_those_past_the_backlog_are_counted(monkeypatch, backlog):
    monkeypatch.setattr(log_handler, "BACKLOG", backlog)
    reading, writing = os.pipe()
    handler, got = log_handler.UnblockedHandler(writing), []
    lines = [f"{number} " + "é" * (5000 if number == 3 else 100) for number in range(2000)]
    for line in lines:
        handler.handle(logging.makeLogRecord({"msg": line}))
    with open(reading, encoding="utf-8") as pipe:
        reader = threading.Thread(target=lambda: got.extend(pipe.read().splitlines()))
        reader.start()
        handler.flush()
        handler.handle(logging.makeLogRecord({"msg": "last"}))
        handler.flush()
        os.close(writing)
        reader.join()
    assert got.pop() == "last"
    dropped = int(re.match(r"(\d+) lines .* dropped", got.pop())[1]) if backlog == 10_000 else 0
    assert got == lines[: len(lines) - dropped]


def test_traffic_flows_while_nobody_reads_the_log(upstream, tmp_path):
    proxy = ProxyProcess(upstream.url, tmp_path, "--set", "request_log=text")
    os.mkfifo(proxy.output)
    unread = os.open(proxy.output, os.O_RDONLY | os.O_NONBLOCK)
    body = {"model": "m" * 200, "messages": [{"role": "user", "content": "Hello."}]}
    with proxy, httpx.Client(trust_env=False, timeout=20) as client:
        for _ in range(300):
            assert client.post(f"{proxy.url}/chat/completions", json=body).status_code == 200
        assert 0 < os.read(unread, 1 << 20).count(b" request method=") < 250
    os.close(unread)
