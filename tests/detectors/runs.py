"""Build agent histories, and play them against the policy as the proxy does."""

import json

from loopbreak.policy.history import holds_reply, on_reply, on_request
from loopbreak.settings.templates import Templates
from loopbreak_detectors import Call, Config, Mark, Message, Transcript
from loopbreak_detectors.history_rules import RULES

EVERYTHING = Config({rule.id: {"action": "block"} for rule in RULES})
LITERAL = Config(
    {
        rule.id: {"action": "block"} | ({"progress": False} if hasattr(rule.options(), "progress") else {})
        for rule in RULES
    }
)
AGENT = "You are an agent. Give one command or tool action a reply, and the environment will execute it."


def only(rule, **options):
    """A configuration with one history rule on."""
    return Config({each.id: {"action": "off"} for each in RULES} | {rule: options})


def call(name, **arguments):
    return Call(name, json.dumps(arguments))


def bash(command, **arguments):
    return call("bash", command=command, **arguments)


def edit(path, new):
    return call("edit", path=path, old="old", new=str(new))


def read(path, **arguments):
    return call("read", path=path, **arguments)


def note(verdict):
    return Templates({}).fill(verdict.detection.message, verdict.detection.values)


class Run:
    """One conversation. `log` has (turn, rule, action) for each verdict that people would see.

    A note on a result has the number of the turn that it follows. A blocked reply stays out of the history.
    """

    def __init__(self, config=None, task="Fix the bug.", *, system=AGENT, keeps_marks=True):
        self.config = config or Config()
        self.messages = [Message("system", system), Message("user", task)]
        self.marks, self.verdicts, self.log = [], [], []
        self.turn, self.now, self.keeps_marks = 0, 1000.0, keeps_marks
        self._before = []

    def transcript(self):
        return Transcript(list(self.messages), self.config, marks=list(self.marks), now=self.now)

    def step(self, calls, results="ok", *, text="", reasoning="", name="", **result):
        """The model proposes calls, and they run unless they are stopped. Returns whether they ran."""
        calls = [calls] if isinstance(calls, Call) else calls
        results = [results] * len(calls) if isinstance(results, str) else results
        calls = tuple(Call(c.name, c.arguments, f"c{len(self.messages)}.{n}") for n, c in enumerate(calls))
        answers = [Message("tool", r, call_id=c.id, **result) for c, r in zip(calls, results, strict=True)]
        return self.hidden_turn(Message("assistant", text, reasoning, calls, name=name), *answers)

    def say(self, text, answer, *, reasoning=""):
        """The model replies in text alone, and a user message follows."""
        return self.hidden_turn(Message("assistant", text, reasoning), Message("user", answer))

    def hidden_turn(self, reply, *answers):
        self.turn += 1
        transcript = self.transcript()
        held = bool(reply.calls) or holds_reply(transcript, self._before)
        verdicts = self._keep(on_reply(transcript, reply, held=held), len(self.messages))
        if any(verdict.action in ("block", "halt") for verdict in verdicts):
            return False
        self.messages += [reply, *answers]
        self._before = self._keep(on_request(self.transcript()), len(self.messages) - 1)
        return True

    def repeat(self, times, *arguments, **keywords):
        for _ in range(times):
            self.step(*arguments, **keywords)
        return self

    def turns(self, action):
        return [turn for turn, _, done in self.log if done == action]

    def _keep(self, verdicts, index):
        for verdict in verdicts:
            found = verdict.detection
            if self.keeps_marks:
                state = json.loads(json.dumps(found.state))
                self.marks.append(Mark(index, found.rule, verdict.action, self.now, found.incident, state))
            if verdict.action != "remember":
                self.log.append((self.turn, found.rule, verdict.action))
            self.verdicts.append(verdict)
        return verdicts
