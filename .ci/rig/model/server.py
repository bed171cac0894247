"""The servers and the model that install.sh sets up, on a loopback port."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import httpx

from rig.process import ServerProcess, free_port

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = Path(os.environ.get("MODEL_DIR") or CACHE / "loopbreak-tests" / "model")
PROGRAM, WEIGHTS = FOLDER / "llama" / "bin" / "llama-server", FOLDER / "smollm2-135m.gguf"
LARGER = {
    "granite": FOLDER / "granite-2b.gguf",
    "smollm3": FOLDER / "smollm3-3b.gguf",
    "360m": FOLDER / "smollm2-360m.gguf",
}
OLLAMA = FOLDER / "ollama" / "bin" / "ollama"
MISSING = "needs a model server and its model: run .ci/rig/model/install.sh"


def installed(program=PROGRAM):
    return program.exists() and WEIGHTS.exists()


class _ModelServer(ServerProcess):
    """A server with one inference thread. Those that it starts to run the model end with it."""

    def __init__(self, command, output):
        self.env = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        super().__init__(command, free_port(), output, env=self.env, start_new_session=True)

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def is_ready(self):
        try:
            return httpx.get(self.url + "/models", trust_env=False).is_success
        except httpx.TransportError:
            return False


class Ollama(_ModelServer):
    """Serves the model as `m`, from a home in `folder`, with its cloud features off."""

    def __init__(self, folder: Path) -> None:
        super().__init__([OLLAMA, "serve"], folder / "ollama.txt")
        self._folder = folder
        self.env |= {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models")}
        self.env |= {"OLLAMA_HOST": self.origin, "OLLAMA_NO_CLOUD": "1"}

    def run(self, *words, host=""):
        """The output of Ollama's own command line."""
        env = self.env | {"OLLAMA_HOST": host or self.origin}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "check": True}
        return subprocess.run([OLLAMA, *words], env=env, **options).stdout

    def start(self):
        super().start()
        try:
            self._create_model()
        except BaseException:
            self.stop()
            raise

    def _create_model(self):
        options = {"num_thread": 1, "num_ctx": 2048, "temperature": 0, "repeat_penalty": 1}
        lines = [f"FROM {WEIGHTS}", *(f"PARAMETER {name} {value}" for name, value in options.items())]
        (self._folder / "Modelfile").write_text("\n".join(lines))
        self.run("create", "m", "--file", str(self._folder / "Modelfile"))


class LlamaServer(_ModelServer):
    """One inference thread, with `slots` requests of `context` tokens at a time.

    Unless prompts are `cached`, a request gets the same reply whatever came before it.
    """

    def __init__(
        self,
        log: Path,
        *flags: str,
        slots: int = 1,
        context: int = 4096,
        weights: Path = WEIGHTS,
        cached: bool = False,
    ) -> None:
        super().__init__([PROGRAM], log)
        self.command += ["--model", weights, "--host", "127.0.0.1", "--port", str(self.port)]
        self.command += ["--threads", "1", "--threads-batch", "1", "--parallel", str(slots)]
        self.command += ["--ctx-size", str(context * slots)]
        self.command += [] if cached else ["--no-cache-prompt", "--cache-ram", "0"]
        if weights in LARGER.values():
            native = FOLDER / "native" / "libggml-cpu.so", FOLDER / "native" / "libggml.so"
            self.env["LD_PRELOAD"] = ":".join(map(str, [FOLDER / "llama/lib/libggml-base.so", *native]))
        else:  # conda-forge's build has no half-precision instructions, so full precision is quicker.
            self.command += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
        self.command += ["--jinja", "--offline", "--no-webui", *flags]

    def slots(self):
        return httpx.get(self.origin + "/slots", trust_env=False, timeout=60).json()

    def busy(self):
        return any(slot["is_processing"] for slot in self.slots())
