"""What a load balancer or an orchestrator relies on: TLS, and an orderly stop."""

import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from tests.proxy.helpers import post
from tests.support.formats.chat import Agent, chunk
from tests.support.proxy import ProxyProcess
from tests.support.upstream import LOOP, Raw, Say, eventually

FIRST = chunk({"role": "assistant", "content": "Hello"})
REST = chunk({"content": " there."}) + chunk({}, "stop") + b"data: [DONE]\n\n"
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Hello."}], "stream": True}


def test_the_listener_speaks_only_tls_when_it_has_a_certificate(upstream, tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    env = {"LOOPBREAK_TLS_CERT": str(tmp_path / "cert.pem"), "LOOPBREAK_TLS_KEY": str(tmp_path / "key.pem")}
    upstream.play(Say(LOOP), Say("Done."))
    with ProxyProcess(upstream.url, tmp_path, env=env) as proxy:
        url = f"https://127.0.0.1:{proxy.port}/v1/chat/completions"
        reply = httpx.post(url, json=REQUEST, verify=trusting, trust_env=False, timeout=60)
        with pytest.raises(httpx.TransportError):
            httpx.get(proxy.origin + "/health", trust_env=False)
    assert "Done." in reply.text
    assert len(upstream.asked) == 2


def takes_requests(proxy):
    try:
        return httpx.get(proxy.origin + "/loopbreak/ready", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_an_open_stream_finishes_after_sigterm(upstream, tmp_path):
    upstream.play(Raw([FIRST, 3, REST]))
    with (
        ProxyProcess(upstream.url, tmp_path, env={"LOOPBREAK_TIMEOUTS__SHUTDOWN": "600"}) as proxy,
        httpx.stream(
            "POST", proxy.url + "/chat/completions", json=REQUEST, trust_env=False, timeout=60
        ) as reply,
    ):
        parts = reply.iter_raw()
        first = next(parts)
        proxy.process.send_signal(signal.SIGTERM)
        eventually(lambda: not takes_requests(proxy))
        assert first + b"".join(parts) == FIRST + REST
        assert proxy.process.wait(60) == 0


def test_a_stream_that_outlasts_the_limit_is_broken_off_visibly(upstream, tmp_path):
    upstream.play(Raw([FIRST, 600, REST]))
    with ProxyProcess(upstream.url, tmp_path, env={"LOOPBREAK_TIMEOUTS__SHUTDOWN": "0.5"}) as proxy:
        with Agent(proxy.url).client.chat.completions.create(**REQUEST) as stream:
            assert next(stream).choices[0].delta.content == "Hello"
            proxy.process.send_signal(signal.SIGTERM)
            with pytest.raises(Exception, match=r"shutting down|incomplete|Connection"):
                list(stream)
        assert proxy.process.wait(20) == 0
    eventually(lambda: upstream.asked[0].abandoned)
    assert "Traceback" not in proxy.output.read_text()


def test_a_request_with_no_answer_yet_is_told_to_try_again(upstream, tmp_path):
    upstream.play(Raw([FIRST], wait=600))
    with (
        ProxyProcess(upstream.url, tmp_path, env={"LOOPBREAK_TIMEOUTS__SHUTDOWN": "0.5"}) as proxy,
        ThreadPoolExecutor() as pool,
    ):
        asked = pool.submit(post, proxy, REQUEST | {"stream": False})
        eventually(lambda: upstream.asked)
        proxy.process.send_signal(signal.SIGTERM)
        response = asked.result()
    assert (response.status_code, response.json()["error"]["code"]) == (503, "shutting_down")
