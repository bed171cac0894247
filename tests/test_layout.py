"""Where a newcomer looks for a test. The direction of imports is checked by `lint-imports`."""

from tests.support.shared import ROOT


def test_the_tests_mirror_the_source():
    def folders(parent):
        return {path.name for path in parent.iterdir() if any(path.glob("**/*.py"))}

    source, tests = folders(ROOT / "app" / "loopbreak"), folders(ROOT / "tests")
    assert tests - source == {"detectors", "docs", "e2e", "fuzz", "support"}
    assert source <= tests
