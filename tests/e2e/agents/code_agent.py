"""A smolagents CodeAgent, run by that library's own Python: code_agent.py streamed|unstreamed TASK."""

import json
import sys
from pathlib import Path

from smolagents import CodeAgent, LogLevel, OpenAIModel, tool

written = []
actions = []


@tool
def write(line: str) -> None:
    """Add a line to the report.

    Args:
        line: The text to add.
    """
    written.append(line)


def end_action(step):
    actions.append(written.copy())
    written.clear()


def main(form, task):
    options = {"max_steps": 2, "step_callbacks": [end_action], "verbosity_level": LogLevel.ERROR}
    agent = CodeAgent([write], OpenAIModel("mock"), stream_outputs=form == "streamed", **options)
    try:
        print(agent.run(task))
    finally:
        (Path.home() / "actions.json").write_text(json.dumps(actions))


if __name__ == "__main__":
    main(*sys.argv[1:])
