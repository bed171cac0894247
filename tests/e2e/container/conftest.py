import ctypes
import tempfile
from pathlib import Path

import pytest

from tests.e2e.container.compose import Compose
from tests.e2e.container.podman import Podman, run
from tests.support.upstream import Upstream

HOST = "10.77.0.1"
"""Containers reach the test's servers at this address, which exists only in the test's own network."""
CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="session")
def built():
    # Podman refuses a long path, as pytest's folders have.
    with tempfile.TemporaryDirectory(prefix="podman-") as folder:
        # The layers have so many files that a disk may take a minute to delete them.
        run("mount", "--types=tmpfs", "--options=mode=711", "tmpfs", folder)
        try:
            podman = Podman(Path(folder))
            podman.build_images()
            yield podman
        finally:
            run("umount", "--lazy", folder)


@pytest.fixture
def podman(built):
    """Moves the test, and so all that it starts, to a new network that has no route out."""
    libc = ctypes.CDLL(None, use_errno=True)  # Python has these calls from 3.12 on.
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, f"cannot make a network namespace: error {ctypes.get_errno()}"
        try:
            run("ip", "link", "set", "lo", "up")
            run("ip", "address", "add", f"{HOST}/32", "dev", "lo")
            # A bridge's hardware address changes as containers come and go. Unless it announces that,
            # the others cannot reach it for half a minute.
            Path("/proc/sys/net/ipv4/conf/all/arp_notify").write_text("1")
            assert run("ip", "route") == ""
            yield built
        finally:
            try:
                built.remove_containers()
            finally:
                assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


@pytest.fixture
def upstream(podman):
    with Upstream(host=HOST) as server:
        yield server


@pytest.fixture
def compose(podman, upstream):
    with Compose(podman) as compose:
        compose.variables["LOOPBREAK_UPSTREAM"] = upstream.url
        yield compose
