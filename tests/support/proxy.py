"""The real proxy on a loopback port: in a thread, which starts quickly, or as its own process."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading

import httpx

from loopbreak.server import Server
from loopbreak.settings.load import load_settings
from tests.support.upstream import eventually

ADMIN_TOKEN = "test-admin-token-0123456789"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Running:
    port: int

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def url(self):
        return self.origin + "/v1"

    def stats(self):
        return httpx.get(self.origin + "/stats", trust_env=False).json()

    def events(self, count=0):
        """The JSONL events, once there are at least `count`."""

        def lines():
            # The last line may be half written.
            return self.log.read_bytes().split(b"\n")[:-1] if self.log.exists() else []

        eventually(lambda: len(lines()) >= count)
        return [json.loads(line) for line in lines()]


class Proxy(_Running):
    """`settings` are nested tables, as in TOML. The store and the event log are in `folder`."""

    def __init__(self, upstream_url, folder, **settings):
        self.log = folder / "events.jsonl"
        base = {"upstream": upstream_url, "port": 0, "admin_token": ADMIN_TOKEN}
        base |= {"store": str(folder / "store.db"), "hook_log": str(self.log)}
        if upstream_url is None:
            del base["upstream"]
        self.server = Server(load_settings(base | settings, environ={}))
        self._thread = threading.Thread(target=lambda: asyncio.run(self.server.serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self.server.ready() or not self._thread.is_alive())
        self.port = self.server.port
        return self

    def __exit__(self, *error):
        self.server.stop(wait=False)
        self._thread.join()


class ProxyProcess(_Running):
    """`loopbreak serve`, for tests that kill it, signal it or read its output."""

    def __init__(self, upstream_url, folder, *flags, env=None, port=None, **popen):
        self.port = port or free_port()
        self.log, self.output = folder / "events.jsonl", folder / f"output-{self.port}.txt"
        own = {"LOOPBREAK_STORE": str(folder / "store.db"), "LOOPBREAK_HOOK_LOG": str(self.log)}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LOOPBREAK_")}
        self._env = inherited | own | {"LOOPBREAK_ADMIN_TOKEN": ADMIN_TOKEN} | (env or {})
        self._command = [sys.executable, "-m", "loopbreak", "serve", "--upstream", upstream_url]
        self._command += ["--port", str(self.port), *flags]
        self._popen = popen

    def __enter__(self):
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(
                self._command, env=self._env, stdout=output, stderr=output, **self._popen
            )
        try:
            eventually(self._listening, 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def _listening(self):
        assert self.process.poll() is None, self.output.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
