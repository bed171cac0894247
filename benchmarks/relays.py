"""Starts the relays that are measured side by side, each in front of one loopback upstream port."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).parent
Launch = tuple[list[str], dict[str, str]]


@dataclass
class Relay:
    port: int
    process: psutil.Process
    folder: Path

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def rss_mb(self) -> float:
        return float(sum(each.memory_info().rss for each in self._processes())) / 2**20

    def cpu_seconds(self) -> float:
        return float(sum(sum(each.cpu_times()[:2]) for each in self._processes()))

    def _processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _loopbreak(port: int, upstream: str, folder: Path) -> Launch:
    command = [
        sys.executable,
        "-m",
        "loopbreak",
        "serve",
        "--upstream",
        upstream + "/v1",
        "--port",
        str(port),
    ]
    return command, {"LOOPBREAK_STORE": str(folder / "store.db")}


def _plain(port: int, upstream: str, folder: Path) -> Launch:
    command = [sys.executable, "-m", "uvicorn", "plain_relay:app", "--app-dir", str(HERE), "--no-access-log"]
    return [*command, "--port", str(port)], {"UPSTREAM": upstream}


def _nginx(port: int, upstream: str, folder: Path) -> Launch:
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; {temporary} client_max_body_size 0; client_body_buffer_size 1m;
            upstream model {{ server {upstream.removeprefix("http://")}; keepalive 20; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://model; proxy_buffering off;
                    proxy_http_version 1.1; proxy_set_header Connection "";
                }}
            }}
        }}""")
    return [shutil.which("nginx") or "nginx", "-c", str(folder / "nginx.conf"), "-p", str(folder)], {}


def _litellm(port: int, upstream: str, folder: Path) -> Launch:
    (folder / "litellm.yaml").write_text(
        "model_list: [{model_name: m, litellm_params: "
        f"{{model: openai/m, api_base: '{upstream}/v1', api_key: test}}}}]\n"
    )
    command = [os.environ.get("LITELLM", "litellm"), "--config", str(folder / "litellm.yaml")]
    # It would otherwise download these at start-up.
    local = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
    env = {f"LITELLM_LOCAL_{name}": "True" for name in local} | {"LITELLM_MASTER_KEY": LITELLM_KEY}
    return [*command, "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"], env


LITELLM_KEY = "sk-benchmark-0123456789abcdef"
LAUNCHERS: dict[str, Callable[[int, str, Path], Launch]] = {
    "nginx": _nginx,
    "loopbreak": _loopbreak,
    "plain relay": _plain,
    "LiteLLM": _litellm,
}


@contextlib.contextmanager
def running(name: str, upstream_port: int, *flags: str, **popen: Any) -> Iterator[Relay]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, port = Path(temporary), free_port()
        command, own = LAUNCHERS[name](port, f"http://127.0.0.1:{upstream_port}", folder)
        env = {key: value for key, value in os.environ.items() if not key.startswith("LOOPBREAK_")}
        env |= own | {"no_proxy": "127.0.0.1"}
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen([*command, *flags], env=env, stdout=output, stderr=output, **popen)
        try:
            _wait_for(port, process, folder / "output")
            yield Relay(port, psutil.Process(process.pid), folder)
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def redis_store(round_trip: float = 0) -> Iterator[str]:
    """The URL of a fresh Redis that is this many seconds away."""
    sys.path.append(str(HERE.parent))
    from tests.support.link import Link

    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        port, output = free_port(), Path(name) / "output"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes"]
        process = stack.enter_context(subprocess.Popen([*command, "--dir", name, "--logfile", output]))
        stack.callback(process.kill)
        _wait_for(port, process, output)
        port = stack.enter_context(Link(port, round_trip)).port if round_trip else port
        yield f"redis://127.0.0.1:{port}/0"


def _wait_for(port: int, process: subprocess.Popen[bytes], output: Path) -> None:
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise SystemExit(f"{process.args!r} did not start:\n{output.read_text()[-2000:]}")
