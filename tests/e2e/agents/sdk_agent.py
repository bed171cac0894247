"""An agent on the OpenAI Agents SDK, run by that SDK's own Python: sdk_agent.py API TASK."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool, set_default_openai_api

HISTORY = Path.home() / "history.json"


@function_tool
def bash(command: str) -> str:
    """Run a shell command."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}\nExit code {done.returncode}"


async def main(api, task):
    set_default_openai_api(api)
    earlier = json.loads(HISTORY.read_text()) if HISTORY.exists() else []
    agent = Agent(name="fixer", model="mock", tools=[bash])
    # The SDK's own limit of 10 turns would end a loop before the proxy has to.
    result = Runner.run_streamed(agent, [*earlier, {"role": "user", "content": task}], max_turns=100)
    async for _ in result.stream_events():
        pass
    HISTORY.write_text(json.dumps(result.to_input_list()))
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
