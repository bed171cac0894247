"""The Agent Trajectory Interchange Format, which Harbor and others write."""

from __future__ import annotations

from loopbreak.cli.offline.logs.base import Log, blocks_of, call, reply, said, text_of, unless_empty
from loopbreak.cli.offline.unread import checked
from loopbreak.dialects.base import Json, Unreadable
from loopbreak.dialects.wire import as_object, objects, string
from loopbreak_detectors import Message


def is_entry(entry: Json) -> bool:
    has_steps = any(step.keys() >= {"step_id", "source", "message"} for step in objects(entry.get("steps")))
    return has_steps or (string(entry.get("schema_version")).startswith("ATIF") and "steps" in entry)


class Atif(Log):
    def take(self, entry: Json, id: str = "") -> None:
        self.begin(id)
        self.model = self.model or string(as_object(entry.get("agent")).get("model_name"))
        copying = True
        for step in objects(entry.get("steps")):
            self.add(_messages(step))
            if step.get("source") == "agent" and (copying := copying and bool(step.get("is_copied_context"))):
                self.mark_as_copied()
        for number, inner in enumerate(objects(entry.get("subagent_trajectories")), 1):
            self.take(inner, string(inner.get("trajectory_id")) or f"sub-agent {number}")


def _messages(step: Json) -> list[Message]:
    source = step.get("source")
    if source in ("user", "system"):
        return [said("user" if source == "user" else "system", step.get("message"))]
    if source != "agent":
        raise Unreadable("has a step whose `source` is not system, user or agent")
    calls = [
        call(each.get("function_name"), each.get("arguments"), each.get("tool_call_id"))
        for each in objects(step.get("tool_calls"))
    ]
    turn = reply(text_of(blocks_of(step.get("message"))), string(step.get("reasoning_content")), calls)
    messages = unless_empty(checked([turn], {name: step.get(name) for name in ("message", "tool_calls")}))
    results = objects(as_object(step.get("observation")).get("results"))
    # A result may name no call, as when a terminal's screen follows several commands.
    named = [result.get("source_call_id") for result in results]
    unanswered = [each.id for each in calls if each.id not in named]
    shared = unanswered[: max(0, len(unanswered) - sum(not id for id in named))]
    ids = iter(unanswered[len(shared) :])
    for result in results:
        id, extra = result.get("source_call_id") or next(ids, ""), as_object(result.get("extra"))
        failed = extra.get("is_error") or extra.get("tool_result_is_error")
        messages.append(said("tool" if calls or id else "user", result.get("content"), id, failed=failed))
    return messages
