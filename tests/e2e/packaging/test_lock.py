import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.shared import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [line for name, lines in EXTRAS.items() if name != "dev" for line in lines]


def pins(lock):
    """Fails on a line that is not NAME==VERSION, such as an index's address or a path."""
    found = {}
    for line in (ROOT / lock).read_text().splitlines():
        if not line.startswith("#"):
            pin = Requirement(line)
            (exact,) = pin.specifier
            assert exact.operator == "=="
            found.setdefault(pin.name, set()).add(exact.version)
    return found


@pytest.mark.parametrize(
    ("lock", "more"), [("requirements.lock", []), ("requirements-dev.lock", EXTRAS["dev"])]
)
def test_the_lock_meets_every_declared_dependency(lock, more):
    locked = pins(lock)
    for wanted in map(Requirement, PROJECT["dependencies"] + FOR_USERS + more):
        if wanted.name != PROJECT["name"]:
            versions = locked.get(canonicalize_name(wanted.name))
            assert versions and all(v in wanted.specifier for v in versions), f"{wanted}: run .ci/lock"


def test_the_tests_run_on_the_versions_that_ship():
    assert pins("requirements.lock").items() <= pins("requirements-dev.lock").items(), "run .ci/lock"
