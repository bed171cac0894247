"""The llama-server and model that install.sh sets up, on a loopback port."""

import os
import socket
import subprocess
from pathlib import Path

import httpx

from tests.support.upstream import eventually

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = Path(os.environ.get("MODEL_DIR") or CACHE / "loopbreak-tests" / "model")
PROGRAM, WEIGHTS = FOLDER / "llama" / "bin" / "llama-server", FOLDER / "smollm2-135m.gguf"
MISSING = "needs llama-server and its model: run tests/e2e/model/install.sh"


def installed():
    return PROGRAM.exists() and WEIGHTS.exists()


class LlamaServer:
    """One inference thread, with `slots` requests of `context` tokens at a time."""

    def __init__(
        self, log: Path, *flags: str, slots: int = 1, context: int = 4096, weights: Path = WEIGHTS
    ) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.log, self.origin = log, f"http://127.0.0.1:{port}"
        self.url = self.origin + "/v1"
        self._command = [PROGRAM, "--model", weights, "--host", "127.0.0.1", "--port", str(port)]
        self._command += ["--threads", "1", "--threads-batch", "1", "--parallel", str(slots)]
        self._command += ["--ctx-size", str(context * slots), "--no-cache-prompt", "--cache-ram", "0"]
        # conda-forge's build has no half-precision instructions, so attention is quicker in full precision.
        self._command += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
        self._command += ["--jinja", "--offline", "--no-webui", *flags]

    def __enter__(self):
        env = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(self._command, env=env, stdout=output, stderr=output)
        try:
            eventually(self._ready, 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def slots(self):
        return httpx.get(self.origin + "/slots", trust_env=False, timeout=60).json()

    def busy(self):
        return any(slot["is_processing"] for slot in self.slots())

    def _ready(self):
        assert self.process.poll() is None, self.log.read_text(errors="replace")
        try:
            return httpx.get(self.origin + "/health", trust_env=False).is_success
        except httpx.TransportError:
            return False
