"""Podman with a store of its own, which builds the project's images on a stand-in base and pulls nothing."""

import ast
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.shared import ROOT

STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/store"
runroot = "{folder}/run"
[storage.options.overlay]
skip_mount_home = "true"
"""
# These work where systemd does not run, as in a CI job's own container.
CONTAINERS = """
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{folder}/libpod"
compat_api_enforce_docker_hub = false  # Compose must find local tags.
[containers]
log_driver = "k8s-file"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
"""
STAND_INS = {
    "python:3.11-slim": "RUN rm /usr/lib/python3.11/EXTERNALLY-MANAGED",
    # The real image also takes connections from other containers.
    "redis:7-alpine": """WORKDIR /data\nENTRYPOINT ["sh", "-c", "exec $0 $* --protected-mode no"]""",
    "nginx:stable-alpine": 'CMD ["nginx", "-g", "daemon off;"]',
}
IMAGE = "loopbreak-loopbreak"
"""This is the name that Compose gives the proxy's image."""
PROGRAMS = ("podman", "runc", "iptables", "ip", "mmdebstrap", "docker-compose")
IS_POSSIBLE = sys.platform == "linux" and os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


def run(*command, check=True, **options):
    """Returns all that a command printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert not (check and done.returncode), f"{command}:\n{done.stdout}"
    return done.stdout.strip()


class Podman:
    """Call it with podman's arguments. All that it makes is in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "storage.conf").write_text(STORAGE.format(folder=folder))
        (folder / "containers.conf").write_text(CONTAINERS.format(folder=folder))
        # The test's own LOOPBREAK_*, OPENAI_* and DOCKER_* variables must reach no container or other engine.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.env["CONTAINERS_STORAGE_CONF"] = str(folder / "storage.conf")
        self.env["CONTAINERS_CONF"] = str(folder / "containers.conf")

    def __call__(self, *arguments, **options):
        return run("podman", "--log-level=fatal", *arguments, env=self.env, **options)

    def inspect(self, name):
        return json.loads(self("inspect", name))[0]

    def is_healthy(self, container):
        """Runs the container's health check, which podman would leave to systemd."""
        return not subprocess.run(
            ["podman", "healthcheck", "run", container], env=self.env, capture_output=True
        ).returncode

    def remove_containers(self):
        self("rm", "--all", "--force", "--depend", "--volumes", "--time=0")

    def build_images(self):
        self("import", run(Path(__file__).with_name("stand_in.sh")).splitlines()[-1], "stand-in")
        for tag, lines in STAND_INS.items():
            (context := self.folder / tag.partition(":")[0]).mkdir(exist_ok=True)
            variables = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8"
            (context / "Dockerfile").write_text(f"FROM stand-in\nENV {variables}\n{lines}\n")
            self._build(tag, context)
        mounts = self._pip_mounts()
        with ThreadPoolExecutor() as pool:
            agent = pool.submit(self._build, "loopbreak-agent", ROOT / "deploy/agent", *mounts)
            self._build(IMAGE, ROOT, *mounts)
            agent.result()
        self("tag", IMAGE, *(f"loopbreak-replica-{number}" for number in (1, 2, 3)))

    def _build(self, tag, context, *flags):
        # The default format would drop HEALTHCHECK.
        usual = ("--pull=never", "--network=host", "--format=docker", "--tag", tag)
        proxies = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        run("podman", "build", *usual, *flags, context, env=self.env | proxies)

    def _pip_mounts(self):
        """Returns flags that lend a build this machine's index and certificates."""
        settings = {}
        lines = run(sys.executable, "-m", "pip", "config", "list").splitlines()
        for line in sorted(lines, key=lambda line: line.startswith(":env:")):
            key, _, value = line.partition("=")
            if (name := key.rpartition(".")[2]) in ("index-url", "trusted-host", "cert", "default-timeout"):
                settings[name] = ast.literal_eval(value)
        mounts = [f"--volume={self.folder}/pip.conf:/etc/pip.conf:ro"]
        if "cert" in settings:
            mounts.append(f"--volume={settings['cert']}:/etc/pip-ca.pem:ro")
            settings["cert"] = "/etc/pip-ca.pem"
        (self.folder / "pip.conf").write_text("\n".join(["[global]", *map("=".join, settings.items())]))
        return mounts
