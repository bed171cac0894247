import contextlib

import pytest

from loopbreak.control import overrides as module
from loopbreak.control.overrides import Controls
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.store import learned_fixes as fixes_module
from loopbreak.store.base import StoreError
from loopbreak.store.learned_fixes import Fixes
from loopbreak_detectors import ConfigError
from tests.store.helpers import opened, until
from tests.support.redis import RedisServer, needs_redis


@pytest.fixture
async def replica(tmp_path, monkeypatch):
    """Starts one more replica's controls, with `profile` added for the tests."""
    monkeypatch.setattr(module, "POLL_SECONDS", 0.02)
    async with contextlib.AsyncExitStack() as stack:

        async def start(place=tmp_path / "store.db", **given):
            settings = Settings(**given)
            profiles = Profiles(settings)
            controls = Controls(await stack.enter_async_context(opened(place)), profiles, settings)
            await controls.start()
            stack.push_async_callback(controls.close)
            controls.profile = lambda conversation="": profiles.get("", controls.overrides(conversation))
            return controls

        yield start


def budget(controls, conversation=""):
    return controls.profile(conversation).behaviour.retry.budget


async def test_a_conversations_setting_beats_everyones_at_every_replica(replica):
    one, other = await replica(), await replica()
    assert one.overrides("a") == ()
    await one.set({"retry": {"budget": 5}, "halt": "error"})
    await other.set({"retry": {"budget": 7}}, "a")
    await until(lambda: budget(one, "a") == 7)
    for each in (one, other, await replica()):
        assert (budget(each, "a"), budget(each, "b"), each.profile("a").behaviour.halt) == (7, 5, "error")


async def test_an_unsaved_change_lapses_to_the_saved_one(replica, monkeypatch):
    monkeypatch.setattr(module, "UNSAVED_SECONDS", 1)
    controls = await replica()
    await controls.set({"retry": {"budget": 5}})
    assert await controls.save() == ["retry.budget"]
    await controls.set({"Retry": {"BUDGET": 7}})
    assert budget(controls) == 7
    await until(lambda: budget(controls) != 7)
    assert budget(controls) == 5
    await controls.unset(["retry"])
    assert budget(controls) == 2


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"hook_cmd": "true"}, "hook_cmd: can be set only at start-up"),
        ({"Upstream": "http://127.0.0.1:1"}, "upstream: can be set only at start-up"),
        ({"admin_token_file": "x"}, "only at start-up"),
        ({"fallback": {"upstream": "http://127.0.0.1:1"}}, "no upstream is named"),
        ({"mdoe": "watch"}, "did you mean 'mode'"),
        ({"mode": "watch", "retry": {"budget": 99}}, "retry.budget"),
        ({"messages": {"MSG_HALT": "{nope}"}}, "placeholder"),
    ],
)
async def test_a_wrong_change_is_refused_whole(replica, table, cause):
    controls = await replica()
    with pytest.raises(ConfigError, match=cause):
        await controls.set(table)
    assert await (await replica()).current() == []


async def test_a_pause_beats_every_mode_and_resume_restores_it(replica):
    controls = await replica()
    await controls.set({"mode": "watch"}, "a")

    def modes():
        return [controls.profile(each).behaviour.mode for each in "ab"]

    await controls.pause()
    assert modes() == ["off", "off"]
    with pytest.raises(ConfigError, match="all conversations are paused"):
        await controls.resume("a")
    await controls.resume()
    await controls.pause("b")
    assert modes() == ["watch", "off"]
    await controls.resume("b")
    assert modes() == ["watch", "enforce"]


async def test_disable_reaches_a_tools_own_action_and_enable_undoes_it(replica):
    own = {"tool_loop": {"action": "block"}}
    controls = await replica(rules={"tool_loop": {"action": "advise"}}, tools={"bash": {"rules": own}})
    await controls.disable("TOOL-LOOP")
    assert not controls.profile().config.enabled("tool_loop")
    await controls.enable("tool_loop", "a")
    assert controls.profile("a").config.action("tool_loop") == "advise"
    assert not controls.profile("b").config.enabled("tool_loop")
    await controls.enable("tool_loop")
    assert controls.overrides("b") == ()
    with pytest.raises(ConfigError, match="did you mean 'tool_loop'"):
        await controls.disable("tool_lop")


async def test_each_reset_has_a_fresh_id(replica):
    one, other = await replica(), await replica()
    await one.reset("a")
    first = await until(lambda: other.reset_id("a"))
    await other.reset("a")
    assert other.reset_id("a") not in ("", first)
    assert other.reset_id("b") == ""


async def test_a_replica_ignores_settings_that_do_not_fit_its_own(replica):
    one = await replica(upstreams={"big": {"url": "http://127.0.0.1:1/v1"}})
    await one.set({"fallback": {"model": "m", "upstream": "big"}})
    other = await replica()
    assert other.overrides("a") == ()
    assert "big" in other.ignored[""]
    await other.unset(["fallback"])
    assert other.ignored == {}


@needs_redis
async def test_controls_hold_while_the_store_is_down(replica, tmp_path):
    with RedisServer(tmp_path) as redis:
        controls = await replica(redis.url)
        await controls.set({"retry": {"budget": 5}})
    with pytest.raises(StoreError):
        await controls.set({"retry": {"budget": 6}})
    assert len(await controls.current()) == 1
    assert budget(controls) == 5


async def test_fixes_stay_within_their_tenant_and_its_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(fixes_module, "LIMIT", 3)
    async with opened(tmp_path / "store.db") as store:
        fixes = Fixes(store)
        await fixes.learn("b", "e0", "key = 'sk-Zq81xK0fT3mWv7Lp2Yd9' \ud800", "error")
        for n in range(5):
            await fixes.learn("a", f"e{n}", f"fix {n}", "error")
        assert [await fixes.recall("a", f"e{n}") for n in range(5)] == ["", "", "fix 2", "fix 3", "fix 4"]
        assert await fixes.recall("b", "e4") == ""
        assert (await fixes.recall("b", "e0")).startswith("key = '[redacted]")
        assert await fixes.clear(id=(await fixes.list("a"))[0]["id"]) == 1
        assert await fixes.clear("a") == 2
        assert [fix["tenant"] for fix in await fixes.list()] == ["b"]
