"""Whatever a client does to its history, the upstream takes our version, and nothing removed comes back.

Each turn has a word of its own. A hidden attempt quotes the prompt before it, as models do.
"""

import copy
import itertools
import json
import re
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.proxy.helpers import SAME, STUCK, heeds, until
from tests.support.apis import APIS, both_forms
from tests.support.formats import chat, responses
from tests.support.upstream import LOOP, Raw, Say, refusal

WORD = re.compile(r"(?:prompt|reply|result|draft)\d+x")
TURNS = ["plain", "call", "hidden loop", "cut", "block", "switch"]
CHANGES = ["none", "redact prompt", "edit reply", "regenerate", "rewind", "fork", "other model", "prune"]


def as_text(history):
    return json.dumps(history, default=lambda call: call.model_dump())


class Conversation:
    """An agent, and the words that it has taken out of its history."""

    def __init__(self, agent, upstream, counted_ids):
        self.agent, self.upstream, self.counted_ids = agent, upstream, counted_ids
        self.numbers, self.starts, self.drafts = itertools.count(), [], {}

    def word(self, kind):
        return f"{kind}{next(self.numbers)}x"

    def call(self, name, arguments):
        return Say(calls=[(name, arguments, *[f"call_{next(self.numbers)}"] * self.counted_ids)])

    def take_turn(self, kind, prompt=None):
        agent = self.agent
        self.starts.append((len(agent.history), prompt := prompt or self.word("prompt")))
        agent.tell(f"Look at {prompt} now.")
        reply, draft = self.word("reply"), self.word("draft")
        self.drafts[draft] = reply
        final, quote = Say(f"It is {reply}."), f"About {prompt} and {draft}. "
        if kind in ("call", "block"):
            self.use_tools(prompt, repeat=kind == "block")
        hidden = Say(reasoning=quote + LOOP, truncated=True, delta=400)
        before = {"hidden loop": [hidden], "switch": [hidden] * 2, "cut": [Say(quote + LOOP, delta=400)]}
        self.ask(*before.get(kind, []), final)

    def use_tools(self, prompt, *, repeat):
        result = f"error: no {self.word('result')}"
        for _ in range(8 if repeat else 1):
            self.ask(self.call("look", {"at": prompt}), self.call("list", {"n": next(self.numbers)}))
            self.agent.answer(result)
            if self.agent.info:
                break

    def ask(self, *script):
        own = set(WORD.findall(sent := as_text(self.agent.history)))
        self.upstream.asked.clear()
        self.upstream.play(*script)
        self.agent.turn()
        # If a change cost an edit, the client's own copy of a cut Responses item is refused, then left out.
        theirs = [f"'{id}' not found" for id in re.findall(r'"id": "(rs_\w+)"', sent)]
        assert all(any(each in str(problem) for each in theirs) for problem in self.upstream.problems)
        self.upstream.problems.clear()
        # A draft that was cut belongs to the reply that followed it, whether or not the client saw it.
        allowed = own | {draft for draft, reply in self.drafts.items() if reply in own}
        assert own - set(self.drafts) <= set(WORD.findall(self.upstream.asked[0].body.decode())) <= allowed

    def change(self, kind, choice):
        agent, (start, prompt) = self.agent, self.starts[choice % len(self.starts)]
        if kind == "redact prompt":
            self.rewrite(prompt, "[removed]")
        elif kind == "edit reply":
            replies = re.findall(r"reply\d+x", as_text(agent.history))
            self.rewrite(replies[choice % len(replies)], self.word("reply"))
        elif kind in ("regenerate", "rewind", "fork"):
            whole = copy.deepcopy(agent.history), self.starts
            agent.history, self.starts = agent.history[:start], [e for e in self.starts if e[0] < start]
            again = kind == "regenerate" and prompt in as_text(whole[0])
            self.take_turn(TURNS[choice % len(TURNS)], prompt if again else None)
            if kind == "fork":
                agent.history, self.starts = whole
        elif kind == "other model":
            agent.fields["model"] = f"m{choice}"
        elif kind == "prune":
            agent.history = agent.history[start:]
            self.starts = [(at - start, each) for at, each in self.starts if at >= start]

    def rewrite(self, old, new):
        self.agent.history = json.loads(as_text(self.agent.history).replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("api", ["chat", "messages", "responses", "ollama"])
def test_in_long_conversations(start, upstream, api):
    """Gemini's SDK keeps the history to itself."""
    proxy = start(fallback={"model": "big"}, log_level="error")
    rounds = st.tuples(st.sampled_from(TURNS), st.sampled_from(CHANGES), st.integers(0, 30))

    @settings(
        derandomize=True,
        deadline=None,
        max_examples=20,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(rounds, min_size=4, max_size=8), st.booleans(), st.booleans(), st.booleans())
    def holds(rounds, stream, counted_ids, session):
        fields = {"extra_headers": {"x-loopbreak-session": "s1"}} if session and api != "ollama" else {}
        fields |= {"include": ["reasoning.encrypted_content"]} if api == "responses" else {}
        agent = APIS[api].Agent(proxy.url, key=uuid.uuid4().hex, stream=stream, **fields)
        agent.history.clear()
        conversation = Conversation(agent, upstream, counted_ids)
        for turn, change, choice in rounds:
            conversation.take_turn(turn)
            conversation.change(change, choice)
        conversation.take_turn("plain")

    holds()
    stats = proxy.stats()
    assert not stats["internal_errors"] and stats["recoveries"] > 20


IN_A_200 = Raw([b'data: {"error": {"code": 400, "message": "Too many tokens."}}\n\n'])


@pytest.mark.parametrize("error", [refusal(400), refusal(413), refusal(422), refusal(500), IN_A_200])
def test_if_the_upstream_refuses_our_version_the_clients_stands(upstream, proxy, error):
    upstream.play(heeds(Say("Done.")))
    agent = until(chat.Agent(proxy.url), "block")
    upstream.play(lambda asked: error if b"[loopbreak]" in asked.body else Say("Fine."))
    for turn in range(3):
        upstream.asked.clear()
        agent.tell(f"And question {turn}?")
        assert agent.turn().text == "Fine." and upstream.asked[-1].json["messages"] == agent.history[:-1]
    assert len(upstream.asked) == 1


def test_one_500_costs_no_older_edit(upstream, proxy):
    upstream.play(STUCK)
    agent = until(chat.Agent(proxy.url), "advise")
    agent.answer(SAME)
    for script in ([Say("Done.")], [refusal(500), Say("Fine.")], [Say("Good.")]):
        upstream.play(*script)
        agent.turn().tell(f"You said: {agent.text}")
    assert b"[loopbreak]" in upstream.asked[-1].body


def test_a_refusal_of_the_clients_own_version_costs_no_edit(upstream, proxy):
    upstream.play(heeds(Say("Done.")))
    agent = until(chat.Agent(proxy.url), "block")
    agent.tell("And then?")
    upstream.play(refusal(400, "No such model."))
    with pytest.raises(Exception, match="No such model"):
        agent.turn()
    upstream.play(Say("Fine."))
    assert agent.turn() and b"Not executed" in upstream.asked[-1].body


@both_forms
@pytest.mark.parametrize(
    "greeting", [[], [{"role": "assistant", "content": "Hello."}]], ids=["new", "greeted"]
)
def test_a_mended_response_is_continued_from_what_the_client_got(upstream, proxy, stream, greeting):
    upstream.play(Say("Let me see. " + LOOP), Say("It is 42."), Say("Good."))
    agent = responses.Agent(proxy.url, stream=stream, chain=True)
    agent.history[:0] = greeting
    agent.turn().tell("Why?")
    assert agent.turn().text == "Good." and not upstream.problems
    seen = json.dumps(upstream.memory["responses"][upstream.asked[-1].json["previous_response_id"]][1])
    assert "It is 42." in seen and seen.count("I should check") <= 3
