"""Named tenants, and their daily budgets."""

from datetime import UTC, datetime

import httpx
import pytest

from loopbreak.budget import ledger
from loopbreak.settings.load import load_settings
from loopbreak_detectors import ConfigError
from tests.admin.helpers import api
from tests.budget.helpers import ask, statuses
from tests.cli.test_control import run
from tests.support.upstream import LOOP, Say

TENANTS = {
    "ci": {"keys": ["ci-key-one", "ci-key-two"], "daily_budget": {"requests": 2}},
    "lab": {"mode": "watch"},
}


@pytest.fixture
def proxy(start):
    return start(tenants=TENANTS, tenant_header="x-team")


def test_its_keys_share_a_daily_budget_which_the_operator_can_change(upstream, proxy, monkeypatch):
    assert [ask(proxy, "", f"ci-key-{each}").status_code for each in ("one", "two", "one")] == [200, 200, 400]
    assert ask(proxy, "", "another").status_code == 200 and proxy.events(1)[0]["tenant"] == "ci"
    run("set", "daily_budget.requests=3", "-c", "tenant:ci", url=proxy.origin)
    assert statuses(proxy, 2, key="ci-key-one") == [200, 400]
    run("reset", "tenant:ci", url=proxy.origin)
    assert statuses(proxy, 4, key="ci-key-one") == [200, 200, 200, 400]
    assert "no tenant is named 'cj'" in run("reset", "tenant:cj", url=proxy.origin, status=1)
    tomorrow = type("Clock", (), {"now": lambda zone: datetime(2099, 1, 1, tzinfo=UTC)})
    monkeypatch.setattr(ledger, "datetime", tomorrow)
    assert ask(proxy, key="ci-key-one").status_code == 200


def test_a_header_names_only_a_tenant_with_no_keys(upstream, proxy):
    upstream.play(Say(LOOP))
    assert "loopbreak" not in ask(proxy, headers={"x-team": "Lab"}).json()
    assert (proxy.events(1)[0]["tenant"], proxy.events()[0]["mode"]) == ("lab", "watch")
    for key, team in (("another", "ci"), ("ci-key-one", "lab")):
        assert "loopbreak" in ask(proxy, key=key, headers={"x-team": team}).json()
    assert [each["tenant"] == "ci" for each in proxy.events(6)[1:]] == [False] * 3 + [True] * 2


def test_its_totals_need_the_admin_token(upstream, proxy):
    ask(proxy, key="ci-key-one")
    own = api(proxy, "/spend")["tenants"]["ci"]
    assert own["total"] == {"requests": 1, "input_tokens": 100, "output_tokens": 10, "detections": 0}
    assert (own["today"]["used"]["requests"], own["today"]["limits"]["requests"]) == (1, 2)
    assert "ci, today  requests  1     2" in run("spend", url=proxy.origin)
    for path in ("/stats", "/metrics", "/loopbreak/api/spend"):
        assert '"ci"' not in httpx.get(proxy.origin + path, trust_env=False).text


@pytest.mark.parametrize(
    ("tenants", "problem"),
    [
        ({"a": {"mode": "watch"}}, "tenants.a: needs keys"),
        ({"a": {"keys": ["one-key"]}, "b": {"keys": ["one-key"]}}, "also a key of 'a'"),
        ({"a": {"keys": ["one-key"], "daily_budget": {"tokens": -1}}}, "tenants.a.daily_budget.tokens"),
        ({"a": {"keys": ["one-key"], "judge": {"upstream": "none"}}}, "tenants.a.judge.upstream"),
    ],
)
def test_a_mistake_is_named_and_no_key_is_shown(tenants, problem):
    with pytest.raises(ConfigError, match=problem) as caught:
        load_settings({"tenants": tenants}, environ={})
    assert "one-key" not in str(caught.value)


def test_keys_can_come_from_a_file(tmp_path):
    (tmp_path / "keys").write_text("# The build farm\nkey-a\nkey-b\n")
    settings = load_settings(environ={"LOOPBREAK_TENANTS__CI__KEYS_FILE": str(tmp_path / "keys")})
    assert [key.get_secret_value() for key in settings.tenants["ci"]["keys"]] == ["key-a", "key-b"]
