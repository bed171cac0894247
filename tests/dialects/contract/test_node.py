"""The Node SDK, whose helpers check more than Python's, on the turning points of each recording."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.dialects.contract.clients import deltas
from tests.dialects.contract.recorded import Splice, all_recordings, scripted
from tests.support.require import require

VERSION = "7.79.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
pytestmark = pytest.mark.agents


@pytest.fixture(scope="module")
def node():
    require(shutil.which("node") and shutil.which("npm"), "needs node and npm")
    folder = CACHE / "loopbreak-tests" / f"openai-node-{VERSION}"
    if not (folder / "node_modules" / "openai" / "package.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([*install, f"openai@{VERSION}"], check=True)

    def accept(dialect, bodies):
        cases = json.dumps([{"dialect": dialect, "body": body.decode()} for body in bodies])
        command = ["node", Path(__file__).with_name("node_client.mjs"), folder]
        return json.loads(
            subprocess.run(command, input=cases, text=True, stdout=subprocess.PIPE, check=True).stdout
        )

    return accept


@pytest.mark.parametrize("recording", all_recordings("chat", "responses"))
def test_the_helper_accepts_each_splice_of_a_stream_that_it_accepts(node, recording):
    dialect, frames = recording.dialect, recording.frames
    if dialect == "completions":
        pytest.skip("this API has no helper")

    def start(at, **how):
        return Splice(recording.request()).attempt(frames[:at], **how)

    splices = [start(None, hold_all=held).keepalive().release() for held in (False, True)]
    splices += [start(at).halt() for at in recording.turning_points]
    if recording.choices == 1:
        splices += [
            start(at).cut().keepalive().attempt(scripted(dialect)).close() for at in recording.turning_points
        ]
        splices.append(start(len(recording.cut_points) // 2).cut().attempt(frames).close())
    original, *results = node(dialect, [recording.body, *(splice.sent for splice in splices)])
    if "error" in original:
        pytest.skip(f"the SDK refuses the original: {original['error']}")
    assert results[:2] == [original, original]
    # The helper accepts Mistral's list of parts, but garbles it.
    faithful = original["text"] == deltas(dialect, recording.body).text
    for splice, result in zip(splices[2:], results[2:], strict=True):
        streamed = deltas(dialect, splice.sent)
        assert "error" not in result
        assert result["calls"] == streamed.calls
        assert result["text"] == streamed.text or not faithful
