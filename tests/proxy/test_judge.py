"""The judge, through the proxy."""

import itertools
import json

import pytest

from tests.proxy.helpers import SAME, STUCK, post, until
from tests.support.apis import both_forms, each_api
from tests.support.formats import chat
from tests.support.judge import CIRCLING, quoted, reworded, text_in, verdict
from tests.support.upstream import Raw, Say, Upstream, eventually, refusal

ADVICE = "List the jobs first."


@pytest.fixture
def judge():
    with Upstream(verdict("stuck", ADVICE)) as server:
        yield server


@pytest.fixture
def judged(start, judge):
    def begin(own=None, **settings):
        table = {"model": "judge", "upstream": "judge"} | (own or {})
        return start(judge=table, upstreams={"judge": {"url": judge.url}}, **settings)

    return begin


def settle(proxy, judge):
    """Wait for the verdicts on all that the judge was asked."""
    eventually(lambda: sum(proxy.stats()["judge_questions"].values()) == len(judge.asked))


def wanders():
    """A model whose every call and result is new to the rules."""
    numbers = itertools.count()
    return lambda asked: Say(calls=[("ask_wiki", {"query": reworded(next(numbers), 1)})])


def work(agent, proxy, judge, turns):
    """The action of each turn, up to a reply with no call."""
    actions = []
    while len(actions) < turns and (not actions or agent.calls):
        actions.append((agent.turn().info or {}).get("action"))
        agent.answer(reworded(1000 + len(actions), 30))
        settle(proxy, judge)
    return actions


def test_circling_in_new_words_gets_advice_and_then_the_usual_ladder(upstream, judged, judge):
    upstream.play(wanders())
    proxy = judged()
    actions = work(chat.Agent(proxy.url), proxy, judge, 40)
    assert list(filter(None, actions)) == ["advise", "halt"] and len(actions) < 24
    assert ADVICE in upstream.asked[actions.index("advise")].json["messages"][-1]["content"]
    assert [each["action"] for each in proxy.events(4)] == ["advise", "block", "block", "halt"]
    assert {each["rule"] for each in proxy.events()} == {"judge"} and not upstream.problems
    assert "authorization" not in judge.asked[0].headers


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer", [verdict("progressing"), verdict("unsure"), Say("Bananas."), refusal(500)], ids=range(4)
)
def test_any_other_answer_changes_nothing_and_is_not_asked_for_again_soon(upstream, judged, judge, answer):
    upstream.play(wanders())
    judge.play(answer)
    proxy = judged()
    assert not any(work(chat.Agent(proxy.url), proxy, judge, 40))
    assert len(judge.asked) == 2 and not proxy.events()


def test_healthy_traffic_never_waits_for_a_slow_judge(upstream, judged, judge):
    upstream.play(wanders())
    judge.play(Raw([], wait=600))
    agent = chat.Agent(judged({"timeout": 600}).url)
    for turn in range(20):
        agent.turn().answer(reworded(1000 + turn, 30))
    assert len(judge.asked) == 1


def test_work_with_new_results_costs_no_question(upstream, judged, judge):
    upstream.play(wanders())
    agent = chat.Agent(judged().url)
    for letters in itertools.islice(itertools.permutations("abcde"), 30):
        agent.turn().answer(" ".join("".join(letters) + end for end in "stuvw"))
    assert not judge.asked


@both_forms
def test_progressing_lifts_a_stop_for_a_while(upstream, judged, judge, stream):
    upstream.play(STUCK)
    judge.play(verdict("progressing"), verdict("stuck", ADVICE))
    proxy = judged({"turns": 6})
    agent = until(chat.Agent(proxy.url, stream=stream), "halt", turns=30)
    assert len(judge.asked) == 2 and sum(each["role"] == "tool" for each in agent.history) == 4 + 6
    assert quoted(judge.asked[0])[-1] == 'Agent, now calls fetch_status({"job": "build"})'
    assert ADVICE.encode() in upstream.asked[-2].body
    assert ("observe", "progressing") in [(e["action"], e["details"].get("verdict")) for e in proxy.events(4)]


@pytest.mark.parametrize(
    "answer", [verdict("unsure"), Say("{}"), refusal(429), Raw([], wait=600)], ids=range(4)
)
def test_without_a_verdict_the_rules_decide_alone(upstream, judged, judge, answer):
    upstream.play(STUCK)
    judge.play(answer)
    agent = until(chat.Agent(judged({"timeout": 0.3}).url), "halt")
    assert sum(each["role"] == "tool" for each in agent.history) == 4 and len(judge.asked) <= 1


def test_reading_one_file_again_is_not_for_the_judge(upstream, judged, judge):
    upstream.play(Say(calls=[("read", {"path": "a.txt"})]))
    until(chat.Agent(judged().url), "halt")
    assert not judge.asked


@pytest.mark.parametrize("word", ["progressing", "stuck"])
def test_a_resent_request_is_not_judged_again_at_any_replica(upstream, judged, judge, word):
    upstream.play(STUCK)
    judge.play(verdict(word))
    agent = chat.Agent(judged().url)
    for _ in range(4):
        agent.turn().answer(SAME)
    body = {"model": "m", "messages": agent.history}
    replies = [
        post(each, body, headers={"authorization": "Bearer key-1"}).json() for each in (judged(), judged())
    ]
    assert ["tool_calls" in str(each.get("choices")) for each in replies] == [word != "stuck"] * 2
    assert len(judge.asked) == 1


@pytest.mark.sampled
@each_api
def test_the_judge_may_be_the_agents_own_model(upstream, start, api):
    upstream.play(lambda asked: verdict("progressing") if b"<log>" in asked.body else STUCK)
    proxy = start(judge={"model": "m"})
    agent = api.Agent(proxy.url)
    for _ in range(7):
        assert agent.turn().calls
        agent.answer(SAME)
    assert proxy.stats()["judge_questions"] == {"progressing": 1} and not upstream.problems


def test_it_is_charged_to_the_budget_and_cannot_lift_it(upstream, judged, judge):
    upstream.play(STUCK)
    judge.play(verdict("progressing"))
    proxy = judged(budget={"requests": 8}, advice=False)
    agent = until(chat.Agent(proxy.url), "halt")
    assert (agent.info["rule"], len(upstream.asked), len(judge.asked)) == ("budget", 7, 1)
    assert proxy.stats()["tokens_spent"] == {"input": 800, "output": 80}


@pytest.mark.parametrize("channel", ["text", "reasoning"])
def test_a_text_that_circles_is_cut_and_the_model_advised(upstream, judged, judge, channel):
    frames = [chat.chunk({"content" if channel == "text" else "reasoning_content": CIRCLING}), 600]
    upstream.play(Raw(frames), Say("So that is settled."))
    agent = chat.Agent(judged().url).turn()
    assert (agent.info["rule"], agent.info["action"]) == ("judge", "resume")
    assert agent.text.endswith("So that is settled.") and ADVICE.encode() in upstream.asked[1].body
    assert CIRCLING[-100:] in text_in(quoted(judge.asked[0])[-1])


def think(agent, upstream, proxy, turn, verdicts, sentences=110):
    """One turn of doubtful reasoning, after which the judge has given this many verdicts in all."""
    upstream.play(Say(f"Step {turn} is done.", reworded(turn, sentences), delta=500))
    agent.turn().tell(f"Now do step {turn + 1}.")
    eventually(lambda: sum(proxy.stats()["judge_questions"].values()) == verdicts)


@pytest.mark.parametrize("answer", [verdict("progressing"), Say("Bananas.")], ids=range(2))
def test_a_model_that_always_reasons_at_length_is_not_asked_about_in_every_turn(
    upstream, judged, judge, answer
):
    judge.play(answer)
    proxy = judged({"turns": 4})
    agent = chat.Agent(proxy.url)
    for turn, verdicts in enumerate([1, 1, 1, 1, 1, 2, 2]):
        think(agent, upstream, proxy, turn, verdicts)
    think(agent, upstream, proxy, 7, 3, sentences=250)
    think(chat.Agent(proxy.url, "Another task."), upstream, proxy, 8, 4)
    about = [text_in(quoted(each)[-1])[-100:] for each in judge.asked]
    assert all(text in reworded(turn, 250) for text, turn in zip(about, (0, 5, 7, 8), strict=True))


def test_reasoning_that_was_found_stuck_clears_none_after_it(upstream, judged, judge):
    upstream.play(Raw([chat.chunk({"reasoning_content": CIRCLING}), 600]), Say("So that is settled."))
    judge.play(verdict("stuck"), verdict("progressing"))
    proxy = judged()
    agent = chat.Agent(proxy.url).turn()
    agent.tell("Go on.")
    think(agent, upstream, proxy, 2, 2)
    assert text_in(quoted(judge.asked[1])[-1])[-100:] in reworded(2, 110)


def test_a_text_that_ends_before_the_verdict_is_left_alone(upstream, judged, judge):
    upstream.play(Say(CIRCLING))
    judge.play(Raw([], wait=600))
    agent = chat.Agent(judged().url).turn()
    assert (agent.text, agent.info) == (CIRCLING, None)


def test_watch_mode_only_records_a_verdict(upstream, judged, judge):
    upstream.play(wanders())
    proxy = judged(mode="watch")
    assert not any(work(chat.Agent(proxy.url), proxy, judge, 24))
    assert [(each["rule"], each["would"]) for each in proxy.events(1)] == [("judge", "advise")]
    assert not any("[loopbreak]" in json.dumps(each.json) for each in upstream.asked)
