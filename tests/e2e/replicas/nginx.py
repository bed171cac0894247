"""A real nginx with the configuration that we ship, pointed at loopback ports."""

import os
import shutil

from rig.process import ServerProcess, eventually, free_port
from tests.support.require import require
from tests.support.shared import ROOT

MAIN = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    log_format replica '$upstream_addr';
    access_log access.log replica;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include site.conf;
}
"""


class Nginx(ServerProcess):
    def __init__(self, folder, replica_ports):
        program = shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
        require(program, "needs nginx")
        self.folder = folder / "nginx"
        command = [program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
        super().__init__(command, free_port(), self.folder / "output.txt")
        site = (ROOT / "deploy/nginx.conf").read_text()
        changes = {f"replica-{n}:8787": f"127.0.0.1:{port}" for n, port in enumerate(replica_ports, 1)}
        for old, new in (changes | {"listen 8080": f"listen 127.0.0.1:{self.port}"}).items():
            assert old in site
            site = site.replace(old, new)
        self.folder.mkdir()
        (self.folder / "site.conf").write_text(site)
        (self.folder / "nginx.conf").write_text(MAIN)

    def served_by(self, count):
        """The port of the replica that answered each request, once `count` are logged."""
        log = self.folder / "access.log"
        eventually(lambda: log.read_text().count("\n") >= count)
        return [int(line.rpartition(":")[2]) for line in log.read_text().splitlines()]
