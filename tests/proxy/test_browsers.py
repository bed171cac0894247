"""A web page cannot use a model through us, unless it is local or allowed."""

import shutil
from types import SimpleNamespace

import httpx
import pytest

from loopbreak.exchange.errors import ProxyError
from loopbreak.proxy.browsers import BrowserGuard
from loopbreak.settings.model import Settings
from tests.admin.browser import browser_page
from tests.e2e.replicas.nginx import Nginx
from tests.support.require import require
from tests.support.upstream import Raw, Upstream

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
LOCAL_HOSTS = ["localhost:8787", "LOCALHOST.", "127.0.0.1", "[::1]:8787", "0.0.0.0:1", "app.localhost"]
LOCAL_HOSTS += ["loopbreak:8787", "host.docker.internal", "192.168.1.5:8787", "desk.local"]
FOREIGN_HOSTS = [
    "evil.example",
    "localhost.evil.example",
    "127.0.0.1.evil.example:8787",
    "localhost@a.example",
]
LOCAL_PAGES = [
    "http://localhost:3000",
    "https://127.0.0.1",
    "http://[::1]:5173",
    "tauri://localhost",
    "app://.",
]
FOREIGN_PAGES = [
    "https://evil.example",
    "null",
    "http://localhost.evil.example",
    "http://192.168.1.5",
    "http://[",
]


def ask(target, **headers):
    return httpx.post(target.url + "/chat/completions", json=ASK, headers=headers, trust_env=False)


def request(**headers):
    return SimpleNamespace(header=lambda name: headers.get(name.decode(), ""))


def test_on_loopback_the_host_must_be_local(proxy, upstream):
    for host in FOREIGN_HOSTS:
        error = ask(proxy, host=host).json()["error"]
        assert error["code"] == "forbidden_host" and "allowed_hosts" in error["message"]
        for path in ("/v1/models", "/stats", "/metrics", "/loopbreak/"):
            assert httpx.get(proxy.origin + path, headers={"host": host}, trust_env=False).status_code == 403
    assert not upstream.asked
    assert {ask(proxy, host=host).status_code for host in LOCAL_HOSTS} == {200}


def test_a_page_must_be_local(proxy, upstream):
    for page in FOREIGN_PAGES:
        answer = ask(proxy, origin=page)
        assert answer.json()["error"]["code"] == "forbidden_origin"
        assert "access-control-allow-origin" not in answer.headers
    assert not upstream.asked
    assert {ask(proxy, origin=page).status_code for page in LOCAL_PAGES} == {200}


def test_one_setting_allows_more(start):
    proxy = start(allowed_hosts=["*.team.example", "https://chat.example"])
    assert ask(proxy, host="llm.team.example:8787").is_success
    assert ask(proxy, origin="https://app.team.example").is_success
    assert ask(proxy, origin="https://chat.example").is_success
    assert ask(proxy, origin="http://chat.example").status_code == 403
    assert ask(proxy, host="team.example.evil.example").status_code == 403


def test_on_an_open_listener_any_name_is_ours_but_no_other_page():
    guard = BrowserGuard(Settings(host="0.0.0.0"))
    guard.admit(request(host="llm.team.example"), relayed=True)
    guard.admit(request(host="llm.team.example", origin="https://llm.team.example"), relayed=True)
    guard.admit(request(host="llm.team.example", origin="http://localhost:3000"), relayed=True)
    with pytest.raises(ProxyError, match="evil"):
        guard.admit(request(host="llm.team.example", origin="https://evil.example"), relayed=True)


def test_on_an_open_listener_a_page_that_points_its_name_at_us_reaches_no_model():
    guard = BrowserGuard(Settings(host="0.0.0.0"))
    rebound = request(host="evil.example:8787", origin="http://evil.example:8787")
    with pytest.raises(ProxyError, match=r"evil.*allowed_hosts"):
        guard.admit(rebound, relayed=True)
    # The dashboard works under any name, since its routes need the admin token.
    guard.admit(rebound, relayed=False)
    guard.admit(request(host="192.168.1.5:8787", origin="http://192.168.1.5:8787"), relayed=True)


def test_a_local_page_can_read_our_errors(proxy):
    answer = ask(proxy, origin="http://localhost:3000", **{"x-loopbreak-set": "mode=off"})
    assert answer.status_code == 400
    assert answer.headers["access-control-allow-origin"] == "http://localhost:3000"


@pytest.mark.slow
def test_a_replica_behind_nginx_serves_its_public_name(start, tmp_path):
    proxy = start(allowed_hosts=["llm.team.example"])
    with Nginx(tmp_path, [proxy.port] * 3) as front:
        assert ask(front, host="llm.team.example").is_success
        own = {"origin": "https://llm.team.example", "sec-fetch-site": "same-origin"}
        assert ask(front, host="llm.team.example", **own).is_success
        assert ask(front, host="llm.team.example", origin="https://evil.example").status_code == 403


@pytest.mark.slow
def test_in_a_real_browser(proxy, upstream):
    require(shutil.which("chromium"), "needs chromium on PATH")
    cors = [("access-control-allow-origin", "*"), ("access-control-allow-headers", "*")]
    upstream.play(Raw([b'{"ok": true}'], headers=[("content-type", "application/json"), *cors]))
    site = Upstream(Raw([b"<p>A page."], headers=[("content-type", "text/html")]))
    post = """([url, options]) => fetch(url + "/chat/completions", {method: "POST", body: "{}", ...options})
        .then(answer => answer.text(), () => "failed")"""
    as_json = {"headers": {"content-type": "application/json"}}
    with (
        site,
        browser_page("--host-resolver-rules=MAP site.test 127.0.0.1", "--no-proxy-server") as open_page,
    ):
        page = open_page()
        page.goto(f"http://site.test:{site.port}/")
        assert page.evaluate(post, [proxy.url, as_json]) == "failed"
        page.evaluate(post, [proxy.url, {"mode": "no-cors"}])
        # The page's own name now leads to the proxy, as after DNS rebinding.
        assert page.goto(f"http://site.test:{proxy.port}/v1/models").status == 403
        assert "forbidden_host" in page.evaluate(post, ["/v1", as_json])
        assert not upstream.asked

        page.goto(f"http://localhost:{site.port}/")
        assert page.evaluate(post, [proxy.url, as_json]) == '{"ok": true}'
