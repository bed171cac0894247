"""Starts the relays that are measured side by side, each in front of one loopback upstream port."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rig.link import Link
from rig.process import ServerProcess, free_port
from rig.proxy import ProxyProcess
from rig.redis import RedisServer

HERE = Path(__file__).parent
Launch = tuple[list[str], dict[str, str]]
"""A command, and what it needs in its environment."""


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
    return ["nginx", "-c", str(folder / "nginx.conf"), "-p", str(folder)], {}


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
OTHER_RELAYS: dict[str, Callable[[int, str, Path], Launch]] = {
    "nginx": _nginx,
    "plain relay": _plain,
    "LiteLLM": _litellm,
}


@contextlib.contextmanager
def running(name: str, upstream_port: int, *flags: str, **options: Any) -> Iterator[ServerProcess]:
    """Starts "loopbreak" with these flags and options of `ProxyProcess`, or one of `OTHER_RELAYS`."""
    upstream, direct = f"http://127.0.0.1:{upstream_port}", {"no_proxy": "127.0.0.1"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if name == "loopbreak":
            relay = ProxyProcess(upstream + "/v1", folder, *flags, env=direct, **options)
        else:
            port = free_port()
            command, env = OTHER_RELAYS[name](port, upstream, folder)
            relay = ServerProcess(command, port, folder / "output.txt", env=os.environ | env | direct)
        with relay:
            yield relay


@contextlib.contextmanager
def redis_store(round_trip: float = 0) -> Iterator[str]:
    """The URL of a fresh Redis that is this many seconds away."""
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder)) as redis,
        Link(redis.port, round_trip) if round_trip else contextlib.nullcontext(redis) as way,
    ):
        yield f"redis://127.0.0.1:{way.port}/0"


def allow_many_sockets() -> None:
    """Raises the limit on open files as far as it goes, for this process and the relays that it starts."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
