"""Our APIs under the paths of Vertex AI, Foundry and Azure, through each provider's own SDK."""

import os
import subprocess
import sys

import anthropic
import httpx
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from loopbreak.proxy.endpoints import Endpoint
from loopbreak.settings.model import Upstream as UpstreamSettings
from tests.budget.helpers import work, works
from tests.proxy.helpers import STUCK, post, until
from tests.support.apis import both_forms
from tests.support.formats import chat, gemini, messages
from tests.support.upstream import LOOP, Say, Upstream, refusal

ANSWER = "The filter drops every row."


def claude_on_vertex(proxy, **fields):
    agent = messages.Agent(proxy.url, **{"model": "weak@1"} | fields)
    options = {"region": "us-east5", "project_id": "p", "access_token": "token-1", "max_retries": 0}
    agent.client = anthropic.AnthropicVertex(base_url=proxy.url, http_client=agent.client._client, **options)
    return agent


def claude_on_foundry(proxy, **fields):
    agent = messages.Agent(proxy.url, model="weak", **fields)
    options = {"base_url": f"{proxy.origin}/anthropic", "api_key": "key-1", "max_retries": 0}
    agent.client = anthropic.AnthropicFoundry(http_client=agent.client._client, **options)
    return agent


def gemini_on_vertex(proxy, **fields):
    agent = gemini.Agent(proxy.url, **fields)
    http = {"base_url": proxy.origin, "httpx_client": httpx.Client(transport=agent.tap), "api_version": "v1"}
    options = {"project": "p", "location": "us-east5", "credentials": Credentials("token-1")}
    agent.client = genai.Client(vertexai=True, http_options=http, **options)
    agent.chat = agent.client.chats.create(model="weak")
    return agent


def azure(proxy, deployment=None, **fields):
    agent = chat.Agent(proxy.url, model="weak", **fields)
    options = {
        "api_key": "key-1",
        "api_version": "2024-10-21",
        "azure_deployment": deployment,
        "max_retries": 0,
    }
    agent.client = openai.AzureOpenAI(
        azure_endpoint=proxy.origin, http_client=agent.client._client, **options
    )
    return agent


PATHS = {
    claude_on_vertex: "/v1/projects/p/locations/us-east5/publishers/anthropic/models/{}",
    claude_on_foundry: "/anthropic/v1/messages",
    gemini_on_vertex: "/v1/projects/p/locations/us-east5/publishers/google/models/{}:",
    azure: "/openai/deployments/{}/chat/completions?api-version=2024-10-21",
}
each_cloud = pytest.mark.parametrize("cloud", PATHS)


@pytest.fixture
def start(start, upstream):
    """A cloud's upstream is its bare host."""
    return lambda **settings: start(upstream=upstream.url.removesuffix("/v1"), **settings)


def went_to(asked, cloud, model):
    return asked.path.startswith(PATHS[cloud].format(model)) and asked.json.get("model", model) == model


@pytest.mark.sampled
@each_cloud
@both_forms
def test_a_budget_holds(upstream, start, cloud, stream):
    upstream.play(works())
    agent = cloud(start(budget={"tokens": 330}), stream=stream)
    assert (work(agent), agent.error, len(upstream.asked)) == (3, "budget_exceeded", 3)
    assert not upstream.problems and went_to(upstream.asked[0], cloud, "weak")


@pytest.mark.sampled
@each_cloud
@both_forms
def test_the_fallback_model_takes_the_last_retry(upstream, start, cloud, stream):
    upstream.play(Say(LOOP), Say(LOOP), Say(ANSWER))
    agent = cloud(start(fallback={"model": "strong"}), stream=stream).turn()
    assert agent.text.endswith(ANSWER) and agent.info["model"] == "strong" and not upstream.problems
    assert went_to(upstream.asked[1], cloud, "weak") and went_to(upstream.asked[2], cloud, "strong")


@pytest.mark.sampled
@each_cloud
@pytest.mark.parametrize("advisor", ["", "strong"])
def test_advice_is_asked_for_at_the_cloud(upstream, start, cloud, advisor):
    upstream.play(STUCK)
    upstream.advice = Say("List the jobs first.")
    until(cloud(start(advisor={"model": advisor})), "advise")
    assert went_to(upstream.questions[0], cloud, advisor or "weak") and not upstream.problems
    assert b"List the jobs first." in upstream.asked[-1].body


def test_advice_stays_at_a_deployment_that_is_not_named_after_its_model(upstream, start):
    upstream.play(STUCK)
    until(azure(start(), "production"), "advise")
    assert "/deployments/production/" in upstream.questions[0].path


def test_a_request_for_vertex_can_fall_back_to_anthropics_own_api(upstream, start):
    upstream.play(Say(LOOP))
    with Upstream(Say(ANSWER)) as direct:
        proxy = start(
            upstreams={"direct": {"url": direct.url}}, fallback={"model": "big", "upstream": "direct"}
        )
        assert claude_on_vertex(proxy).turn().text.endswith(ANSWER) and not direct.problems
    (asked,) = direct.asked
    assert (asked.path, asked.json["model"], asked.headers.get("authorization")) == (
        "/v1/messages",
        "big",
        None,
    )
    assert asked.headers["anthropic-version"]


def test_the_model_in_the_path_picks_its_settings_and_counting_gets_the_edits(upstream, start):
    upstream.play(STUCK)
    proxy = start(models={"quiet*": {"mode": "watch"}})
    until(agent := claude_on_vertex(proxy), "advise")
    agent.answer("Still unknown.")
    agent.client.messages.count_tokens(model="weak@1", messages=agent.history)
    assert b"[loopbreak]" in upstream.asked[-1].body and "count-tokens" in upstream.asked[-1].path
    upstream.play(Say(LOOP))
    assert claude_on_vertex(proxy, model="quiet@1").turn().text == LOOP and not upstream.problems


@pytest.mark.parametrize("limit", [16_001, 17_000, 20_000])
def test_a_retry_that_must_be_shorter_stays_over_the_thinking_budget(upstream, start, limit):
    upstream.play(Say(LOOP * 2), refusal(400, "prompt is too long"), Say(ANSWER))
    thinking = {"type": "enabled", "budget_tokens": 16_000}
    agent = claude_on_vertex(start(), max_tokens=limit, thinking=thinking).turn()
    assert agent.text.endswith(ANSWER) and not upstream.problems
    assert 16_000 < upstream.asked[-1].json["max_tokens"] <= limit


@pytest.mark.parametrize(
    ("base", "path", "headers"),
    [
        ("https://generativelanguage.googleapis.com", "/v1/models", []),
        ("https://generativelanguage.googleapis.com", "/v1/models/m:predict", []),
        ("https://aiplatform.googleapis.com/v1beta1", "/v1beta1/publishers/google/models", []),
        ("http://127.0.0.1:1", "/v1/files", [(b"x-goog-api-key", b"k")]),
        ("http://127.0.0.1:1", "/v1/projects/p/locations/l/cachedContents", []),
    ],
)
def test_a_google_upstream_keeps_the_version_of_each_request(base, path, headers):
    assert Endpoint("default", UpstreamSettings(url=base)).target(path, headers).address == path


def test_another_bare_upstream_still_stands_for_v1(upstream, start):
    post(start())
    assert upstream.asked[0].path == "/chat/completions"


SDK_AGENT = """
import anthropic
from google import genai
from google.oauth2.credentials import Credentials

asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}
anthropic.AnthropicVertex(region="eu", project_id="p", access_token="token-1").messages.create(**asked)
anthropic.AnthropicFoundry(api_key="key-1").messages.create(**asked)
with genai.Client(credentials=Credentials("token-1")) as client:
    client.models.generate_content(model="m", contents="Hi.")
"""


@pytest.mark.slow
def test_a_run_aims_the_sdks_that_are_set_up_by_variables_alone(upstream, tmp_path):
    origin = upstream.url.removesuffix("/v1")
    env = {"HOME": str(tmp_path), "PATH": os.defpath, "LOOPBREAK_STORE": str(tmp_path / "store.db")}
    env |= {"ANTHROPIC_VERTEX_BASE_URL": upstream.url, "ANTHROPIC_FOUNDRY_BASE_URL": f"{origin}/anthropic"}
    env |= {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "eu"}
    run = [sys.executable, "-m", "loopbreak", "run", "--json", "--upstream", origin, "--"]
    done = subprocess.run([*run, sys.executable, "-c", SDK_AGENT], env=env, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b'"requests": 3' in done.stderr, done.stderr.decode()
    assert [each.path for each in upstream.asked] == [
        "/v1/projects/p/locations/eu/publishers/anthropic/models/m:rawPredict",
        "/anthropic/v1/messages",
        "/v1beta1/projects/p/locations/eu/publishers/google/models/m:generateContent",
    ]
