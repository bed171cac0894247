"""A real redis-server on a loopback port."""

import trustme

from rig.process import ServerProcess, free_port


class RedisServer(ServerProcess):
    """Keeps its data in `folder`, so `stop` then `start` brings it back. With `tls`, trust `ca_file`."""

    def __init__(self, folder, *, password="", tls=False):
        port = free_port()
        super().__init__(["redis-server"], port, folder / f"redis-{port}.txt")
        self.folder, self.password = folder, password
        self.ca_file = folder / "redis-ca.pem" if tls else None
        self.command += ["--bind", "127.0.0.1", "--dir", str(folder), "--save", "", "--appendonly", "yes"]
        # By default Redis puts off a write while a sync is under way, and `stop` would lose that write.
        self.command += ["--appendfsync", "no"]
        self.command += ["--requirepass", password] if password else []
        self.command += self._tls() if tls else ["--port", str(self.port)]

    @property
    def url(self):
        return f"{'rediss' if self.ca_file else 'redis'}://127.0.0.1:{self.port}/0"

    def start(self):
        self.output.unlink(missing_ok=True)  # An earlier start has said that it is ready.
        super().start()

    def is_ready(self):
        return "Ready to accept connections" in self.output.read_text()

    def _tls(self):
        authority, pair = trustme.CA(), self.folder / "redis.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
        files = ["--tls-cert-file", str(pair), "--tls-key-file", str(pair)]
        return ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no", *files]
