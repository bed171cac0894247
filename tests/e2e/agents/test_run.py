"""`loopbreak run` around real agents that are set up for the model server itself."""

import itertools
import json
import sys

import pytest

from tests.e2e.agents.clients import CLIENTS
from tests.support.upstream import LOOP, Say

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]


def under_run(agent, upstream, *options):
    """The exit status and the summary."""
    agent.env |= {"OPENAI_BASE_URL": upstream.url, "LOOPBREAK_STORE": str(agent.home / "store.db")}
    agent.env.setdefault("ANTHROPIC_BASE_URL", upstream.origin)
    summary = agent.home / "summary.json"
    run = [sys.executable, "-m", "loopbreak", "run", "--summary", str(summary), *options, "--"]
    status = agent.run("Write the file done.txt.", under=run)
    return status, json.loads(summary.read_text())


def recovers(agent, upstream, *options):
    upstream.steps = [Say(LOOP), agent.shell("echo done > done.txt"), agent.finish()]
    status, summary = under_run(agent, upstream, *options)
    assert (status, summary["by_action"]) == (0, {"resume": 1}), agent.output
    assert (agent.work / "done.txt").exists()
    assert upstream.problems == []


def set_up(name, folder, upstream):
    kind, api = CLIENTS[name]
    agent = kind(folder, api)
    agent.aim(upstream.origin)
    agent.env.pop("GEMINI_CLI_AUTH_OVERRIDE", None)  # The run must see to that.
    return agent


@pytest.mark.parametrize(
    "name", ["codex", "claude_code", "opencode", "gemini_cli", "agents_sdk", "mini_swe_agent"]
)
def test_the_agent_is_aimed_at_the_proxy(name, tmp_path, upstream):
    recovers(set_up(name, tmp_path, upstream), upstream)


def test_codex_with_its_built_in_provider(tmp_path, upstream):
    """That provider tries a WebSocket first."""
    agent = set_up("codex", tmp_path, upstream)
    agent.write(".codex/config.toml", f'openai_base_url = "{upstream.url}"\n{agent.QUIET}')
    agent.env["CODEX_API_KEY"] = "dummy"
    recovers(agent, upstream, "--upstream", upstream.url)


def test_gemini_cli_with_only_its_key(tmp_path, upstream):
    agent = set_up("gemini_cli", tmp_path, upstream)
    del agent.env["GOOGLE_GEMINI_BASE_URL"]
    before = (agent.home / ".gemini/settings.json").read_text()
    recovers(agent, upstream, "--upstream", upstream.origin)
    assert (agent.home / ".gemini/settings.json").read_text() == before


def test_claude_code_with_its_base_url_in_its_settings(tmp_path, upstream):
    agent = set_up("claude_code", tmp_path, upstream)
    agent.write(".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": upstream.origin}}))
    agent.env["ANTHROPIC_BASE_URL"] = f"{upstream.origin}/overridden"
    recovers(agent, upstream)
    assert not any("overridden" in each.path for each in upstream.turns)


def test_codex_with_overrides_of_its_own(tmp_path, upstream):
    agent = set_up("codex", tmp_path, upstream)
    plain, override = agent.command, f"model_providers.loopbreak.base_url={upstream.url}"
    agent.command = lambda task, more: plain(task, ("-c", override))
    recovers(agent, upstream)


def test_opencode_with_a_built_in_provider(tmp_path, upstream):
    agent = set_up("opencode_messages", tmp_path, upstream)
    agent.provider = "anthropic"
    agent.write(
        ".config/opencode/opencode.json", json.dumps({"provider": {"anthropic": {"models": {"mock": {}}}}})
    )
    agent.env["ANTHROPIC_API_KEY"] = "dummy"
    recovers(agent, upstream)


@pytest.mark.parametrize("name", ["codex", "claude_code", "opencode", "gemini_cli", "agents_sdk"])
def test_an_agent_takes_the_halt_of_a_budget_and_shows_it(name, tmp_path, upstream):
    agent, numbers = set_up(name, tmp_path, upstream), itertools.count()
    upstream.steps = [lambda asked: agent.shell(f"echo text > file{next(numbers)}.txt")]
    status, summary = under_run(agent, upstream, "--budget-requests", "5")
    assert status == 123 and summary["agent_status"] and "budget_exceeded" in agent.output, agent.output
    assert b"nearly spent" in upstream.turns[-1].body and len(upstream.turns) <= 5 and not upstream.problems


def claude_code_on(cloud, folder, upstream):
    agent = set_up("claude_code", folder, upstream)
    del agent.env["ANTHROPIC_API_KEY"]
    agent.env |= {f"CLAUDE_CODE_USE_{cloud}": "1", f"CLAUDE_CODE_SKIP_{cloud}_AUTH": "1"}
    agent.env |= {"ANTHROPIC_VERTEX_BASE_URL": upstream.url, "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
    agent.env |= {"CLOUD_ML_REGION": "us-east5", "ANTHROPIC_FOUNDRY_API_KEY": "dummy"}
    agent.env["ANTHROPIC_FOUNDRY_BASE_URL"] = f"{upstream.origin}/anthropic"
    return agent


@pytest.mark.parametrize(("cloud", "path"), [("VERTEX", "awPredict"), ("FOUNDRY", "/anthropic/v1/messages")])
def test_claude_code_on_a_cloud_is_stopped_by_a_budget_and_says_why(cloud, path, tmp_path, upstream):
    agent, numbers = claude_code_on(cloud, tmp_path, upstream), itertools.count()
    upstream.steps = [lambda asked: agent.shell(f"echo text > file{next(numbers)}.txt")]
    status, summary = under_run(agent, upstream, "--budget-requests", "3")
    calls = [each.path for each in upstream.asked if each.method == "POST" and "count" not in each.path]
    assert len(calls) == 3 and all(path in each for each in calls) and not upstream.problems
    assert status == 123 and summary["agent_status"] and "budget_exceeded" in agent.output, agent.output


def test_claude_code_on_vertex_gets_out_of_a_loop(tmp_path, upstream):
    recovers(claude_code_on("VERTEX", tmp_path, upstream), upstream)


def test_gemini_cli_on_vertex_gets_out_of_a_loop(tmp_path, upstream):
    agent = set_up("gemini_cli", tmp_path, upstream)
    del agent.env["GOOGLE_GEMINI_BASE_URL"], agent.env["GEMINI_API_KEY"]
    agent.env |= {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "dummy"}
    recovers(agent, upstream, "--upstream", upstream.origin)
    assert "/publishers/google/models/" in upstream.turns[0].path


def test_a_halted_agent_fails_the_run(tmp_path, upstream):
    agent = set_up("agents_sdk", tmp_path, upstream)
    upstream.steps = [Say(LOOP)]
    status, summary = under_run(agent, upstream)
    assert (status, summary["agent_status"], summary["halted"]) == (122, 1, True)
