"""The real agents, each set up as its own quick start says, headless, with a new home and a dummy key.

An agent that has a default model uses it. All other settings keep it off the network, or let it run commands.
"""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.require import require
from tests.support.upstream import Say

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
AGENTS_DIR = Path(os.environ.get("AGENTS_DIR") or _CACHE / "loopbreak-agents")
FINISHED = "The file is written."


class Client:
    program: str
    """A glob under AGENTS_DIR."""
    tool = ("bash", "command")
    """Its shell tool, and the argument that takes the command."""
    resume = ("--continue",)
    tries = 1
    """How often it sends a request that gets a 400. mini-swe-agent's own default is 10, over four minutes."""
    lists_files = False
    """It resumes with a new list of the folder in its first message, so the history may be another one."""

    def __init__(self, folder, api=""):
        found = sorted(AGENTS_DIR.glob(self.program))
        require(found, f"{type(self).__name__} is not installed: run tests/e2e/agents/matrix.sh")
        self.executable, self.api = str(found[0]), api
        self.home, self.work = folder / "home", folder / "work"
        for each in (self.home / "tmp", self.work):
            each.mkdir(parents=True)
        node = shutil.which("node")
        path = [AGENTS_DIR / "node" / "bin", *([Path(node).parent] if node else []), os.defpath]
        self.env = {"HOME": str(self.home), "TMPDIR": str(self.home / "tmp"), "LANG": "C.UTF-8"}
        self.env |= {"PATH": os.pathsep.join(map(str, path)), "PWD": str(self.work)}

    def aim(self, origin):
        """Set the agent up for the server at this origin."""
        self.env |= {"OPENAI_BASE_URL": f"{origin}/v1", "OPENAI_API_KEY": "dummy"}

    def command(self, task, more):
        raise NotImplementedError

    def shell(self, command, **words):
        """The model's reply that runs a command."""
        return Say(calls=[(self.tool[0], {self.tool[1]: command})], **words)

    def finish(self, **words):
        """The model's reply that ends the task."""
        return Say(FINISHED, **words)

    def run(self, task, *, resume=False, under=()):
        """Returns the exit status, and keeps what it printed in `output`."""
        command, log = [*under, *self.command(task, self.resume if resume else ())], self.home / "output.txt"
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(
                command, cwd=self.work, env=self.env, start_new_session=True, **streams
            )
        try:
            return process.wait(400)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            self.output = log.read_text(errors="replace")

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


class Codex(Client):
    """`api` names a model. The default one calls its tools from JavaScript, and any other directly."""

    program = "npm/node_modules/.bin/codex"
    tool = ("exec_command", "cmd")
    resume = ("resume", "--last")
    QUIET = """
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        [features]
        plugins = false
        remote_plugin = false
        apps = false
        daemon_auto_start = false
        daemon_updates = false
        api_key_model_discovery = false
        model_catalog_lookup = false
    """

    def aim(self, origin):
        self.env["OPENAI_API_KEY"] = "dummy"
        provider = f"""
            [model_providers.loopbreak]
            name = "loopbreak"
            base_url = "{origin}/v1"
            env_key = "OPENAI_API_KEY"
            wire_api = "responses"
            supports_websockets = false
        """
        self.write(".codex/config.toml", f'model_provider = "loopbreak"\n{self.QUIET}{provider}')

    def command(self, task, more):
        options = ["--skip-git-repo-check", "-s", "workspace-write", *(["-m", self.api] if self.api else [])]
        return [self.executable, "exec", *options, *more, task]

    def shell(self, command, **words):
        if self.api:
            return super().shell(command, **words)
        return Say(
            calls=[("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))")], **words
        )


class ClaudeCode(Client):
    program = "npm/node_modules/@anthropic-ai/claude-code-*/claude"
    tool = ("Bash", "command")

    def aim(self, origin):
        self.env |= {"ANTHROPIC_BASE_URL": origin, "ANTHROPIC_API_KEY": "dummy"}
        self.env |= {f"DISABLE_{name}": "1" for name in ("TELEMETRY", "ERROR_REPORTING", "AUTOUPDATER")}
        quiet = ("NONESSENTIAL_TRAFFIC", "OFFICIAL_MARKETPLACE_AUTOINSTALL")
        self.env |= {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in quiet}

    def command(self, task, more):
        return [self.executable, "-p", task, *more, "--allowedTools", "Bash"]


class Opencode(Client):
    program = "npm/node_modules/opencode-*-*/bin/opencode"
    provider = "loopbreak"

    def aim(self, origin):
        quiet = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE")
        self.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in quiet}
        self.env |= {"OPENCODE_PURE": "1", "npm_config_offline": "true"}
        options = {"baseURL": f"{origin}/v1", "apiKey": "dummy"}
        provider = {"npm": f"@ai-sdk/{self.api}", "options": options, "models": {"mock": {}}}
        config = {"share": "disabled", "provider": {self.provider: provider}}
        self.write(".config/opencode/opencode.json", json.dumps(config))

    def command(self, task, more):
        return [self.executable, "run", "-m", f"{self.provider}/mock", *more, task]


class Pi(Client):
    program = "npm/node_modules/.bin/pi"

    def aim(self, origin):
        self.env |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        url = origin if self.api == "anthropic-messages" else f"{origin}/v1"
        provider = {"baseUrl": url, "api": self.api, "apiKey": "dummy", "models": [{"id": "mock"}]}
        self.write(".pi/agent/models.json", json.dumps({"providers": {"loopbreak": provider}}))

    def command(self, task, more):
        return [self.executable, "--provider", "loopbreak", "--model", "mock", *more, "-p", task]


class GeminiCli(Client):
    program = "npm/node_modules/.bin/gemini"
    tool = ("run_shell_command", "command")
    resume = ("--resume", "latest")
    lists_files = True

    def aim(self, origin):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": origin, "GEMINI_API_KEY": "dummy"}
        self.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_AUTH_OVERRIDE": "gemini-api-key"}
        settings = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "tools": {"useRipgrep": False},
        }
        self.write(".gemini/settings.json", json.dumps(settings))

    def command(self, task, more):
        return [self.executable, "--yolo", *more, "-p", task]


class AgentsSdk(Client):
    program = "python/bin/python"

    def aim(self, origin):
        super().aim(origin)
        self.env["OPENAI_AGENTS_DISABLE_TRACING"] = "1"

    def command(self, task, more):
        return [self.executable, str(Path(__file__).with_name("sdk_agent.py")), self.api, task]


class Framework(Client):
    """`api` names the library, its API, and whether it streams."""

    program = "frameworks/bin/python"

    def aim(self, origin):
        super().aim(origin)
        self.env |= {"ANTHROPIC_BASE_URL": origin, "ANTHROPIC_API_KEY": "dummy"}

    def command(self, task, more):
        return [self.executable, str(Path(__file__).with_name("framework_agent.py")), *self.api.split(), task]


class MiniSweAgent(Client):
    program = "python/bin/mini"
    resume = None
    tries = 2

    def aim(self, origin):
        super().aim(origin)
        local = (
            "MODEL_COST_MAP",
            "ANTHROPIC_BETA_HEADERS",
            "AUTOROUTER_PRESETS",
            "BLOG_POSTS",
            "POLICY_TEMPLATES",
        )
        self.env |= {f"LITELLM_LOCAL_{name}": "True" for name in local}
        self.env |= {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
        self.env["MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT"] = str(self.tries)

    def command(self, task, more):
        return [
            self.executable,
            "-m",
            "openai/mock",
            "-t",
            task,
            "-y",
            "--exit-immediately",
            "-o",
            "out.json",
        ]

    def finish(self, **words):
        return self.shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", text=FINISHED, **words)


class Aider(Client):
    """`api` is its edit format. It edits `FILE`, which must exist."""

    program = "aider/bin/aider"
    FILE = "prices.py"
    OFF = "git analytics check-update show-release-notes show-model-warnings detect-urls auto-lint pretty"
    stream = True

    def aim(self, origin):
        self.env |= {"OPENAI_API_BASE": f"{origin}/v1", "OPENAI_API_KEY": "dummy"}
        # After a length ending it opens its help page in a browser.
        self.env |= {"BROWSER": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        # It looks up online any model that is not described here.
        model = {"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 100_000}
        self.write(".aider.model.metadata.json", json.dumps({"openai/mock": model}))

    def command(self, task, more):
        options = [f"--no-{name}" for name in self.OFF.split()]
        options += ["--stream" if self.stream else "--no-stream", "--edit-format", self.api, "--yes-always"]
        return [self.executable, "--model", "openai/mock", *options, "-m", task, self.FILE]


class Smolagents(Client):
    program = "python/bin/smolagent"
    stream = True

    def aim(self, origin):
        super().aim(origin)
        self.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

    def command(self, task, more):
        python, script = Path(self.executable).with_name("python"), Path(__file__).with_name("code_agent.py")
        return [str(python), str(script), "streamed" if self.stream else "unstreamed", task]

    @property
    def actions(self):
        """For each code action of the last run, the lines that it wrote."""
        return json.loads((self.home / "actions.json").read_text())


# The agents that act through tool calls.
CLIENTS = {
    "codex": (Codex, ""),
    "codex_other_model": (Codex, "mock"),
    "claude_code": (ClaudeCode, ""),
    "opencode": (Opencode, "openai-compatible"),
    "opencode_messages": (Opencode, "anthropic"),
    "pi": (Pi, "openai-completions"),
    "pi_responses": (Pi, "openai-responses"),
    "pi_messages": (Pi, "anthropic-messages"),
    "gemini_cli": (GeminiCli, ""),
    "agents_sdk": (AgentsSdk, "responses"),
    "agents_sdk_chat": (AgentsSdk, "chat_completions"),
    "mini_swe_agent": (MiniSweAgent, ""),
}
