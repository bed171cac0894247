"""Our own work and waiting must delay nobody else, and be blamed on nobody else."""

import asyncio
import gc
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopbreak.dialects.cache import MessageCache
from loopbreak.exchange.checks import Checks
from loopbreak.exchange.watch import Watch
from loopbreak.proxy import body
from loopbreak.proxy.scheduler import Scheduler, Workload
from loopbreak.time_limit import TimeLimit
from tests.admin.helpers import ask
from tests.proxy.helpers import HELLO, http, post
from tests.store.helpers import opened
from tests.support.formats import chat
from tests.support.link import Link
from tests.support.proxy import free_port
from tests.support.redis import RedisServer, needs_redis
from tests.support.upstream import LOOP, Say, eventually


def long_history(name, turns=200):
    messages = [{"role": "user", "content": name}]
    for turn in range(turns):
        call = {
            "id": f"c{turn}",
            "type": "function",
            "function": {"name": "read", "arguments": f'{{"{name}": {turn}}}'},
        }
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"{name} has {turn} lines"})
    return messages


async def test_a_stall_of_ours_does_not_use_up_a_time_limit():
    async with TimeLimit(0.2):
        asyncio.get_running_loop().call_soon(time.sleep, 0.5)
        await asyncio.sleep(0.001)
        await asyncio.sleep(0.001)
    with pytest.raises(TimeoutError):
        async with TimeLimit(0.05):
            await asyncio.Event().wait()


async def test_long_jobs_run_one_at_a_time_small_ones_first_and_not_for_a_client_that_left():
    scheduler, done, go = Scheduler(MessageCache(0)), [], threading.Event()
    sizes = {"large": 3_000_000, "withdrawn": 1_100_000, "small": 1_200_000}
    loads = {name: Workload(scheduler, size) for name, size in sizes.items()}
    first = asyncio.create_task(Workload(scheduler, 0).step(go.wait, 100_000))
    jobs = {name: asyncio.create_task(loads[name].run(lambda name=name: done.append(name))) for name in sizes}
    jobs["reply"] = asyncio.create_task(Workload(scheduler, 0).step(lambda: done.append("reply"), 100_000))
    await asyncio.sleep(0)
    jobs["withdrawn"].cancel()
    first.cancel()
    assert await Workload(scheduler, 0).run(lambda: "short work does not wait") and not done
    await asyncio.wait([jobs["withdrawn"]])
    assert not first.done()  # Its thread still runs, so the request must not be touched.
    go.set()
    await asyncio.wait([first, *jobs.values()])
    assert done == ["reply", "small", "large"] and first.cancelled()
    scheduler.close()


async def test_short_jobs_let_the_event_loop_in_between():
    scheduler, order = Scheduler(MessageCache(0)), []
    runs = (Workload(scheduler, 0).run(lambda: (time.sleep(0.01), order.append("job"))) for _ in range(3))
    jobs = list(map(asyncio.create_task, runs))
    asyncio.get_running_loop().call_soon(order.append, "a stream")
    await asyncio.wait(jobs)
    assert order == ["job", "a stream", "job", "job"]


@pytest.fixture
def threads(monkeypatch):
    """Says which of the history's check and the reading of a reply ran off the event loop."""
    seen = []
    for owner, name in ((Checks, "of_history"), (Watch, "feed")):

        def noting(*arguments, name=name, own=getattr(owner, name)):  # noqa: B008
            if threading.current_thread().name.startswith("loopbreak-analysis"):
                seen.append(name)
            return own(*arguments)

        monkeypatch.setattr(owner, name, noting)
    return seen


def test_only_what_is_new_and_long_leaves_the_event_loop(proxy, upstream, threads):
    for turns, expected in ((200, ["of_history"]), (201, [])):
        threads.clear()
        assert ask(proxy, long_history("a", turns)).text == "Hello." and threads == expected
    upstream.play(
        Say(
            calls=[("write", {"text": random.Random(1).randbytes(150_000).hex()})],
            delta=10**6,
        )
    )
    assert len(ask(proxy).calls[0]["function"]["arguments"]) > 250_000 and "feed" in threads


@pytest.mark.slow
@needs_redis
@pytest.mark.parametrize("store", ["sqlite", "a distant redis"])
def test_in_a_burst_none_fails_and_no_edit_is_lost(start, upstream, tmp_path, store):
    with RedisServer(tmp_path) as redis, Link(redis.port, 0.05) as link, ThreadPoolExecutor(90) as pool:
        proxy = start(**{"store": f"redis://127.0.0.1:{link.port}/0"} if store != "sqlite" else {})
        upstream.strict = False
        upstream.play(Say(reasoning=LOOP), Say("Done."))
        agent = chat.Agent(proxy.url).turn()
        agent.tell("Go on.")
        bodies = [json.dumps(HELLO | {"messages": long_history(f"t{n}", 100)}).encode() for n in range(90)]
        answers, turns = [pool.submit(post, proxy, each) for each in bodies], 0
        while not all(each.done() for each in answers):
            agent.turn().history.pop()
            turns += 1
        assert {each.result().status_code for each in answers} == {200}
        own = [each.body for each in upstream.asked if b"Go on." in each.body]
        assert len(own) == turns and all(b"[loopbreak]" in each for each in own)
        assert (proxy.stats()["store_errors"], proxy.stats()["upstream_errors"]) == (0, {})


@needs_redis
async def test_waiting_for_a_connection_is_no_outage(tmp_path, monkeypatch):
    monkeypatch.setattr("loopbreak.store.redis.CONNECTIONS", 2)
    with RedisServer(tmp_path) as redis, Link(redis.port, 0.05) as link:
        async with opened(f"redis://127.0.0.1:{link.port}/0", timeout=1) as store:
            assert await asyncio.gather(*(store.get("s", ["k"]) for _ in range(80))) == [{}] * 80


@pytest.mark.parametrize("case", ["healthy", "new and long", "looping", "refused", "unreadable", "left"])
def test_a_finished_request_is_freed_without_a_collection(start, upstream, case):
    class Marked(bytes):
        alive = 0

        def __del__(self):
            Marked.alive -= 1

    async def read(*arguments, read=body.read):
        Marked.alive += 1
        return Marked(await read(*arguments))

    proxy = start(**{"upstream": f"http://127.0.0.1:{free_port()}/v1"} if case == "refused" else {})
    upstream.strict = False
    upstream.play(*[Say(LOOP)] * (case == "looping"), Say("Done. " * 9, pause=9 * (case == "left")))
    sent = HELLO | {
        "messages": {"new and long": long_history("a"), "unreadable": 7}.get(case, HELLO["messages"])
    }
    gc.disable()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(body, "read", read)
            if case == "left":
                with http() as client, client.stream("POST", proxy.url + "/chat/completions", json=sent):
                    pass
            else:
                assert post(proxy, sent).status_code == (502 if case == "refused" else 200)
            eventually(lambda: Marked.alive == 0, 5)
    finally:
        gc.enable()
