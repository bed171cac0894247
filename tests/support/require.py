"""What a test needs from the machine. CI has all of it, so there a lack is a failure."""

import os

import pytest


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
