"""The real proxy with an admin token and an event log: in a thread, which starts quickly, or in a process."""

import asyncio
import json
import threading

import rig.proxy
from loopbreak.server import Server
from loopbreak.settings.load import load_settings
from rig.process import eventually
from rig.process import free_port as free_port

ADMIN_TOKEN = "test-admin-token-0123456789"


class _Logging(rig.proxy.RunningProxy):
    def events(self, count=0):
        """The JSONL events, once there are at least `count`."""

        def lines():
            # The last line may be half written.
            return self.log.read_bytes().split(b"\n")[:-1] if self.log.exists() else []

        eventually(lambda: len(lines()) >= count)
        return [json.loads(line) for line in lines()]


class Proxy(_Logging):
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


class ProxyProcess(rig.proxy.ProxyProcess, _Logging):
    """`loopbreak serve`, for tests that kill it, signal it or read its output."""

    def __init__(self, upstream_url, folder, *flags, env=None, **options):
        self.log = folder / "events.jsonl"
        own = {"LOOPBREAK_HOOK_LOG": str(self.log), "LOOPBREAK_ADMIN_TOKEN": ADMIN_TOKEN}
        super().__init__(upstream_url, folder, *flags, env=own | (env or {}), **options)
