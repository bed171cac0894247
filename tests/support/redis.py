"""A real redis-server on a loopback port."""

import shutil
import socket
import subprocess

import pytest
import trustme

from tests.support.upstream import eventually

needs_redis = pytest.mark.needs(shutil.which("redis-server"), "needs redis-server on PATH")


class RedisServer:
    """Keeps its data in `folder`, so `stop` then `start` brings it back. With `tls`, trust `ca_file`."""

    def __init__(self, folder, *, password="", tls=False):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.folder, self.password, self.process = folder, password, None
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self.port}/0"
        self.ca_file = folder / "redis-ca.pem" if tls else None
        self._flags = ["--bind", "127.0.0.1", "--dir", str(folder), "--save", "", "--appendonly", "yes"]
        # By default Redis puts off a write while a sync is under way, and `stop` would lose that write.
        self._flags += ["--appendfsync", "no"]
        self._flags += ["--requirepass", password] if password else []
        self._flags += self._tls() if tls else ["--port", str(self.port)]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        output = self.folder / f"redis-{self.port}.txt"
        with output.open("wb") as file:
            self.process = subprocess.Popen(["redis-server", *self._flags], stdout=file, stderr=file)

        def ready():
            assert self.process.poll() is None, output.read_text()
            return "Ready to accept connections" in output.read_text()

        eventually(ready)

    def stop(self):
        """As a crash does."""
        self.process.kill()
        self.process.wait()

    def _tls(self):
        authority, pair = trustme.CA(), self.folder / "redis.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
        files = ["--tls-cert-file", str(pair), "--tls-key-file", str(pair)]
        return ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no", *files]
