"""What a newcomer's search relies on. The direction of imports is checked by `lint-imports`."""

import ast
from collections import defaultdict

from tests.support.shared import ROOT

PACKAGES = [ROOT / "app" / "loopbreak", ROOT / "detectors" / "loopbreak_detectors"]


def type_names(source):
    """Classes, and aliases such as `Json = dict[str, Any]`."""
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                if name.lstrip("_")[:1].isupper() and not name.isupper():
                    yield name.lstrip("_")


def test_no_type_name_is_used_twice():
    places = defaultdict(list)
    for path in (path for package in PACKAGES for path in package.rglob("*.py")):
        for name in type_names(path.read_text(encoding="utf-8")):
            places[name].append(str(path.relative_to(ROOT)))
    assert {"Exchange", "Json"} <= set(places)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_the_tests_mirror_the_source():
    def folders(parent):
        return {path.name for path in parent.iterdir() if any(path.glob("**/*.py"))}

    assert folders(ROOT / "tests") - folders(PACKAGES[0]) == {"detectors", "docs", "e2e", "fuzz", "support"}
    assert folders(PACKAGES[0]) <= folders(ROOT / "tests")
