"""A small agent that can read its working folder: agent.py TASK.

OPENAI_BASE_URL is all that sends it through loopbreak. It exits 1 if the proxy halted it.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import openai

TURNS = 30
READ: Any = {
    "type": "function",
    "function": {
        "name": "read",
        "description": "Read a file or list a folder. The working folder is '.'.",
        "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    },
}


def read(arguments: str) -> str:
    try:
        path = Path(json.loads(arguments)["path"]).resolve()
        if not path.is_relative_to(Path.cwd()):
            return "Error: that is outside the working folder"
        return "\n".join(sorted(os.listdir(path))) if path.is_dir() else path.read_text()[:20_000]
    except (OSError, ValueError, KeyError, TypeError) as error:
        return f"Error: {error}"


def run(task: str) -> str | None:
    """Why the task was not finished, or None."""
    client = openai.OpenAI(max_retries=8)  # The default of 2 gives up before a proxy has restarted.
    messages: list[Any] = [{"role": "user", "content": task}]
    for _ in range(TURNS):
        reply = client.chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=[READ])
        message = reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        if message.content:
            print(message.content)
        if not message.tool_calls:
            return None
        for call in message.tool_calls:
            print("read", call.function.arguments)
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": read(call.function.arguments)}
            )
    return f"No answer in {TURNS} turns."


if __name__ == "__main__":
    try:
        sys.exit(run(" ".join(sys.argv[1:])) if sys.argv[1:] else "usage: agent.py TASK")
    except openai.OpenAIError as error:
        sys.exit(f"The model call failed: {error}")
