import pytest

from loopbreak_detectors import Message
from loopbreak_detectors.steps.results.error_fingerprint import fault_of
from loopbreak_detectors.steps.results.parse import result_of
from tests.detectors import formats
from tests.detectors.runs import Run, bash, call, read


def key(text, **more):
    return result_of(Message("tool", text, **more)).key


def failed(made, text):
    run = Run()
    run.step(made, text)
    return run.transcript().turns[-1].steps[0].failed


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("3 passed in 0.12s", "3 passed in 11.03s"),
        ("built in 950 ms", "built in 1m 3s"),
        ("real\t0m1.204s", "real\t0m0.987s"),
        ("2025-03-04T09:10:51.120Z ready", "2025-03-05T10:00:02.999Z ready"),
        ("[9:10:51] ready", "[14:01:02] ready"),
        ("started pid=51", "started pid=6012"),
        ("Process 51 was killed", "Process 77 was killed"),
        ('{"durationMs": 5, "request_id": "a1b2"}', '{"durationMs": 870, "request_id": "99ff"}'),
        ("<Foo object at 0x7f3a2c001d90>", "<Foo object at 0x7f11aa0bcd10>"),
        ("wrote /tmp/tmpa8x_91kq/out", "wrote /tmp/tmpzz01bbxy/out"),
        ("Error: refused (attempt 3)", "Error: refused (attempt 4)"),
        ("\x1b[31mno\x1b[0m", "no"),
        ("a<environment_details>\nCost: $0.10\n</environment_details>", "a"),
        ("took 1s\n" + "x\n" * 200_000 + "done in 2s", "took 10s\n" + "x\n" * 200_000 + "done in 31s"),
    ],
    ids=lambda text: text[:20],
)
def test_noise_is_masked(one, other):
    assert key(one) == key(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("7 failed, 83 passed in 1s", "6 failed, 84 passed in 1s"),
        ("45% done", "46% done"),
        ("Process 3 of 9", "Process 4 of 9"),
        ("copied 10 MB", "copied 12 MB"),
        ("30 seconds remaining", "20 seconds remaining"),
        ("5 steps, 2 minor", "6 steps, 2 minor"),
        ("order 5131 placed", "order 5132 placed"),
        ("loaded 0xdeae55b768", "loaded 0xdd884d9a14"),
        ("due 2025-03-04", "due 2025-03-05"),
        ("Exit code 1\n", "Exit code 2\n"),
        ("x\n" * 200_000 + "1" + "\nx" * 200_000, "x\n" * 200_000 + "2" + "\nx" * 200_000),
    ],
    ids=lambda text: text[:20],
)
def test_numbers_that_show_progress_are_kept(one, other):
    assert key(one) != key(other)


def test_a_changed_image_is_a_changed_result():
    assert key("shot", media=("a",)) == key("shot", media=("a",)) != key("shot", media=("b",))


@pytest.mark.parametrize("agent", formats.AGENTS)
def test_failure_in_each_agents_format(agent):
    run = Run()
    formats.run(run, agent, "ls x", "ls: cannot access 'x': No such file or directory", 2)
    formats.run(run, agent, "pytest", "E   assert 1 == 2\n1 failed in 0.1s", 1)
    formats.run(run, agent, "pytest -q", "4 passed, 0 failed in 0.1s")
    formats.run(run, agent, "cat a.py", "try:\n    go()\nexcept OSError:\n    log('fatal: no')\n" * 9)
    assert [step.failed for _, step in run.transcript().steps()] == [True, True, False, False]


@pytest.mark.parametrize(
    ("made", "text", "expected"),
    [
        (call("book"), '{"error": "no seats"}', True),
        (call("book"), '{"error": null, "seat": 4}', False),
        (call("book"), '{"success": false}', True),
        (call("book"), "Error: no seats", True),
        (call("book"), "⚠ no seats", True),
        (call("edit", path="a"), "Edit rejected: the search text was not found.", True),
        (bash("./x"), "Traceback (most recent call last):\n  ...\nKeyError: 1", True),
        (bash("./x"), "0 errors, 0 failed", False),
        (bash("find . x"), "find: paths must precede expression", True),
        (bash("pytest | tail"), '{"returncode": 0, "output": "2 failed, 1 passed"}', True),
        (bash("grep x f"), '{"returncode": 1, "output": ""}', False),
        (read("run.sh"), "#!/bin/sh\nmake\nexit 1", False),
        (read("app.log"), "ERROR disk full\n" * 200, False),
    ],
)
def test_failure_with_or_without_an_exit_code(made, text, expected):
    assert failed(made, text) is expected


ERRORS = {
    "tsc": "src/a.ts({n},5): error TS2322: Type '{t}' is not assignable to type 'number'.",
    "eslint": "/w/a.js\n  {n}:7  error  '{t}' is not defined  no-undef\n  1:1  warning  unused{n}  no-unused",
    "mypy": 'a.py:{n}: error: Name "{t}" is not defined  [name-defined]\nFound 1 error in 1 file',
    "python": 'Traceback (most recent call last):\n  File "a.py", line {n}, in f\n    x = {n}\nKeyError: {t}',
    "pytest": "E   assert {t}\ntests/a.py:{n}: AssertionError\n===== 1 failed in 0.{n}s =====",
    "rustc": "error[E0425]: cannot find `{t}`\n --> src/main.rs:{n}:5\n  |\n{n} |   let x = {n};\n  |   ^^^",
    "go": "./main.go:{n}:2: undefined: {t}",
    "gcc": "a.c:{n}:3: error: '{t}' undeclared\n   {n} |   y = {n};\n      |   ^",
    "maven": "[ERROR] /w/A.java:[{n},9] cannot find symbol {t}\n[INFO] Total time:  1.{n} s",
    "node": "TypeError: {t} is not a function\n    at f (/w/a.js:{n}:9)\n    at g{n} (node:internal:1:1)",
    "windows": "C:\\w\\a.cs({n},1): error CS0103: The name '{t}' does not exist",
    "lsp": "ERROR [{n}:4] Cannot find name '{t}'.",
}


@pytest.mark.parametrize("language", ERRORS)
def test_an_error_keeps_its_fingerprint_when_it_moves(language):
    def fault(n, t):
        return fault_of(Message("tool", ERRORS[language].format(n=n, t=t)))

    assert fault(12, "alpha").located == fault(345, "alpha").located
    assert fault(12, "alpha").key != fault(12, "beta").key
    assert "alpha" in fault(12, "alpha").quote


def test_a_fingerprint_ignores_order_but_not_the_number_of_errors():
    a, b = "a.py:1: error: one\n", "b.py:2: error: two\n"
    keys = [fault_of(Message("tool", text)).key for text in (a + b, b + a, a + a + b)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("wrap", ["{}", "<untrusted_context>\n{}\n</untrusted_context>"])
def test_gemini_clis_wrapping_is_no_part_of_a_result(wrap):
    def read(output, group):
        return result_of(Message("tool", wrap.format(f"Output: {output}\nProcess Group PGID: {group}")))

    first, second = (read("cat: a: No such file or directory\nExit Code: 1", group) for group in (71, 904))
    assert (first.key, first.exit_code, first.excerpt) == (second.key, 1, "cat: a: No such file or directory")
    assert read("(empty)", 5).empty
