"""Agents that apply the text of a reply: a loop leaves their work right or undone, and never spliced."""

import json

import pytest

from tests.e2e.agents.authors import COPIES, Answer, Author
from tests.e2e.agents.clients import Aider, Smolagents
from tests.e2e.agents.model import Tap
from tests.support.upstream import Say

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]

BEFORE = "def total(prices):\n    return sum(prices)\n"
HEAD, LINE = '"""Sums of money."""\n\n', "from decimal import ROUND_HALF_UP, Decimal\n"
TAIL = '\n\ndef total(prices):\n    return Decimal(sum(prices)).quantize(Decimal("0.01"), ROUND_HALF_UP)\n'
RIGHT = HEAD + LINE + TAIL
REWRITTEN = "def total(prices):\n    return round(sum(prices), 2)\n"
FENCE = f"{Aider.FILE}\n```python\n"
EDITS = {
    name: Answer("Round the total to cents.", start + HEAD, LINE, TAIL + end, start + REWRITTEN + end)
    for name, start, end in [
        ("whole", FENCE, "```\n"),
        ("diff", f"{FENCE}<<<<<<< SEARCH\n{BEFORE}=======\n", ">>>>>>> REPLACE\n```\n"),
    ]
}

REPORT = ["Stock report", "Apples: twelve crates in the cellar", "End of the list"]
OTHER_REPORT = ["Inventory", "12 crates of apples"]
CODE = Answer(
    task="Write the stock report.",
    head=f"Thought: I will write it line by line.\n<code>\nwrite({REPORT[0]!r})\n",
    line=f"write({REPORT[1]!r})\n",
    tail=f"write({REPORT[2]!r})\nfinal_answer('done')\n</code>",
    other=f"Thought: A list is shorter.\n<code>\nfor row in {OTHER_REPORT}:\n    write(row)\n"
    "final_answer('done')\n</code>",
)


@pytest.fixture
def run(start, upstream):
    """Runs an agent through a proxy, and returns its requests with the replies that it got."""

    def run(agent, author, mode):
        proxy = start(hold="reply") if mode == "held" else start()
        agent.stream = mode != "unstreamed"
        upstream.play(author)
        with Tap(proxy.origin) as tap:
            agent.aim(tap.origin)
            status = agent.run(author.answer.task)
        assert tap.asked, agent.output
        assert tap.asked[0].json.get("stream", False) == agent.stream
        assert status == 0 or "loop_detected" in agent.output, agent.output
        assert upstream.problems == []
        assert not proxy.stats()["internal_errors"]
        if author.habit == "healthy":
            assert exchanged(tap) == exchanged(upstream)
            assert proxy.events() == []
        return tap.asked

    return run


def exchanged(server):
    return [(each.path, each.body, each.reply) for each in server.asked]


def received(asked):
    """The text of a reply, and its finish reason."""
    if not asked.json.get("stream"):
        (choice,) = json.loads(asked.reply)["choices"]
        return choice["message"]["content"], choice["finish_reason"]
    chunks = [json.loads(line[6:]) for line in asked.reply.splitlines() if line.startswith(b"data: {")]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    return text, choices[-1]["finish_reason"]


def is_cut_short(asked, answer):
    """The reply is the good part of the first attempt, with no words of ours, and admits that it is cut."""
    text, finish = received(asked)
    assert finish == "length"
    assert text.startswith(answer.head.rstrip())
    assert answer.looping.startswith(text)
    assert text.count(answer.line) <= 2


# aider starts slowly, so the two formats share the cases between them.
@pytest.mark.parametrize(
    ("form", "mode", "habit", "expected"),
    [
        pytest.param(*case, id="-".join(case[:3]))
        for case in [
            ("diff", "streamed", "healthy", RIGHT),
            ("diff", "streamed", "continues", RIGHT),
            ("whole", "streamed", "restarts", RIGHT),
            ("diff", "streamed", "rewrites", BEFORE),
            ("whole", "streamed", "rewrites", BEFORE),
            ("whole", "streamed", "loops", BEFORE),
            ("whole", "unstreamed", "continues", RIGHT),
            ("diff", "unstreamed", "restarts", RIGHT),
            ("diff", "unstreamed", "rewrites", REWRITTEN),
            ("whole", "unstreamed", "loops", BEFORE),
            ("diff", "held", "continues", RIGHT),
            ("whole", "held", "lucky", RIGHT),
            ("whole", "held", "rewrites", REWRITTEN),
            ("diff", "held", "loops", BEFORE),
        ]
    ],
)
def test_aider_leaves_the_file_right_or_untouched(run, tmp_path, form, mode, habit, expected):
    agent = Aider(tmp_path, form)
    file = agent.work / Aider.FILE
    file.write_text(BEFORE)
    asked = run(agent, Author(EDITS[form], habit), mode)
    assert file.read_text() == expected, agent.output
    assert list(agent.work.glob("[!.]*")) == [file]
    if b"loop_detected" in asked[0].reply:
        # Its LiteLLM takes any error in a stream for a passing one. That resend is refused.
        assert len(asked) == 2 and b'"attempts"' not in asked[1].reply and expected == BEFORE
        return
    assert len(asked) == 1, "aider had to ask again"
    if expected == BEFORE:
        is_cut_short(asked[0], EDITS[form])


@pytest.mark.parametrize(
    ("mode", "habit"),
    [
        *[("streamed", habit) for habit in ("healthy", "continues", "restarts")],
        *[("unstreamed", habit) for habit in ("healthy", "continues", "lucky", "restarts", "rewrites")],
        *[("held", habit) for habit in ("continues", "rewrites")],
    ],
)
def test_smolagents_runs_one_whole_action(run, tmp_path, mode, habit):
    agent = Smolagents(tmp_path)
    asked = run(agent, Author(CODE, habit), mode)
    assert agent.actions == [OTHER_REPORT if habit == "rewrites" else REPORT], agent.output
    text, finish = received(asked[0])
    assert finish == "stop"
    assert "</code>" not in text


def test_smolagents_runs_nothing_of_a_streamed_action_that_was_rewritten(run, tmp_path):
    agent = Smolagents(tmp_path)
    assert len(run(agent, Author(CODE, "rewrites"), "streamed")) == 1
    assert "loop_detected" in agent.output and not any(agent.actions)


def alone(folder, upstream, mode, text):
    """What smolagents runs of a reply that hit the token limit, with no proxy."""
    agent = Smolagents(folder / "alone")
    agent.stream = mode == "streamed"
    upstream.play(Say(text, truncated=True), Author(CODE, "healthy"))
    agent.aim(upstream.origin)
    assert agent.run(CODE.task) == 0, agent.output
    return agent.actions[0]


@pytest.mark.parametrize("mode", ["streamed", "unstreamed"])
def test_smolagents_runs_nothing_of_an_endless_loop(run, tmp_path, upstream, mode):
    # It ignores the finish reason, closes the tag itself and runs whatever parses.
    unguarded = alone(tmp_path, upstream, mode, CODE.looping)
    assert unguarded == [REPORT[0], *[REPORT[1]] * COPIES]
    agent = Smolagents(tmp_path)
    assert len(run(agent, Author(CODE, "loops"), mode)) == 1
    assert "loop_detected" in agent.output and not any(agent.actions)


def test_smolagents_alone_runs_nothing_of_code_that_ends_inside_a_string(tmp_path, upstream):
    """The one case in which it runs more with the proxy, whose cut at the end of a line parses."""
    assert alone(tmp_path, upstream, "unstreamed", CODE.looping + CODE.line[:12]) == []
