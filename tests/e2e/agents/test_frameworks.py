"""Frameworks drop the `loopbreak` object, so a halt must make them raise."""

import pytest

from tests.e2e.agents.clients import Framework
from tests.e2e.agents.model import Tap

pytestmark = [pytest.mark.agents, pytest.mark.timeout(300)]
LIBRARIES = ["langchain chat", "langchain responses"]
LIBRARIES += ["pydantic-ai chat", "pydantic-ai responses", "pydantic-ai messages"]


@pytest.mark.parametrize("form", ["streamed", "whole"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_halt_is_raised(library, form, tmp_path, proxy, upstream):
    agent = Framework(tmp_path, f"{library} {form}")
    upstream.steps = [agent.shell("cat missing.txt")]
    with Tap(proxy.origin) as tap:
        agent.aim(tap.origin)
        status = agent.run("Read the file.")
    assert status == 1 and "loop_detected" in agent.output and "Answer:" not in agent.output, agent.output
    assert len(tap.turns) == 5 and not upstream.problems
