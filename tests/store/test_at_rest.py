"""What lies in the store and the event log after real traffic."""

import pytest

from tests.proxy.helpers import SAME, STUCK, until
from tests.support.formats import chat, responses
from tests.support.proxy import Proxy
from tests.support.upstream import LOOP, Say

SECRETS = ["hunter2horse", "tr0ub4dor", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "Zq81xK0fT3mWv7Lp2Yd9Rb4N"]
TEXT = (
    "DB_PASSWORD={} and postgres://app:{}@db/main\n-----BEGIN PRIVATE KEY-----\n{}\n"
    "-----END PRIVATE KEY-----\nsk-{}\n"
).format(*SECRETS)


def at_rest(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir()).decode(errors="replace")


@pytest.mark.parametrize("agent_of", [chat.Agent, lambda url: responses.Agent(url, chain=True)])
def test_no_secret_of_a_conversation_is_stored(upstream, tmp_path, agent_of):
    with Proxy(upstream.url, tmp_path) as proxy:
        agent = agent_of(proxy.url)
        agent.tell(TEXT)
        upstream.play(Say(reasoning=TEXT + LOOP), Say("Noted."))
        agent.turn().tell("Go on.")
        # A mask must not hide from the rules that these steps are the same.
        upstream.play(Say(calls=[("fetch_status", {"job": TEXT})]))
        until(agent, "halt", SAME + TEXT, turns=5)
    stored = at_rest(tmp_path)
    assert "DB_PASSWORD" in stored and not [secret for secret in SECRETS if secret in stored]


def test_a_long_conversation_is_not_copied_whole(upstream, tmp_path):
    with Proxy(upstream.url, tmp_path) as proxy:
        agent = responses.Agent(proxy.url, chain=True)
        agent.tell(" ".join(f"word{n}" for n in range(200_000)))
        upstream.play(STUCK)
        until(agent, "halt")
        upstream.play(Say(LOOP))
        agent = responses.Agent(proxy.url, chain=True)
        agent.tell(" ".join(f"word{n}" for n in range(200_000)))
        assert agent.turn().info
    assert "word100000" not in at_rest(tmp_path)
