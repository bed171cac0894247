"""Each kind of loop is cut, and each healthy look-alike is left alone."""

import pytest

from loopbreak_detectors import Config
from loopbreak_detectors.stream.watcher import scan
from tests.detectors.stream.cases import HEALTHY, LOOPS, OPENING, prose


def found(case, text=None, config=None):
    return scan(text or case.text, case.channel, prompt=case.prompt, config=config)


@pytest.mark.parametrize("name", LOOPS)
def test_loop_is_cut_before_its_end(name):
    case = LOOPS[name]
    ends = {detection.rule: detection.span.end for detection in found(case)}
    assert ends[case.rule] < len(case.text)


@pytest.mark.sampled
@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("shift", [0, 37, 90])
def test_healthy_text_passes_wherever_the_looks_fall(name, shift):
    case = HEALTHY[name]
    text = case.text if name.startswith("placeholder") else prose(shift) + "\n" + case.text
    assert found(case, text) == []


@pytest.mark.parametrize(
    "name", [name for name in HEALTHY if name.startswith(("asked", "requested r", "requested g", "a log"))]
)
def test_requested_repetition_is_cut_when_nobody_asked(name):
    case = HEALTHY[name]
    assert scan(case.text, case.channel)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "name", ["zero grid", "game map", "placeholder", "asked in digits", "asked in Chinese", "requested grid"]
)
def test_context_never_exempts(name):
    case = HEALTHY[name]
    middle = len(case.text) // 2
    unit = case.text[middle : middle + 1200]
    assert found(case, case.text[:middle] + unit * 200)


@pytest.mark.parametrize("name", ["paragraph", "near-copies", "pool on lines", "drifting word"])
def test_sensitivity_orders_the_cuts(name):
    case = LOOPS[name]
    text = case.text + case.text[len(OPENING) :]
    eager, balanced, safe = (
        found(case, text, Config(sensitivity=level))[0].span.end for level in ("eager", "balanced", "safe")
    )
    assert eager < balanced < safe
