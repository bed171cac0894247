"""A real Ollama behind the proxy, on its own routes and on `/v1`, with the official clients."""

import ollama
import psutil
import pytest

from rig.model.server import MISSING, OLLAMA, Ollama, installed
from tests.e2e.model.loops import EARLY, ends_in_a_cycle
from tests.support.formats import chat
from tests.support.formats import ollama as native
from tests.support.proxy import ProxyProcess
from tests.support.require import require
from tests.support.upstream import eventually

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]
LIMIT = 400
STUTTER = "Ha" + " ha" * 12
FIELDS = {
    native: {"options": {"num_predict": LIMIT, "seed": 1}},
    chat: {"max_tokens": LIMIT, "seed": 1, "temperature": 0},
}
each_route = pytest.mark.parametrize("api", FIELDS, ids=["native", "v1"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    require(installed(OLLAMA), MISSING)
    with Ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def proxy(model, tmp_path):
    with ProxyProcess(model.url, tmp_path) as process:
        yield process
        stats = process.stats()
    assert not (stats["internal_errors"] or stats["refused_retries"] or stats["retractions"])


@each_route
def test_a_healthy_reply_is_the_same_with_and_without_the_proxy(model, proxy, api):
    question = "What is the capital of France?"
    direct, proxied = (api.Agent(each.url, question, **FIELDS[api]).turn() for each in (model, proxy))
    assert "Paris" in direct.text and (proxied.text, proxied.info) == (direct.text, None)


def test_its_own_command_line_works_through_the_proxy(model, proxy):
    assert "m:latest" in model.run("list", host=proxy.origin)
    assert "Paris" in model.run("run", "m", "What is the capital of France?", host=proxy.origin)
    assert proxy.stats()["requests"]


@pytest.mark.parametrize(("api", "stream"), [(native, True), (native, False), (chat, True)])
def test_a_loop_is_resumed_in_one_response(proxy, api, stream):
    agents = (api.Agent(proxy.url, prompt, stream=stream, **FIELDS[api]).turn() for prompt in EARLY)
    agent = next(each for each in agents if each.info and not each.truncated)
    assert agent.info["action"] == "resume" and not ends_in_a_cycle(agent.text)
    agent.tell("Thank you. Now say goodbye.")
    assert agent.turn().text


def test_a_cut_stops_the_generation(model, tmp_path):
    with ProxyProcess(model.url, tmp_path, env={"LOOPBREAK_RETRY__BUDGET": "0"}) as proxy:
        client = ollama.Client(proxy.origin, trust_env=False)
        *_, last = client.generate(
            "m", "I like tea. " * 3, raw=True, stream=True, options={"num_predict": 9000}
        )
        assert (last.done_reason, proxy.events(1)[0]["action"]) == ("length", "cut")
    runners = psutil.Process(model.process.pid).children()
    assert runners and eventually(lambda: all(each.cpu_percent(0.3) < 20 for each in runners), 10)


def test_its_own_stop_after_31_equal_tokens_is_a_detection(model, proxy):
    def ask(server):
        client = ollama.Client(server.origin, trust_env=False)
        return list(client.generate("m", STUTTER, raw=True, stream=True, options={"num_predict": 60}))

    assert not ask(model)[-1].done
    assert ask(proxy)[-1].done and proxy.events(1)[0]["rule"] == "server_stop"


def test_the_template_of_an_imported_model_takes_no_prefill(model):
    """This is why Ollama gets none by default."""
    turns = [{"role": "user", "content": "What is the capital of France?"}]
    turns.append({"role": "assistant", "content": "The capital of"})
    reply = ollama.Client(model.origin, trust_env=False).chat("m", turns, options={"num_predict": 9})
    assert reply.message.content.startswith("The capital of")
