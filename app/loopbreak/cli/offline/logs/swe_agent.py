"""The trajectories of SWE-agent and of mini-swe-agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from loopbreak.cli.offline import bodies
from loopbreak.cli.offline.logs.base import Log, call, reply, said, unless_empty
from loopbreak.dialects.base import Json
from loopbreak.dialects.responses import items
from loopbreak.dialects.wire import as_object, objects, string, strings
from loopbreak_detectors import Message


def is_trajectory(entry: Json) -> bool:
    has_steps = any(step.keys() >= {"action", "observation"} for step in objects(entry.get("trajectory")))
    has_history = any(each.keys() >= {"role", "agent"} for each in objects(entry.get("history")))
    return has_steps or has_history or any(map(is_trajectory, objects(entry.get("attempts"))))


class _Trajectory(Log):
    """Both agents can take a command from a reply's text, and then give its output as a user's message."""

    _has_run = False

    def _add_step(self, entry: Json, command: object) -> None:
        for message in _read(entry):
            is_output, self._has_run = self._has_run and message.role == "user", False
            if message.role == "assistant" and string(command).strip() and not message.calls:
                self._has_run, ran = True, call("bash", {"command": command}, "")
                self.add([replace(message, text=string(entry.get("thought", message.text)), calls=(ran,))])
            else:
                self.add([replace(message, role="tool") if is_output else message])


class SweAgent(_Trajectory):
    """`history` is what the model saw. `trajectory` has the same steps, without the task."""

    def take(self, entry: Json, id: str = "") -> None:
        if attempts := objects(entry.get("attempts")):
            for number, attempt in enumerate(attempts, 1):
                self.take(attempt, f"attempt {number}")
            return
        self.begin(id)
        history = [each for each in objects(entry.get("history")) if not each.get("is_demo")]
        for message in history:
            ids = strings(message.get("tool_call_ids"))
            self._add_step(message | {"tool_call_id": ids[0]} if ids else message, message.get("action"))
        if not any(message.get("role") == "assistant" for message in history):
            for number, step in enumerate(objects(entry.get("trajectory"))):
                action = step.get("action")
                ran = call("bash", {"command": action} if isinstance(action, str) else action, str(number))
                self.add([reply(string(step.get("thought") or step.get("response")), "", [ran])])
                self.add([said("tool", step.get("observation"), ran.id)])


def is_mini_trajectory(entry: Json) -> bool:
    is_named = string(entry.get("trajectory_format")).startswith("mini-swe-agent")
    return "messages" in entry and (is_named or "mini_version" in as_object(entry.get("info")))


class MiniSweAgent(_Trajectory):
    def take(self, entry: Json) -> None:
        self.begin()
        model = as_object(as_object(as_object(entry.get("info")).get("config")).get("model"))
        self.model = string(model.get("model_name"))
        for message in objects(entry["messages"]):
            extra = as_object(message.get("extra"))
            if extra.get("interrupt_type") == "FormatError":  # Only this entry keeps the reply at fault.
                whole = bodies.replies_in(as_object(extra.get("response")))
                self.add_discarded(unless_empty(whole or [reply(string(extra.get("model_response")))]))
            if message.get("role") != "exit":
                command = next((each.get("command") for each in objects(extra.get("actions"))), None)
                self._add_step({name: value for name, value in message.items() if name != "extra"}, command)


def _read(message: Json) -> Sequence[Message]:
    """Reads a Chat message, or a whole reply or an item of the Responses API."""
    if "role" not in message and isinstance(message.get("output"), list) and "call_id" not in message:
        return [items.read_turn(objects(message["output"]))]
    if "type" in message:
        return bodies.read_entry("responses", message)
    return bodies.read_message(message)
