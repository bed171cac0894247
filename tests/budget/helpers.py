import itertools

from tests.proxy.helpers import post
from tests.support.upstream import Say

LONG = "".join(f"Line {n} has the value {n * n * 7919 % 100003}.\n" for n in range(3000))
"""A healthy answer of about 24,000 tokens."""


def works():
    """A model that reads a new file on each turn. The scripted upstream reports 110 tokens for that."""
    numbers = itertools.count()
    return lambda asked: Say(calls=[("read", {"path": f"file{next(numbers)}.txt"})])


def work(agent, turns=20):
    """The number of turns that ended in a call."""
    for turn in range(turns):
        if not agent.turn().calls:
            return turn
        agent.answer(f"The text of file {turn}: {'abcdefgh'[turn % 8] * (turn + 3)}")
    return turns


def ask(proxy, session="s", key="key-1", headers=(), **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]} | fields
    own = {"authorization": f"Bearer {key}"} | ({"x-loopbreak-session": session} if session else {})
    return post(proxy, body, headers=own | dict(headers))


def statuses(proxy, count, **options):
    return [ask(proxy, **options).status_code for _ in range(count)]
