"""One run, as each agent saves it. A run is a list of turns, and a turn a list of (command, result)."""

import json

import zstandard

from tests.cli.offline.samples import TASK, jsonl

SAYS, THINKS = "I will look.", "The file may be there."


def numbered(run):
    """Each turn's calls, as (id, arguments, result)."""
    return [
        [(f"c{turn}_{place}", {"command": command}, result) for place, (command, result) in enumerate(calls)]
        for turn, calls in enumerate(run)
    ]


def text(words):
    return [{"type": "text", "text": words}]


def chat_messages(run):
    messages = [{"role": "user", "content": TASK}]
    for calls in numbered(run):
        asked = [{"id": id, "function": {"name": "bash", "arguments": json.dumps(x)}} for id, x, _ in calls]
        messages.append({"role": "assistant", "content": SAYS, "reasoning": THINKS, "tool_calls": asked})
        messages += [{"role": "tool", "tool_call_id": id, "content": result} for id, _, result in calls]
    return messages


def dsh_event(kind, **data):
    return {"type": kind, "data": data}


def dsh_events(run, version=4):
    events = [{"type": "session", "version": version, "id": "s", "createdAt": 0, "cwd": "/"}]
    events += [
        dsh_event("turn/start"),
        dsh_event("user/message", content=text(TASK), source={"kind": "user"}),
    ]
    for calls in numbered(run):
        blocks = [{"type": "reasoning", "text": THINKS}, *text(SAYS)]
        blocks += [
            {"type": "tool-call", "id": id, "name": "bash", "arguments": json.dumps(x)} for id, x, _ in calls
        ]
        events.append(dsh_event("text-chunks", index=1, texts=list(SAYS)))
        events.append(dsh_event("assistant/message", message={"role": "assistant", "content": blocks}))
        events += [
            dsh_event("tool/call", callId=id, name="bash", arguments=json.dumps(x)) for id, x, _ in calls
        ]
        for id, _, words in calls:
            result = {"toolCallId": id, "content": text(words)}
            result = result if version else {"content": [result | {"type": "tool-result"}]}
            events.append(dsh_event("tool/result", message=result))
        events.append(events[-1] | {"surfaceOp": {"op": "replace", "start": 1, "end": 1}})
        events.append(dsh_event("step/end"))
    return events


def frames(events):
    return b"".join(zstandard.compress(jsonl([each]).encode()) for each in events)


def atif(run):
    steps = [{"source": "user", "message": text(TASK)}]
    for calls in numbered(run):
        asked = [{"tool_call_id": id, "function_name": "bash", "arguments": x} for id, x, _ in calls]
        seen = {"results": [{"source_call_id": id, "content": result} for id, _, result in calls]}
        said = {"source": "agent", "message": SAYS, "reasoning_content": THINKS}
        steps.append(said | {"tool_calls": asked, "observation": seen})
    return {"schema_version": "ATIF-v1.6", "steps": [x | {"step_id": n} for n, x in enumerate(steps, 1)]}


GEMINI = {"sessionId": "s", "projectHash": "p"}


def gemini_versions(run):
    """Each message in every state in which it is written."""
    yield {"id": "u", "timestamp": "t", "type": "user", "content": [{"text": TASK}]}
    for n, calls in enumerate(numbered(run)):
        said = {"id": f"g{n}", "timestamp": "t", "type": "gemini", "content": SAYS}
        said["thoughts"] = [{"subject": "", "description": THINKS}]
        asked = [{"id": id, "name": "bash", "args": x, "status": "scheduled"} for id, x, _ in calls]
        results = [
            {"functionResponse": {"id": id, "name": "bash", "response": {"output": x}}} for id, _, x in calls
        ]
        yield said
        yield said | {"toolCalls": asked}
        yield said | {"toolCalls": [each | {"status": "success", "result": results} for each in asked]}
        yield {"id": f"r{n}", "timestamp": "t", "type": "user", "content": results}
        yield {"id": f"i{n}", "timestamp": "t", "type": "info", "content": "An update is ready."}


def opencode(run, one_message=False):
    steps = []
    for calls in numbered(run):
        steps.append([{"type": "step-start"}, {"type": "reasoning", "text": THINKS}, *text(SAYS)])
        for id, arguments, result in calls:
            state = {"status": "completed", "input": arguments, "output": result}
            steps[-1].append({"type": "tool", "tool": "bash", "callID": id, "state": state})
    steps = [[part for step in steps for part in step]] if one_message else steps
    messages = [{"info": {"role": "user"}, "parts": text(TASK)}]
    messages += [{"info": {"role": "assistant"}, "parts": parts} for parts in [*steps, []]]
    return json.dumps({"info": {"id": "ses_1"}, "messages": messages}, indent=2)


def mini(messages):
    ending = {"role": "exit", "content": "LimitsExceeded"}
    return json.dumps({"messages": [*messages, ending], "trajectory_format": "mini-swe-agent-1.1"}, indent=2)


def responses(run):
    yield {"type": "message", "role": "user", "content": [{"type": "input_text", "text": TASK}]}
    for calls in numbered(run):
        output = [
            {"type": "reasoning", "summary": text(THINKS)},
            {"role": "assistant", "content": text(SAYS)},
        ]
        for id, arguments, _ in calls:
            output.append(
                {"type": "function_call", "call_id": id, "name": "bash", "arguments": json.dumps(arguments)}
            )
        yield {"object": "response", "output": output}
        yield from ({"type": "function_call_output", "call_id": id, "output": x} for id, _, x in calls)


def swe_agent(run):
    history = [each | {"is_demo": True} for each in chat_messages([[("ls", "a")]] * 9)]
    for message in chat_messages(run):
        history.append(
            message | {"tool_call_ids": [message.pop("tool_call_id")]}
            if message["role"] == "tool"
            else message
        )
        history[-1].pop("tool_call_id", None)
    return {"trajectory": [], "history": [each | {"agent": "main"} for each in history]}


def pi_events(run):
    messages = [{"role": "user", "content": TASK}]
    for calls in numbered(run):
        blocks = [{"type": "thinking", "thinking": THINKS}, *text(SAYS)]
        blocks += [{"type": "toolCall", "id": id, "name": "bash", "arguments": x} for id, x, _ in calls]
        messages.append({"role": "assistant", "content": blocks, "stopReason": "toolUse"})
        messages += [{"role": "toolResult", "toolCallId": id, "content": text(x)} for id, _, x in calls]
    events = [
        {"type": kind, "message": each} for each in messages for kind in ("message_start", "message_end")
    ]
    return [{"type": "agent_start"}, *events, {"type": "agent_end", "messages": messages}]


def codex_events(*items):
    events = [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}]
    for n, item in enumerate(items):
        events += [
            {"type": f"item.{state}", "item": item | {"id": f"item_{n}"}}
            for state in ("started", "completed")
        ]
    return events


def codex_command(command, output):
    return {"type": "command_execution", "command": f"/bin/bash -lc '{command}'", "aggregated_output": output}


LOGS = {
    "dsh": lambda run: jsonl(dsh_events(run)),
    "dsh 0, packed": lambda run: frames(dsh_events(run, version=0)),
    "ATIF": lambda run: json.dumps(atif(run), indent=1),
    "Gemini CLI, JSON": lambda run: json.dumps(
        GEMINI | {"messages": list({each["id"]: each for each in gemini_versions(run)}.values())}, indent=1
    ),
    "Gemini CLI, JSONL": lambda run: jsonl([GEMINI, *gemini_versions(run), {"$rewindTo": "g0"}]),
    "opencode": opencode,
    "opencode, one message": lambda run: opencode(run, one_message=True),
    "opencode, banner": lambda run: "Exporting session: ses_1\n" + opencode(run),
    "opencode, banner with no line end": lambda run: "Exporting session: ses_1" + opencode(run),
    "opencode, last words": lambda run: opencode(run) + "\nSession exported.\n",
    "mini-swe-agent": lambda run: mini(chat_messages(run)),
    "mini-swe-agent, Responses": lambda run: mini(responses(run)),
    "SWE-agent": lambda run: json.dumps(swe_agent(run), indent=2),
    "SWE-agent, attempts": lambda run: json.dumps({"attempts": [swe_agent(run)]}, indent=2),
    "pi": lambda run: jsonl(pi_events(run)),
    "pi, killed": lambda run: jsonl(pi_events(run)[:-1]),
    "pi, with warnings": lambda run: (
        "Warning: old\n" + jsonl(pi_events(run)).replace("\n", "\n[warn] slow\n", 3)
    ),
}
"""Each of these keeps all of a run."""
