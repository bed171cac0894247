import genai_prices.data
import pytest

from loopbreak.budget.prices import Prices
from loopbreak.dialects.base import Usage
from loopbreak.dialects.usage import AUDIO_INPUT, AUDIO_OUTPUT, IMAGE_OUTPUT, LONG_CACHE_WRITE, SEARCHES
from loopbreak.settings.model import Settings
from rig.server_kinds import ServerKind
from tests.admin.helpers import api
from tests.budget.helpers import ask, statuses
from tests.dialects.contract.recorded import request_for
from tests.support.upstream import Say

OWN = {"input": 2, "output": 10, "cache_read": 0.5, "cache_write": 4}
GATEWAY = "http://127.0.0.1:1/v1"
REPLIES = {
    "chat": b"""{"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 1000,
        "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}}""",
    "responses": b"""{"output": [], "usage": {"input_tokens": 1000, "output_tokens": 100,
        "input_tokens_details": {"cached_tokens": 800}}}""",
    "messages": b"""{"content": [], "usage": {"input_tokens": 200, "output_tokens": 100,
        "cache_read_input_tokens": 800}}""",
    "gemini": b"""{"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 1000,
        "candidatesTokenCount": 60, "thoughtsTokenCount": 40, "cachedContentTokenCount": 800}}""",
}


@pytest.mark.parametrize("dialect", REPLIES)
def test_cached_input_is_counted_whole_and_priced_as_such(dialect):
    usage = request_for(dialect).whole(REPLIES[dialect]).usage
    cost = Prices(Settings(prices={"M*": OWN})).find("default", "m")(usage)
    assert (usage.all_input, cost) == (1000, pytest.approx((200 * 2 + 800 * 0.5 + 100 * 10) / 1e6))


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "anthropic/claude-sonnet-4-5"])
def test_the_library_prices_a_known_model_behind_a_gateway(model):
    usage = Usage(1000, 1000, 10_000, 1000, cache_apart=True)
    cost = Prices(Settings(upstream=GATEWAY)).find("default", model)(usage)
    assert cost == pytest.approx((1000 * 3 + 1000 * 15 + 10_000 * 0.3 + 1000 * 3.75) / 1e6)


def test_the_users_last_match_wins():
    prices = Prices(Settings(prices={"*": OWN, "gpt-4.1*": {"input": 1, "output": 0}}))
    assert prices.find("default", "gpt-4.1")(Usage(10**6, 10**6, 10**5)) == 1


def test_a_cost_budget_halts_with_the_figures(upstream, start):
    proxy = start(budget={"cost": 0.0006}, prices={"m": OWN})
    assert statuses(proxy, 2) == [200, 200] and "$0.0006 of $0.0006" in ask(proxy).text


@pytest.mark.parametrize(
    ("settings", "name"), [({}, "m"), ({"prices": {"m": OWN}, "fallback": {"model": "big"}}, "big")]
)
def test_a_model_with_no_price_is_never_free(upstream, start, settings, name):
    upstream.play(Say("Hi."))
    error = ask(start(budget={"cost": 5}, **settings)).json()["error"]
    assert error["code"] == "no_price" and f"'{name}' has no known price" in error["message"]
    assert not upstream.asked


@pytest.mark.parametrize(
    "model",
    [
        "deepseek-r1:8b",
        "deepseek-chat",
        "deepseek-ai/DeepSeek-R1",
        "deepseek/deepseek-r1-0528-qwen3-8b",
        "openai/gpt-oss-20b",
        "gpt-oss:20b",
        "gpt-4o:latest",
        "mistral-7b",
        "google/gemma-3-27b-it",
        "kimi-k2.5",
    ],
)
def test_a_model_that_may_be_local_gets_no_hosted_price_from_its_name(model):
    assert Prices(Settings(upstream=GATEWAY)).find("default", model) is None


def test_an_open_model_has_a_price_where_its_host_is_named():
    assert Prices(Settings(upstream="https://api.deepseek.com/v1")).find("default", "deepseek-chat")
    assert Prices(Settings(upstream=GATEWAY)).find("default", "groq/openai/gpt-oss-20b")
    assert not Prices(Settings(upstream=GATEWAY, retry={"server": "vllm"})).find("default", "gpt-4o")
    assert not Prices(Settings(upstream="http://127.0.0.1:11434/v1")).find("default", "gpt-4o")


def test_a_hosted_name_that_llama_cpp_answers_to_costs_nothing(upstream, start):
    upstream.kind = ServerKind(header="llama.cpp")
    proxy = start(budget={"cost": 0.0001})
    assert statuses(proxy, 3, model="claude-sonnet-4-5") == [200] * 3 and api(proxy, "/report")["cost"] == 0


def test_every_price_of_the_library_takes_counts_that_do_not_add_up():
    kinds = dict.fromkeys((LONG_CACHE_WRITE, AUDIO_INPUT, AUDIO_OUTPUT, IMAGE_OUTPUT, SEARCHES), 900)
    urls = "https://api.openai.com/v1", "https://aiplatform.googleapis.com", "https://api.anthropic.com/v1"
    names = [model.id for each in genai_prices.data.providers for model in each.models]
    names = {name for name in names if name.startswith(("gpt-", "gemini-", "claude-"))}
    pricings = [
        prices.find("default", name)
        for prices in (Prices(Settings(upstream=url)) for url in urls)
        for name in names
    ]
    costs = [each(Usage(1000, 1000, 300, 300, kinds=kinds, tier="flex")) for each in pricings if each]
    assert len(costs) > 100 and min(costs) > 0
