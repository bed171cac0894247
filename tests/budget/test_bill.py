"""Whatever agents do, an upstream's own bill keeps to the limit and agrees with our report."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pytest

from rig.formats import chat, completions, gemini, messages
from tests.admin.helpers import api
from tests.proxy.helpers import SAME, STUCK, post
from tests.support.apis import APIS
from tests.support.proxy import ProxyProcess
from tests.support.upstream import LOOP, Raw, Say, Upstream, eventually, streams

PARALLEL, INPUT_PRICE, OUTPUT_PRICE = 4, 2, 10
LIMITS = {"tokens": 450_000, "cost": 3.5, "requests": 260}


@dataclass
class Billed:
    input: int
    output: int
    told: int
    """The reply's usage has this many of the tokens."""

    def amount(self, measure):
        cost = (self.input * INPUT_PRICE + self.output * OUTPUT_PRICE) / 1e6
        return {"tokens": self.input + self.output, "cost": cost, "requests": 1}[measure]


def usage_in(format, input, output, hidden):
    counts = {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}
    plain = {"input_tokens": input, "output_tokens": output}
    return {
        "chat": counts | {"completion_tokens_details": {"reasoning_tokens": hidden}},
        "completions": counts,
        "messages": plain,
        "responses": plain | {"output_tokens_details": {"reasoning_tokens": hidden}},
        "ollama": {"prompt_eval_count": input, "eval_count": output},
        "gemini": {
            "promptTokenCount": input,
            "candidatesTokenCount": output - hidden,
            "thoughtsTokenCount": hidden,
        },
    }[format.__name__.rpartition(".")[2]]


class BillingUpstream(Upstream):
    """Bills hidden reasoning for each reply. A streamed loop never ends, so its usage never comes."""

    def __init__(self, seed):
        super().__init__()
        self.bill, self._seed = [], seed

    def _answer(self, asked, format):
        chance = random.Random(f"{self._seed}:{len(self.bill)}")
        say, is_stream = self._reply(asked, chance), streams(format, asked)
        is_endless = is_stream and say.text == LOOP
        hidden, input = 0 if is_endless else chance.randrange(2500), len(asked.body) // 4
        # A loop is paid for until it is cut. Its bill here is no more than the text that shows it.
        output = hidden + (50 if is_endless else len(say.text) // 4 + 5)
        told = input + output
        if is_stream and format in (chat, completions):
            told *= asked.json.get("stream_options", {}).get("include_usage", False)
        if is_endless:
            told = input * (format in (messages, gemini))
        self.bill.append(Billed(input, output, told))
        self.advice = say = replace(say, usage=usage_in(format, input, output, hidden))
        self.play(say)
        raw = super()._answer(asked, format)
        return Raw([*raw.chunks[:-6], 600], headers=raw.headers) if is_endless else raw

    def _reply(self, asked, chance):
        if asked.is_for_advice:
            return Say("List the jobs first.")
        if b"stuck task" in asked.body:
            return STUCK
        if b"looping task" in asked.body and chance.random() < 0.5:
            return Say(LOOP)
        return Say(f"Part {len(self.bill)} is done.")


def do_task(proxy, seed, kinds):
    """Runs a short task in any API and form, and returns whether the budget stopped it."""
    chance = random.Random(seed)
    name, stream, kind = chance.choice([*APIS, "completions"]), chance.random() < 0.6, chance.choice(kinds)
    task = f"Do the {kind} task {seed}."
    if name == "completions":
        body = {"model": "m", "prompt": task.replace("stuck", "short"), "stream": stream}
        return "budget_exceeded" in post(proxy, body, "/v1/completions").text
    fields = {"responses": {"store": False}, "chat": {"stream_options": {}} if stream else {}}.get(name, {})
    agent = APIS[name].Agent(proxy.url, task, stream=stream, **fields)
    for turn in range(5 if kind == "stuck" else 2):
        if agent.turn().error:
            break
        agent.answer(SAME) if agent.calls else agent.tell(f"Now do part {turn}.")
    return agent.error == "budget_exceeded"


def assert_report_agrees(proxy, bill):
    report = eventually(lambda: (found := api(proxy, "/report"))["upstream_calls"] == len(bill) and found)
    counted = sum(report["tokens_spent"].values()) - report["tokens_estimated"]
    assert counted == pytest.approx(sum(each.told for each in bill), rel=0.01)
    if all(each.told == each.amount("tokens") for each in bill):
        assert report["cost"] == pytest.approx(sum(each.amount("cost") for each in bill), rel=0.01)
    return report


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "measure"), list(enumerate(LIMITS)))
def test_the_bill_keeps_to_the_limit_and_our_report_agrees_with_it(tmp_path, seed, measure):
    limit = LIMITS[measure]
    settings = [
        f"run_budget.{measure}={limit}",
        f"prices.m.input={INPUT_PRICE}",
        f"prices.m.output={OUTPUT_PRICE}",
    ]
    flags = ["--workers=2", "--set=timeouts.store=20", *(f"--set={each}" for each in settings)]
    with (
        BillingUpstream(seed) as upstream,
        ProxyProcess(upstream.url, tmp_path, *flags) as proxy,
        ThreadPoolExecutor(PARALLEL) as pool,
    ):

        def stopped(batch, kinds):
            return list(pool.map(lambda at: do_task(proxy, f"{seed}-{batch}-{at}", kinds), range(20)))

        assert not any(stopped("no cuts", ["healthy", "stuck"]))
        report = assert_report_agrees(proxy, upstream.bill)
        assert report["tokens_by_use"]["advisor"] and (
            measure == "requests" or not report["tokens_estimated"]
        )
        assert not any(stopped("cuts", ["looping"]))
        assert assert_report_agrees(proxy, upstream.bill)["tokens_by_use"]["retries"]
        # What the estimates of cut replies got wrong must not hide an overshoot, or pass for one.
        counted = api(proxy, "/report")
        so_far = {"tokens": sum(counted["tokens_spent"].values()), "cost": counted["cost"]}
        before = len(upstream.bill)
        assert any(all(stopped(batch, ["healthy", "stuck"])) for batch in range(12))
        amounts = [each.amount(measure) for each in upstream.bill]
        bill = so_far.get(measure, before) + sum(amounts[before:])
        assert limit * 0.99 <= bill <= limit + PARALLEL * max(amounts)  # Each open request may add a call.
        assert not upstream.problems and not proxy.stats()["internal_errors"]
