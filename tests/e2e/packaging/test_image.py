"""Builds the image on its real base and runs it. Needs a Docker engine, and is skipped without one."""

import os
import shutil
import subprocess
import uuid

import pytest

from tests.support.shared import ROOT
from tests.support.upstream import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
CONFINED = ["--network", "none", "--read-only", "--tmpfs", "/tmp", "--cap-drop", "ALL"]


def docker(*arguments):
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def image():
    named = os.environ.get("DOCKER_HOST") or os.path.exists("/var/run/docker.sock")
    if not (named and shutil.which("docker")) or subprocess.run(["docker", "info"]).returncode:
        pytest.skip("needs a Docker engine")
    tag = f"loopbreak-test:{uuid.uuid4().hex}"
    docker("build", "--tag", tag, ROOT)
    yield tag
    docker("rmi", "--force", tag)


def test_the_image_runs_the_demo(image):
    assert "output_loop: resume" in docker("run", "--rm", *CONFINED, image, "demo")


def test_the_container_gets_healthy_without_root_and_stops_cleanly(image):
    flags = [*CONFINED, "--health-interval", "1s", "--env", "LOOPBREAK_UPSTREAM=http://127.0.0.1:9/v1"]
    container = docker("run", "--detach", *flags, image)
    try:
        eventually(lambda: docker("inspect", "-f", "{{.State.Health.Status}}", container) == "healthy", 90)
        assert docker("exec", container, "id", "-u") == "10001"
        docker("exec", container, "test", "-f", "/var/lib/loopbreak/store.db")
        docker("stop", container)
        assert docker("inspect", "-f", "{{.State.ExitCode}}", container) == "0"
    finally:
        docker("rm", "--force", "--volumes", container)
