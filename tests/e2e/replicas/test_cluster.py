"""Three processes that share Redis, behind nginx with no sticky routing."""

import contextlib
import itertools
import json
import shutil
from types import SimpleNamespace

import httpx
import openai
import pytest

from tests.e2e.replicas.nginx import Nginx
from tests.support.formats.chat import Agent, chunk
from tests.support.proxy import ADMIN_TOKEN, ProxyProcess
from tests.support.redis import RedisServer
from tests.support.require import require
from tests.support.upstream import LOOP, Raw, Say, Upstream, eventually

pytestmark = pytest.mark.slow
FAILURE = "cat: settings.ini: No such file or directory"


@pytest.fixture
def cluster(upstream, tmp_path):
    require(shutil.which("redis-server"), "needs redis-server")
    with contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path))
        # With a generous store timeout, a busy test machine is not taken for an outage.
        env = {"LOOPBREAK_STORE": redis.url, "LOOPBREAK_TIMEOUTS__STORE": "20"}
        replicas = [stack.enter_context(ProxyProcess(upstream.url, tmp_path, env=env)) for _ in range(3)]
        nginx = stack.enter_context(Nginx(tmp_path, [replica.port for replica in replicas]))
        yield SimpleNamespace(redis=redis, replicas=replicas, nginx=nginx, url=nginx.url)


def call(server, method, path, **request):
    headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
    response = httpx.request(
        method, server.origin + path, headers=headers, trust_env=False, timeout=60, **request
    )
    return response.raise_for_status().json()


def stuck_model():
    """Loops in its text, repeats a failing call until it is blocked, loops in its reasoning, and ends."""
    ids = (f"call_{number:024}" for number in itertools.count())

    def bash(command):
        return Say(calls=[("bash", {"command": command}, next(ids))])

    ending = iter([bash("ls"), Say(reasoning=LOOP), bash("cat config/settings.ini"), Say("It is fixed.")])
    blocked = False

    def step(asked):
        nonlocal blocked
        last = asked.json["messages"][-1]
        blocked |= last["role"] == "tool" and not last["content"].startswith(FAILURE)
        return next(ending) if blocked else bash("cat settings.ini")

    return Say(LOOP), step


def converse(url, upstream, before_turn=lambda number: None):
    """Plays the whole conversation, and returns the action that each turn ended with."""
    upstream.play(*stuck_model())
    agent, actions = Agent(url), []
    for number in range(20):
        before_turn(number)
        actions.append((agent.turn().info or {}).get("action"))
        if not agent.calls:
            break
        command = json.loads(agent.calls[0][2])["command"]
        agent.answer(FAILURE if command == "cat settings.ini" else f"The output of {command}")
    assert (agent.text, upstream.problems) == ("It is fixed.", [])
    return actions


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The conversation through one process on SQLite."""
    with Upstream() as upstream, ProxyProcess(upstream.url, tmp_path_factory.mktemp("alone")) as proxy:
        actions = converse(proxy.url, upstream)
        stats = proxy.stats()
    assert {"resume", "advise", "block"} <= set(stats["detections"]["by_action"])
    histories = [asked.json["messages"] for asked in upstream.asked]
    for (*earlier, last), later in itertools.pairwise(histories):
        if "You have made this call" in later[-1]["content"]:
            continue  # A new note about a repeated call folds its turns.
        # Otherwise only the last message may gain a note, so the upstream's cache of the rest stays valid.
        same = later[len(earlier)]
        assert later[: len(earlier)] == earlier and same | {"content": ""} == last | {"content": ""}
        assert same["content"].startswith(last["content"])
    return SimpleNamespace(actions=actions, bodies=[asked.body for asked in upstream.asked], stats=stats)


def test_three_replicas_send_what_one_sends(cluster, upstream, alone):
    assert converse(cluster.url, upstream) == alone.actions
    assert [asked.body for asked in upstream.asked] == alone.bodies
    ports = cluster.nginx.served_by(len(alone.actions))
    assert set(ports) == {replica.port for replica in cluster.replicas}
    assert all(one != other for one, other in itertools.pairwise(ports))


def test_killing_the_replicas_that_made_the_edits_changes_nothing(cluster, upstream, alone):
    after_resume, after_block = alone.actions.index("resume") + 1, alone.actions.index("block") + 1

    def kill_the_last_one_used(number):
        if number in (after_resume, after_block):
            port = cluster.nginx.served_by(number)[-1]
            (process,) = (replica.process for replica in cluster.replicas if replica.port == port)
            process.kill()
            process.wait()

    assert converse(cluster.url, upstream, kill_the_last_one_used) == alone.actions
    assert [asked.body for asked in upstream.asked] == alone.bodies
    assert sum(replica.process.poll() is None for replica in cluster.replicas) == 1


def test_each_replica_shows_the_stats_and_events_of_all(cluster, upstream, alone):
    converse(cluster.url, upstream)
    expected = [alone.stats[key] for key in ("requests", "retries", "detections")]
    for replica in cluster.replicas:
        eventually(
            lambda r=replica: [r.stats()[key] for key in ("requests", "retries", "detections")] == expected
        )
        total = alone.stats["detections"]["total"]
        eventually(lambda r=replica, n=total: len(call(r, "GET", "/loopbreak/api/events")["events"]) == n)


def is_cut(server, upstream):
    upstream.play(Say(LOOP), Say("Done."))
    return Agent(server.url).turn().text != LOOP


def test_a_control_at_one_replica_holds_at_all(cluster, upstream):
    first, second, _ = cluster.replicas
    call(first, "POST", "/loopbreak/api/set", json={"settings": {"mode": "watch"}})
    for replica in cluster.replicas:
        eventually(lambda replica=replica: not is_cut(replica, upstream))
    call(second, "POST", "/loopbreak/api/unset", json={"keys": ["mode"]})
    for replica in cluster.replicas:
        eventually(lambda replica=replica: is_cut(replica, upstream))


def test_a_stream_flows_through_nginx_at_once_and_another_replica_can_stop_it(cluster, upstream):
    upstream.play(Raw([chunk({"role": "assistant", "content": "Hello"}), 600]))
    agent = Agent(cluster.url)
    with agent.client.chat.completions.create(model="m", messages=agent.history, stream=True) as stream:
        assert next(stream).choices[0].delta.content == "Hello"
        other = next(each for each in cluster.replicas if "loopbreak_requests_total 1" not in metrics(each))
        (live,) = eventually(lambda: call(other, "GET", "/loopbreak/api/streams")["streams"])
        call(other, "POST", f"/loopbreak/api/streams/{live['id']}/stop")
        with pytest.raises(openai.APIError, match="stopped_by_operator"):
            list(stream)
    eventually(lambda: upstream.asked[0].abandoned)
    assert cluster.nginx.served_by(1) != [other.port]


def metrics(replica):
    return httpx.get(replica.origin + "/metrics", trust_env=False).text


def test_traffic_flows_while_redis_is_down_and_edits_come_back_with_it(cluster, upstream):
    def wait_for_store(state):
        for replica in cluster.replicas:
            eventually(lambda replica=replica: call(replica, "GET", "/loopbreak/ready")["store"] == state)

    upstream.play(Say(LOOP), Say("Done."))
    earlier = Agent(cluster.url).turn()
    edited = upstream.asked[-1].json["messages"]
    assert len(edited) == 3

    cluster.redis.stop()
    upstream.play(Say("Hello."))
    assert [Agent(cluster.url).turn().text for _ in cluster.replicas] == ["Hello."] * 3
    wait_for_store("down")
    assert all(is_cut(replica, upstream) for replica in cluster.replicas)

    cluster.redis.start()
    wait_for_store("ok")
    upstream.play(Say("More."))
    earlier.tell("Go on.")
    earlier.turn()
    assert upstream.asked[-1].json["messages"][:3] == edited
    for replica in cluster.replicas:
        upstream.play(Say(LOOP), Say("Done."))
        assert Agent(replica.url).turn().info["action"] == "resume"
    eventually(lambda: cluster.replicas[0].stats()["requests"] == 11)  # Those of the outage too.
