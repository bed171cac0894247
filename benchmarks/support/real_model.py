"""What the benchmarks on a real model share: their options, their server and their tables."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig.model.server import LARGER, LlamaServer
from rig.proxy import LOOPBREAK


def add_proxy_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proxy", metavar="COMMAND", default=shlex.join(LOOPBREAK), help='before `serve`; "" for no proxy')
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the proxy")


@contextlib.contextmanager
def model_server(options: argparse.Namespace, *flags: str, **more: Any) -> Iterator[tuple[str, Path]]:
    """Gives the origin of `--server`, or of one that it starts with these flags, and the cache's folder."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not (origin := options.server):
            if not (weights := LARGER[options.model]).exists():
                sys.exit(f"This needs the model: run .ci/rig/model/install.sh {options.model}")
            server = LlamaServer(scratch / "server.log", *flags, slots=options.slots, weights=weights, **more)
            origin = stack.enter_context(server).origin
        cache = options.cache or scratch
        cache.mkdir(parents=True, exist_ok=True)
        yield origin, cache


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
