"""A real redis-server, and the mark of a test that needs one."""

import shutil

import pytest

from rig.redis import RedisServer as RedisServer

needs_redis = pytest.mark.needs(shutil.which("redis-server"), "needs redis-server on PATH")
