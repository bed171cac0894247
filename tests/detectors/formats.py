"""How six agents run a shell command and wrap its output. `n` varies whatever changes from run to run."""

import json

from loopbreak_detectors import Call
from tests.detectors.runs import bash, call


def codex(command, output, code, n):
    text = f"Chunk ID: {n * 7919 + 0xABCDEF:x}\nWall time: 0.{n}72 seconds\nProcess exited with code {code}\n"
    return (
        call("exec_command", cmd=command),
        f"{text}Original token count: {15 + n}\nOutput:\n{output}",
        False,
    )


def codex_script(command, output, code, n):
    inner = {"chunk_id": f"{n * 7919 + 0xABCDEF:x}", "wall_time_seconds": n / 7, "exit_code": code}
    script = f"const r = await tools.exec_command({{cmd: {json.dumps(command)}}});\ntext(r);"
    text = f"Script completed\nWall time 0.{n} seconds\nOutput:\n\n{json.dumps(inner | {'output': output})}"
    return Call("exec", script), text, False


def pi(command, output, code, n):
    return bash(command), output + (f"\n\nCommand exited with code {code}" if code else ""), False


def opencode(command, output, code, n):
    return bash(command, description=f"Try {n}"), output or "(no output)", False


def claude_code(command, output, code, n):
    reminder = f"\n\n<system-reminder>\n{n} turns since the task list changed.\n</system-reminder>" * (n % 2)
    text = f"Exit code {code}\n{output}" if code else output
    return call("Bash", command=command, description=f"Try {n}"), text + reminder, bool(code)


def openai_agents(command, output, code, n):
    return (
        call("run_shell", command=command),
        "An error occurred while running the tool." if code else output,
        False,
    )


def mini_swe_agent(command, output, code, n):
    return bash(command), json.dumps({"returncode": code, "output": output}), False


AGENTS = [codex, codex_script, pi, opencode, claude_code, openai_agents, mini_swe_agent]


def run(history, agent, command, output, code=0):
    made, text, is_error = agent(command, output, code, history.turn)
    return history.step(made, text, is_error=is_error)
