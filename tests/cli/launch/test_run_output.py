"""What `loopbreak run` prints beside the agent: the dashboard's address, and the request log."""

import contextlib
import os
import pty
import re

import httpx

from tests.cli.launch.test_run import ended
from tests.cli.launch.test_run import launch as launch

AGENT = "import sys; print('started', file=sys.stderr); chat(); input(); print(os.environ)"
ADDRESS = r"loopbreak: dashboard at (http://127\.0\.0\.1:\d+/loopbreak/)"


def signs_in(address, token):
    with httpx.Client(base_url=address, trust_env=False) as browser:
        page, status = (
            browser.get(""),
            browser.get("api/status", headers={"authorization": f"Bearer {token}"}),
        )
    return "<html" in page.text and status.status_code == 200


def test_a_terminal_gets_the_address_with_a_token_and_no_request_line(launch):
    screen, terminal = pty.openpty()
    process = launch(AGENT, "--set=request_log=text", stderr=terminal)
    os.close(terminal)
    with open(screen, encoding="utf-8") as shown:
        address, token = re.fullmatch(
            ADDRESS + r" \(token for this run: (\S+)\)\n", shown.readline()
        ).groups()
        assert signs_in(address, token)
        status, output, _ = ended(process, "\n")
        rest = []
        with contextlib.suppress(OSError):  # This is how a terminal ends on Linux.
            while line := shown.readline():
                rest.append(line)
    assert status == 0 and token not in output
    assert len(rest) == 2 and rest[0] == "started\n" and "1 request" in rest[1]


def test_a_pipe_gets_the_request_log_and_no_token(launch):
    _, _, errors = ended(launch(AGENT, "--set=request_log=text"), "\n")
    first, started, request, _ = errors.splitlines()
    assert re.fullmatch(ADDRESS + r" \(to sign in, start the run with admin_token set\)", first)
    assert started == "started" and " outcome=ok " in request


def test_the_operators_own_token_signs_in_and_is_not_shown(launch):
    token = "the-operators-token-0123456789"
    process = launch(AGENT, env={"LOOPBREAK_ADMIN_TOKEN": token})
    assert signs_in(re.fullmatch(ADDRESS + "\n", process.stderr.readline())[1], token)
    assert ended(process, "\n")[0] == 0
