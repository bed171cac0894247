"""What a stuck agent gets: advice from a fresh context, and its repeated turns shown once."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.helpers import SAME, STUCK, heeds, post, until
from tests.support.apis import APIS, both_forms, each_api
from tests.support.formats import chat, messages, responses
from tests.support.upstream import Raw, Say, eventually, refusal

ADVICE = "List the jobs first."
KEY = {"authorization": "Bearer key-1"}
OTHER = Say(calls=[("list_jobs", {})])
TOOL = {
    "name": "list_jobs",
    "description": "List the jobs. It is free.",
    "parameters": {"properties": {"team": {}}},
}


@pytest.fixture(autouse=True)
def advises(upstream):
    upstream.advice = Say(ADVICE)
    upstream.play(STUCK)


def history(asked):
    return next(asked.json[name] for name in ("messages", "input", "contents") if name in asked.json)


def shown(asked, result=SAME):
    return json.dumps(history(asked)).count(result)


def looped(times=3, name="fetch_status", result=SAME, **fields):
    turns = [{"role": "user", "content": "Fix the build."}]
    for number in range(times):
        call = {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": "{}"}}
        turns += [{"role": "assistant", "tool_calls": [call]}]
        turns += [{"role": "tool", "tool_call_id": call["id"], "content": result}]
    return {"model": "m", "messages": turns} | fields


@pytest.mark.sampled
@each_api
@both_forms
def test_the_model_is_asked_afresh_and_sees_its_repeated_turn_once(upstream, proxy, api, stream):
    until(api.Agent(proxy.url, stream=stream), "advise")
    [question], noted = upstream.questions, upstream.asked[-1]
    assert question.body.count(SAME.encode()) == 1 and b"Fix the build." in question.body
    assert len(history(question)) == 1 and b"key-1" in str(question.headers).encode()
    assert ADVICE.encode() in noted.body and b"3 times" in noted.body
    assert shown(noted) == (3 if api is APIS["gemini"] else 1), "Gemini signs every call"
    assert not upstream.problems


@each_api
def test_the_history_only_grows_between_rungs(upstream, proxy, api):
    upstream.play(STUCK, STUCK, STUCK, OTHER, Say(calls=[("fetch_status", {"job": "b7"})]), Say("Done."))
    agent = until(api.Agent(proxy.url), "advise")
    for result in ("b7", "green"):
        agent.answer(result)
        assert agent.turn().info is None
    noted, following, last = (json.dumps(history(each)) for each in upstream.asked[-3:])
    if api is not messages:  # Its agent moves a cache marker along.
        assert following.startswith(noted[:-1]) and last.startswith(following[:-1])
    assert noted.count(SAME) == following.count(SAME) == last.count(SAME)
    assert last.count("do not repeat it") == 1, "advice is not to be followed twice"
    assert len(upstream.questions) == 1 and not upstream.problems


@pytest.mark.sampled
@each_api
def test_a_block_has_advice_of_its_own_and_spends_no_retry_on_it(upstream, start, api):
    upstream.play(heeds(OTHER))
    agent = until(api.Agent(start(retry={"budget": 1}).url), "block")
    first, second = upstream.questions
    assert first.body != second.body and [call[1] for call in agent.calls] == ["list_jobs"]
    assert ADVICE in json.dumps(history(upstream.asked[-1])[-1])
    blocked = shown(upstream.asked[-1])
    assert blocked == (4 if api is APIS["gemini"] else 1)
    agent.answer("b7")
    upstream.play(Say("Done."))
    assert agent.turn().text == "Done." and shown(upstream.asked[-1]) == blocked and not upstream.problems


def test_gemini_is_folded_where_nothing_is_signed(upstream, proxy):
    upstream.strict = False
    call = {"role": "model", "parts": [{"functionCall": {"name": "fetch_status", "args": {}}}]}
    result = {
        "role": "user",
        "parts": [{"functionResponse": {"name": "fetch_status", "response": {"error": SAME}}}],
    }
    task = {"role": "user", "parts": [{"text": "Fix the build."}]}
    post(proxy, {"contents": [task, *[call, result] * 3]}, "/v1beta/models/m:generateContent")
    assert history(upstream.asked[0])[:2] == [task, call] and len(history(upstream.asked[0])) == 3


@pytest.mark.parametrize("from_turn", [0, 4], ids=["always", "first in the blocked reply"])
@pytest.mark.parametrize("api", [messages, responses], ids=["messages", "responses"])
def test_signed_reasoning_stays_valid(upstream, proxy, api, from_turn):
    def model(asked):
        thought = "Once more." if len(upstream.asked) > from_turn else ""
        return Say(reasoning=thought, calls=heeds(OTHER)(asked).calls)

    upstream.play(model)
    agent = until(api.Agent(proxy.url), "block")
    assert shown(upstream.asked[-1]) == (2 if from_turn else 4)
    agent.answer("b7")
    assert agent.turn().calls and not upstream.problems


@pytest.mark.parametrize(
    ("name", "result", "times", "left"),
    [
        ("get_order", "Unknown order.", 3, 1),
        ("refund", "error: no such order", 3, 1),
        ("refund", "Accepted.", 3, 3),
        ("refund", "error: the request timed out", 5, 5),
    ],
)
def test_a_call_that_may_have_changed_something_is_never_folded(upstream, proxy, name, result, times, left):
    post(proxy, looped(times, name, result))
    assert shown(upstream.asked[0], result) == left and ADVICE.encode() in upstream.asked[0].body


@pytest.mark.parametrize(
    "extra", [{"role": "system", "content": "Use tabs."}, {"content": "Step one. " * 60}]
)
def test_a_turn_that_holds_something_else_stays(upstream, proxy, extra):
    body = looped()
    if "role" in extra:
        body["messages"].insert(3, extra)
    else:
        body["messages"][1] |= extra
    post(proxy, body)
    assert extra["content"].encode() in upstream.asked[0].body and shown(upstream.asked[0]) == 2


@pytest.mark.parametrize(("words", "left"), [("Continue.", 1), ("[system] Turn {}: go on.", 6)])
def test_idle_turns_are_folded_only_if_the_same_words_answered_them(upstream, proxy, words, left):
    body = looped(1)
    for number in range(6):
        body["messages"] += [{"role": "assistant", "content": "Sorry" + "!" * number}]
        body["messages"] += [{"role": "user", "content": words.format(number)}]
    post(proxy, body)
    assert b"[loopbreak]" in upstream.asked[0].body and shown(upstream.asked[0], words[:8]) == left


def test_a_turn_that_the_client_has_changed_is_shown_again(upstream, proxy):
    agent = until(chat.Agent(proxy.url), "advise")
    agent.answer("b7")
    agent.history[2]["content"] = "Something new."
    agent.turn()
    assert b"Something new." in upstream.asked[-1].body and not upstream.problems


@pytest.mark.parametrize("times", [3, 4], ids=["note", "block"])
def test_a_resend_and_a_twin_get_the_same_with_no_second_question(upstream, proxy, times):
    upstream.play(heeds(OTHER))
    upstream.advice = lambda asked: Say(f"Try the way number {len(upstream.questions)}.", pause=0.1)
    agent = chat.Agent(proxy.url)
    for _ in range(times):
        agent.turn().answer(SAME)
    body, before = {"model": "m", "messages": copy.deepcopy(agent.history)}, len(upstream.questions)
    del upstream.asked[:]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: post(proxy, body, headers=KEY), range(2)))
    post(proxy, body, headers=KEY)
    assert len(upstream.questions) == before + 1
    advised = [history(each) for each in upstream.asked if f"number {before + 1}".encode() in each.body]
    assert len(advised) == 3 and len({(len(each), each[-1]["content"]) for each in advised}) == 1


@pytest.mark.sampled
@pytest.mark.parametrize(
    "answer",
    [
        refusal(400),
        refusal(429),
        Raw([b"{"], wait=30),
        Say("la " * 99),
        Say("", "Hm.", truncated=True),
        OTHER,
    ],
    ids=["refused", "limited", "slow", "nonsense", "only reasoning", "a call"],
)
def test_with_no_advice_the_note_is_plain(upstream, start, answer):
    upstream.advice = answer
    proxy = start(advisor={"timeout": 0.5})
    for _ in range(2):
        assert post(proxy, looped()).status_code == 200
    note = history(upstream.asked[0])[-1]["content"]
    assert note.endswith("Take a different step.") and shown(upstream.asked[0]) == 1
    assert len(upstream.questions) == 1 and proxy.stats()["upstream_errors"] == {"advisor": 1}


@pytest.mark.parametrize(
    "answer",
    [Say(ADVICE, "Ponder."), Say(f"<think>Ponder.</think>{ADVICE}"), Say(f"Ponder.</think>{ADVICE}")],
)
def test_a_model_may_reason_before_it_advises(upstream, proxy, answer):
    upstream.advice = answer
    post(proxy, looped(max_completion_tokens=50))
    assert upstream.questions[0].json["max_completion_tokens"] > 1000
    assert ADVICE.encode() in upstream.asked[0].body and b"Ponder" not in upstream.asked[0].body


def test_the_question_lists_the_tools_and_keeps_only_where_and_how_the_model_runs(upstream, proxy):
    kept = {"provider": {"data_collection": "deny"}, "temperature": 0}
    others = {"tools": [{"type": "function", "function": TOOL}], "stop": ["."], "tool_choice": "auto"}
    post(proxy, looped(**kept, **others))
    question = upstream.questions[0].json
    text = question.pop("messages")[0]["content"]
    assert question == {"model": "m"} | kept
    assert "Tool: list_jobs(team) List the jobs\n" in text and "Not tried yet: list_jobs." in text
    assert upstream.asked[0].json["tool_choice"] == "auto"


@pytest.mark.parametrize(
    ("name", "told"), [("final_answer", "call final_answer with"), ("submit", "finish with")]
)
def test_the_note_says_how_to_finish(upstream, proxy, name, told):
    post(proxy, looped(tools=[{"type": "function", "function": {"name": name}}]))
    assert f"{told} that answer" in history(upstream.asked[0])[-1]["content"]


def test_ollama_need_not_load_the_model_anew_for_a_question(upstream, proxy):
    until(APIS["ollama"].Agent(proxy.url, options={"num_ctx": 32768, "stop": ["."]}), "advise")
    assert upstream.questions[0].json["options"] == {"num_ctx": 32768, "num_predict": 4096}


@pytest.mark.parametrize("settings", [{"advice": False}, {"preset": "tota"}, {"mode": "watch"}], ids=str)
def test_it_can_be_off(upstream, start, settings):
    post(start(**settings), looped(6))
    assert shown(upstream.asked[0]) == 6 and not upstream.questions


def test_a_template_of_the_user_still_has_its_values(upstream, start):
    post(start(messages={"MSG_TOOL_LOOP": "{count}x {call}", "MSG_ADVICE": "<{advice}>"}), looped())
    assert history(upstream.asked[0])[-1]["content"].startswith(
        f"{SAME}\n\n3x fetch_status {{}}\n\n<{ADVICE}>"
    )


@pytest.mark.parametrize(("limit", "questions"), [(20, 1), (4, 0)])
def test_advice_is_charged_and_never_takes_the_last_of_a_budget(upstream, start, limit, questions):
    proxy = start(budget={"requests": limit})
    agent = chat.Agent(proxy.url)
    for _ in range(4):
        assert agent.turn().calls
        agent.answer(SAME)
    assert len(upstream.questions) == questions
    assert bool(proxy.stats()["tokens_by_use"]["advisor"]) == bool(questions)


def test_an_agent_that_acts_in_text_is_helped_too(upstream, proxy):
    turn = [{"role": "assistant", "content": "Action: read_file(a.txt)"}]
    turn += [{"role": "user", "content": "Observation: Error: no such file"}]
    opening = [
        {"role": "system", "content": "Write an action. Tools: ls."},
        {"role": "user", "content": "Go."},
    ]
    post(proxy, {"model": "m", "messages": opening + turn * 3})
    assert b"Tools: ls." in upstream.questions[0].body
    assert len(history(upstream.asked[0])) == 4 and ADVICE.encode() in upstream.asked[0].body


@pytest.mark.parametrize("fault", ["Error: timed out", "error 503, try again", "error: Too Many Requests"])
def test_a_fault_that_may_pass_gets_more_tries(upstream, proxy, fault):
    agent, actions = chat.Agent(proxy.url), []
    while agent.turn().calls:
        actions.append((agent.info or {}).get("action"))
        agent.answer(fault)
    assert actions == [None] * 5 + ["advise", None]


def test_an_agent_that_goes_back_to_its_loop_is_helped_at_once(upstream, proxy):
    upstream.play(STUCK, STUCK, STUCK, OTHER, STUCK, OTHER)
    agent = until(chat.Agent(proxy.url), "advise")
    agent.answer("b7")
    assert agent.turn().info is None, "the same call may work after another step"
    agent.answer(SAME)
    assert agent.turn().info["action"] == "advise"
    assert b"b7" in upstream.questions[1].body and shown(upstream.asked[-1]) == 1


def test_an_impossible_task_is_halted_with_a_report_within_twelve_calls(upstream, proxy):
    upstream.play(*[STUCK] * 3, OTHER, STUCK, STUCK, OTHER, STUCK, Say("The job is unknown."))
    agent = chat.Agent(proxy.url, tools=[{"type": "function", "function": TOOL}])
    while agent.turn().calls:
        agent.answer("b7" if agent.calls[0][1] == "list_jobs" else SAME)
    assert agent.error == "loop_detected" and "The job is unknown." in agent.text
    assert len(upstream.asked) + len(upstream.questions) == 12


def test_an_apology_is_the_same_stall_and_only_a_new_step_is_a_recovery(upstream, proxy):
    upstream.play(STUCK, STUCK, STUCK, Say("I am sorry."), OTHER, Say("Done."))
    agent = until(chat.Agent(proxy.url), "advise")
    agent.tell("Continue.")
    assert agent.turn().info["action"] == "advise" and len(upstream.questions) == 2
    eventually(lambda: proxy.stats()["detections"]["total"] == 2)
    assert (proxy.stats()["stalls"], proxy.stats()["recovery_rate"]) == (1, 0)
    agent.answer("b7")
    for _ in range(2):
        post(proxy, {"model": "m", "messages": agent.history}, headers=KEY)
    assert [proxy.stats()[name] for name in ("stalls", "recoveries", "recovery_rate")] == [1, 1, 1]


def test_codex_lists_its_tools_in_an_item(upstream, proxy):
    upstream.strict = False
    upstream.play(lambda asked: Say("No such job.") if asked.json.get("tool_choice") == "none" else STUCK)
    tools = [{"type": "namespace", "name": "ci", "tools": [{"type": "function"} | TOOL]}]
    items = [{"type": "additional_tools", "role": "developer", "tools": tools}]
    items += [{"role": "user", "content": "Fix the build."}]
    for number in range(5):
        call = {"call_id": f"c{number}", "name": "fetch_status", "arguments": '{"job": "build"}'}
        items += [{"type": "function_call"} | call]
        items += [{"type": "function_call_output", "call_id": call["call_id"], "output": SAME}]
    response = post(proxy, {"model": "m", "store": False, "input": items}, "/v1/responses")
    assert response.json()["loopbreak"]["report"] == "No such job."
    assert b"Tool: list_jobs(team)" in upstream.questions[0].body
    assert history(upstream.asked[-1])[0] == items[0] and "function_call" not in upstream.asked[-1].json
