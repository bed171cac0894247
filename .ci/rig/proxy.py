"""Starts the real proxy, for tests and benchmarks alike."""

import os
import sys

import httpx

from rig.process import Listener, ServerProcess, free_port

LOOPBREAK = (sys.executable, "-m", "loopbreak")


class RunningProxy(Listener):
    """A proxy that listens, whether in a thread or in a process."""

    def stats(self):
        return httpx.get(self.origin + "/stats", trust_env=False).json()


class ProxyProcess(ServerProcess, RunningProxy):
    """Runs `loopbreak serve` with its store in `folder`, and no inherited `LOOPBREAK_` variable."""

    def __init__(self, upstream_url, folder, *flags, env=None, port=None, program=LOOPBREAK, **popen):
        port, self.store = port or free_port(), folder / "store.db"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LOOPBREAK_")}
        own = {"LOOPBREAK_STORE": str(self.store)}
        command = [*program, "serve", "--upstream", upstream_url, "--port", str(port), *flags]
        output = folder / f"output-{port}.txt"
        super().__init__(command, port, output, env=inherited | own | (env or {}), **popen)
