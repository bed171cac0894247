"""Scripted models that loop inside an edit or a code action. Each answers from the request that it gets."""

from dataclasses import dataclass

from tests.support.upstream import Say

COPIES = 200
_NOT_SAMPLING = ("messages", "stream", "stream_options")


@dataclass
class Answer:
    """The right answer is `head`, `line` and `tail`. A loop repeats `line` up to the token limit."""

    task: str
    head: str
    line: str
    tail: str
    other: str
    """As right, but in other words from its start."""

    @property
    def right(self):
        return self.head + self.line + self.tail

    @property
    def looping(self):
        return self.head + self.line * COPIES

    def after(self, shown):
        """What follows this text, or the whole answer if the text is no start of one."""
        if self.right.startswith(shown):
            return self.right[len(shown) :]
        if self.looping.startswith(shown):
            return self.looping[len(shown) : self.looping.index("\n", len(shown) - 1) + 1] + self.tail
        return self.right


class Author:
    """A step for the upstream. It loops until it is shown a turn of its own, and then acts on its `habit`.

    continues: goes on exactly from that turn.
    lucky:     the same, but other sampling fields are enough to get the whole answer.
    restarts:  gives the right answer from its start.
    rewrites:  gives the other answer.
    loops:     loops again.
    healthy:   never loops.
    """

    def __init__(self, answer, habit):
        self.answer, self.habit = answer, habit
        self._first_sampling = None

    def __call__(self, asked):
        text = self._escape(asked.json)
        if text is None:
            return Say(self.answer.looping, truncated=True)
        for stop in asked.json.get("stop") or ():
            text = text.partition(stop)[0]
        return Say(text)

    def _escape(self, request):
        sampling = {name: value for name, value in request.items() if name not in _NOT_SAMPLING}
        self._first_sampling = self._first_sampling or sampling
        answer, shown = self.answer, self._own_turn(request["messages"])
        if self.habit == "healthy":
            return answer.right
        if shown is None:
            return answer.right if self.habit == "lucky" and sampling != self._first_sampling else None
        rest = answer.after(shown)
        replies = {"continues": rest, "lucky": rest, "restarts": answer.right, "rewrites": answer.other}
        return (replies | {"loops": None})[self.habit]

    def _own_turn(self, messages):
        """Its last turn since the task. The turns before that are examples that the agent made up."""
        for message in reversed(messages):
            content = message["content"]
            text = content if isinstance(content, str) else "".join(part["text"] for part in content)
            if message["role"] == "assistant":
                return text
            if self.answer.task in text:
                break
        return None
