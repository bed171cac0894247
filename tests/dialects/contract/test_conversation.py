"""A long conversation with every kind of intervention, against the strict upstream of each dialect."""

import itertools

import httpx
import pytest

from tests.support.formats import chat, gemini, messages, ollama, responses
from tests.support.upstream import LOOP, Raw, Say

TURNS = 30
STUCK = ("bash", {"command": "make deploy"})
WORDS = (  # noqa: SIM905
    "parser lexer cache socket index router queue schema logger timer buffer mailer ledger planner "
    "sampler scanner tracer vault worker zipper binder cursor driver emitter finder gauge hasher "
    "importer joiner keeper loader mapper namer opener packer quoter"
).split()


def like_codex(item):
    """Codex sends items back without their ids or status."""
    return [{key: value for key, value in item.items() if key not in ("id", "status")}]


CLIENTS = {
    "chat": (chat, {}, False),
    "chat, reasoning required": (chat, {}, True),
    "messages": (messages, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, True),
    "responses": (responses, {}, False),
    "responses, stored": (responses, {"store": True}, False),
    "responses, no ids": (responses, {"reshape": like_codex}, False),
    "responses, reasoning required": (responses, {}, True),
    "responses, chained": (responses, {"chain": True}, False),
    "responses, chained, reasoning required": (responses, {"chain": True}, True),
    "chat, thinking blocks": (chat, {}, True),
    "ollama": (ollama, {}, False),
    "gemini": (gemini, {}, False),
}
RARER = ("chat", "responses, stored", "responses, chained, reasoning required")


class Task:
    """An agent at work. Each healthy step reads another file, and gets another result."""

    def __init__(self, agent, upstream):
        self.agent, self.upstream, self.turns, self._words = agent, upstream, 0, iter(WORDS)
        self.attempts = []
        """Each turn's first request, and the one that its reply came from, unless it was halted."""

    def turn(self, *script):
        self.upstream.play(*script)
        self.turns += 1
        first = len(self.upstream.asked)
        action = (self.agent.turn().info or {}).get("action")
        attempts = self.upstream.asked[first:]
        self.attempts.append((attempts[0], None if action == "halt" else attempts[-1]))
        return action

    def step(self, *before):
        """The model makes these attempts, and then a good one."""
        word = next(self._words)
        good = Say(f"Opening {word}.", f"Next is {word}.", [("read", {"path": f"src/{word}.py"})])
        action = self.turn(*before, good)
        assert [name for _, name, _ in self.agent.calls] == ["read"]
        assert self.agent.text.endswith(good.text)
        self.agent.answer(f"def {word}():\n    return '{word[::-1]}'")
        return action

    def repeat_until_blocked(self):
        """The model repeats one call until it is refused, and then does something else."""
        actions = []
        while "block" not in actions:
            assert len(actions) < 12, actions
            other = Say("Reading the makefile.", "Change course.", [("read", {"path": "Makefile"})])
            actions.append(self.turn(Say("", "Once more.", [STUCK]), other))
            self.agent.answer(
                "deploy: build" if actions[-1] == "block" else "Error: no rule to make 'deploy'."
            )
        assert [name for _, name, _ in self.agent.calls] == ["read"]
        return actions


@pytest.mark.sampled
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(
    "client", [pytest.param(name, marks=[pytest.mark.slow] * (name in RARER)) for name in CLIENTS]
)
def test_each_request_starts_with_the_one_before(client, stream, upstream, start):
    proxy = start(halt="stop")  # So that every client keeps the halted turns.
    api, fields, upstream.memory["needs_reasoning"] = CLIENTS[client]
    upstream.memory["thinking_blocks"] = "thinking blocks" in client
    task = Task(api.Agent(proxy.url, stream=stream, **fields), upstream)
    agent = task.agent
    in_reasoning, in_text = Say("", LOOP), Say(LOOP, "Let me explain.")

    assert [task.step(), task.step()] == [None, None]
    assert task.step(in_reasoning) == "resume"
    assert task.step() is None
    assert task.step(in_text) == "resume"
    assert "advise" in task.repeat_until_blocked()
    assert task.step() is None
    assert task.step(in_text, in_reasoning) == "resume"
    for looped in (in_reasoning, in_text):
        assert task.turn(looped) == "halt"
        assert not agent.calls
        assert "[loopbreak]" in agent.text
        agent.tell(f"Leave that, and go on from step {task.turns}.")
        assert task.step() is None
    assert task.turn(in_text, Say("Half of it is done.", "Time to report.")) == "resume"
    agent.tell("Good. Do the other half.")
    while task.turns < TURNS:
        assert task.step() is None

    assert upstream.problems == []
    assert len(upstream.asked) == TURNS + 10
    for number, ((first, answered), (following, _)) in enumerate(itertools.pairwise(task.attempts), 1):
        # A note may be appended to the last message of a halted request.
        before = api.history(answered) if answered else api.history(first)[:-1]
        after = api.history(following)
        if "You have made this call" in str(after[-1]):  # A new note may fold the repeated turns.
            before = before[: next(at for at, each in enumerate(before) if "Once more." in str(each))]
        assert after[: len(before)] == before, f"turn {number}"
        assert len(after) > len(before)
    last = str(api.history(upstream.asked[-1]))
    assert LOOP[: len(LOOP) // 50] not in last, "the looped text went back upstream"
    assert not proxy.stats()["internal_errors"]


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_a_legacy_prompt_is_continued_after_one_copy(stream, upstream, proxy):
    """Completions has no turns, so its conversation is one prompt that grows."""

    def reply(text):
        head = {"object": "text_completion", "created": 1, "model": "m"}
        if not stream:
            body = head | {"id": "cmpl-1", "choices": [{"index": 0, "text": text, "finish_reason": "stop"}]}
            return Raw(
                [httpx.Response(200, json=body).content], headers=[("content-type", "application/json")]
            )
        choices = [{"index": 0, "text": piece} for piece in Say().split(text)]
        choices.append({"index": 0, "text": "", "finish_reason": "stop"})
        return Raw([*(chat.chunk(None, **head, choices=[each]) for each in choices), b"data: [DONE]\n\n"])

    client, prompt = chat.Agent(proxy.url).client, "Notes:"
    for turn, word in enumerate(WORDS[:TURNS]):
        loops = turn % 10 == 4
        upstream.asked.clear()
        upstream.play(*[reply(LOOP)] * loops, reply(f" Then the {word}."))
        found = client.completions.create(model="m", prompt=prompt, stream=stream)
        text = "".join(choice.text for chunk in (found if stream else [found]) for choice in chunk.choices)
        assert text.endswith(f" Then the {word}.")
        prompts = [asked.json["prompt"] for asked in upstream.asked]
        assert prompts[0] == prompt
        assert len(prompts) == 1 + loops
        if loops:
            assert prompts[1].startswith(prompt + LOOP[:20])
            assert len(prompts[1]) < len(prompt) + len(LOOP) // 50
        prompt += f" Then the {word}."
