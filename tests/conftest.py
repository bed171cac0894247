import collections
import contextlib
import gc
import hashlib
import os
import signal

import pytest

from tests.support.require import require
from tests.support.upstream import Upstream


def pytest_configure():
    # A background job ignores SIGINT, and so would every program that a test starts and sends it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leaves an eighth of a `sampled` test's cases, and 2 to 8, in the default run. The rest are slow."""
    sampled = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            sampled[item.function].append(item)
    for cases in sampled.values():
        # A hash mixes the values of all parameters, and picks the same cases on every machine.
        cases.sort(key=lambda case: hashlib.sha256(case.name.encode()).digest())
        for case in cases[min(8, max(2, len(cases) // 8)) :]:
            case.add_marker("slow")


def pytest_collection_finish():
    # Each collection of garbage would otherwise walk every SDK's classes and every test.
    gc.freeze()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        require(*mark.args)


def pytest_xdist_auto_num_workers(config):
    """Returns more than the cores, since many tests wait. A model, an agent or a build needs them all."""
    if (chosen := config.option.markexpr) in ("model", "agents", "container"):
        return 0
    return min((os.cpu_count() or 1) + (2 if "not slow" in chosen else 1), 8)


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def start(upstream, tmp_path):
    """Starts a proxy with these settings in front of `upstream`."""
    from tests.support.proxy import Proxy

    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            Proxy(settings.pop("upstream", upstream.url), tmp_path, **settings)
        )


@pytest.fixture
def proxy(start):
    return start()
