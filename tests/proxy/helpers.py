import contextlib
import itertools
import select
import socket
import socketserver
import threading

import httpx

from tests.support.upstream import Say

STUCK = Say(calls=[("fetch_status", {"job": "build"})])
SAME = "error: unknown job"
HELLO = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello."}]}


def http(**options):
    return httpx.Client(trust_env=False, timeout=60, **options)


def post(proxy, body=HELLO, path="/v1/chat/completions", **options):
    with http() as client:
        content = {"content": body} if isinstance(body, bytes) else {"json": body}
        return client.post(proxy.origin + path, **content, **options)


def until(agent, action, result=SAME, turns=14):
    """Play a tool loop until the proxy takes this action."""
    for _ in range(turns):
        if (agent.turn().info or {}).get("action") == action:
            return agent
        assert agent.calls, agent.info
        agent.answer(result)
    raise AssertionError(f"no {action} in {turns} turns")


def heeds(then):
    """A model that repeats its call until it is refused."""
    return lambda asked: then if b"Not executed" in asked.body else STUCK


def assert_each_request_extends_the_last(upstream):
    """Only a request with a new note about a repeated call may differ further back, by its fold."""
    histories = [asked.json["messages"] for asked in upstream.asked]
    for earlier, later in itertools.pairwise(histories):
        if later[-1] in earlier or "You have made this call" not in str(later[-1]["content"]):
            assert later[: len(earlier)] == earlier
    assert not upstream.problems


@contextlib.contextmanager
def tunnel(upstream_port):
    """An outbound proxy that leads only to the test's upstream. Yields its port and its request lines."""
    connects = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connects.append(self.request.recv(65536).decode().splitlines()[0])
            with socket.create_connection(("127.0.0.1", upstream_port)) as far, contextlib.suppress(OSError):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1], connects
        server.shutdown()
