"""How much of its prompt a llama-server with one slot reads again, when a stuck agent gets a note.

.ci/rig/model/install.sh
python -m benchmarks.prompt_cache
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import httpx

from benchmarks.support.real_model import show
from benchmarks.support.relays import running
from rig.model.server import LlamaServer

SYSTEM = " ".join(f"Rule {number} is to keep file {number * 7} tidy." for number in range(70))
TOOL = {"type": "function", "function": {"name": "read_file", "description": "Read a file."}}


def tokens_read(url: str) -> tuple[int, int]:
    """Returns how many tokens were read for the request with the note, and how many it had."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Read notes.txt."}]
    for number in range(3):
        call = {"id": f"c{number}", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
        messages += [{"role": "assistant", "content": "I will read it.", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": "Error: no such file"}]
        body = {"model": "m", "messages": messages, "tools": [TOOL], "max_tokens": 1, "temperature": 0}
        response = httpx.post(url + "/chat/completions", json=body, timeout=None, trust_env=False)
    reply = response.raise_for_status().json()
    assert reply["loopbreak"]["action"] == "advise"
    return reply["timings"]["prompt_n"], reply["usage"]["prompt_tokens"]


def main() -> None:
    show("Server", "Advice", "Tokens read", "Of")
    show(*["---"] * 4)
    for name, flags in (("Default", ()), ("`--cache-ram 0`", ("--cache-ram", "0"))):
        for advice in ("false", "true"):
            with (
                tempfile.TemporaryDirectory() as folder,
                LlamaServer(Path(folder, "log"), *flags, cached=True) as server,
                running("loopbreak", server.port, "--set", f"advice={advice}") as proxy,
            ):
                show(name, advice, *tokens_read(proxy.url))


if __name__ == "__main__":
    main()
