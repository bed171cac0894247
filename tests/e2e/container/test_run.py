"""The image by itself, as `docker run` starts it."""

import pytest

from loopbreak import __version__
from tests.e2e.container.podman import IMAGE, IS_POSSIBLE, PROGRAMS
from tests.proxy.helpers import http
from tests.support.formats.chat import Agent
from tests.support.upstream import LOOP, Say, eventually

pytestmark = [
    pytest.mark.container,
    pytest.mark.needs(IS_POSSIBLE, f"needs root on Linux, and {', '.join(PROGRAMS)}"),
    pytest.mark.timeout(1200),
]
# The host's network is the test's own.
CONFINED = ("--pull=never", "--network=host", "--read-only", "--cap-drop=ALL")


@pytest.fixture
def serve(podman, upstream):
    """Starts a container named `proxy` with these arguments."""

    def serve(*arguments):
        podman(
            "run",
            "--detach",
            "--name=proxy",
            f"--env=LOOPBREAK_UPSTREAM={upstream.url}",
            *CONFINED,
            *arguments,
        )
        eventually(lambda: podman("logs", "proxy").count("listening on") or has_ended(), 120)

    def has_ended():
        return not podman.inspect("proxy")["State"]["Running"]

    return serve


def test_it_runs_the_demo_and_has_its_version_and_extras(podman):
    assert "output_loop: resume" in podman("run", "--rm", *CONFINED, IMAGE, "demo")
    assert podman.inspect(IMAGE)["Labels"]["org.opencontainers.image.version"] == __version__
    podman("run", "--rm", *CONFINED, "--entrypoint=python3", IMAGE, "-c", "import PIL.Image")


def test_flags_another_port_and_both_families_work_with_the_health_check_and_exec(podman, serve):
    serve("--env=LOOPBREAK_HOST=::", "--env=LOOPBREAK_PORT=9000", IMAGE, "--mode", "watch")
    eventually(lambda: podman.is_healthy("proxy"))
    with http() as client:
        assert all(client.get(f"http://{host}:9000/health").is_success for host in ("127.0.0.1", "[::1]"))
    assert "mode watch, store ok" in podman("exec", "proxy", "loopbreak", "control", "status")
    assert podman("exec", "proxy", "loopbreak", "report").startswith("loopbreak report, ")


def test_any_user_of_group_0_has_a_store(serve, upstream):
    serve("--user=1000730000:0", "--passwd=false", IMAGE)
    upstream.play(Say(LOOP), Say("Done."))
    assert Agent("http://127.0.0.1:8787/v1").turn().info["action"] == "resume"


@pytest.mark.parametrize("flag", ["--user=1234:1234", "--volume={}:/var/lib/loopbreak"])
def test_a_store_that_it_may_not_write_stops_it(podman, serve, tmp_path, flag):
    tmp_path.chmod(0o755)
    serve(flag.format(tmp_path), IMAGE)
    assert "cannot write /var/lib/loopbreak/store.db" in podman("logs", "proxy")
    assert podman("wait", "proxy") == "2"
