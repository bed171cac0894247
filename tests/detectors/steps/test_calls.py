import json

import pytest

from loopbreak_detectors import Call
from loopbreak_detectors.steps.calls.classify import understand
from loopbreak_detectors.steps.calls.text_calls import written_call
from tests.detectors.runs import bash, call

PATCH = "*** Begin Patch\n*** Update File: src/a.py\n@@\n-a\n+b\n*** End Patch"


@pytest.mark.parametrize(
    ("command", "kind", "paths"),
    [
        ("cd d && ls", "read", ()),
        ("git status --short && git -C x diff | head -20", "read", ()),
        ("cd src && sed -n '1,50p' ./a.py", "read", ("src/a.py",)),
        ("nl -ba a.py | sed -n 5,9p", "read", ("a.py",)),
        ("head -n 20 'my file.txt' 2>/dev/null", "read", ("my file.txt",)),
        ("cat größe.txt", "read", ("größe.txt",)),
        ("echo 'a > b; rm x'", "read", ()),
        ("curl -s localhost:80/health", "read", ()),
        ("kubectl get pods", "run", ()),
        ("grep -rn -A 3 needle src | head", "search", ("src",)),
        ("find lib -name '*.py' | xargs wc -l", "search", ("lib",)),
        ("sed -i 's/a/b/' a.py", "edit", ("a.py",)),
        ("perl -pi -e 's/a/b/' a.py", "edit", ("a.py",)),
        ("echo x > f", "edit", ("f",)),
        ("cat >> notes.md <<'EOF'\nrm -rf /\nEOF", "edit", ("notes.md",)),
        ("cat <<EOF > b.py\nx\nEOF", "edit", ("b.py",)),
        ("ls | tee out.txt", "edit", ("out.txt",)),
        (f"apply_patch <<'EOF'\n{PATCH}\nEOF", "edit", ("src/a.py",)),
        ("python - <<EOF\nopen('a.py', 'w').write('x')\nEOF", "edit", ()),
        ("find . -name '*.pyc' -delete", "edit", ()),
        ("git checkout -- a.py", "edit", ()),
        ("bash -lc 'echo x > f'", "edit", ("f",)),
        ("ls && make", "run", ()),
        ("echo $(./deploy)", "run", ()),
        ("make > /dev/null 2>&1", "run", ()),
        ("curl -X POST localhost/jobs", "run", ()),
        ("git branch feature", "run", ()),
        ("sleep 1 && npm test", "run", ()),
        ("cat 'unclosed", "run", ()),
        ("sleep 2", "wait", ()),
        ("sleep 30 && ./status.sh", "wait", ()),
        ("gh run watch 12", "wait", ()),
        ("", "wait", ()),
    ],
)
def test_shell_commands_are_classed(command, kind, paths):
    action = understand(bash(command), {})
    assert (action.kind, action.paths) == (kind, paths)


@pytest.mark.parametrize(
    ("command", "check"),
    [
        ("cd app && timeout 60 uv run pytest -x | tail", "pytest"),
        ("python3 -m mypy .", "mypy"),
        ("npx tsc --noEmit", "tsc"),
        ("pnpm exec eslint .", "eslint"),
        ("CI=1 npm run build", "npm build"),
        ("cargo clippy", "cargo clippy"),
        ("./gradlew assemble", "gradlew"),
        ("ruby -c a.rb", "ruby"),
        ("npm install", ""),
        ("grep pytest Makefile", ""),
    ],
)
def test_build_tools_are_recognised(command, check):
    assert understand(bash(command), {}).check == check


@pytest.mark.parametrize(
    ("made", "kind", "paths"),
    [
        (call("exec_command", cmd="cat a.py", workdir="/w", yield_time_ms=10), "read", ("/w/a.py",)),
        (call("shell", command=["bash", "-lc", "rg x src"]), "search", ("src",)),
        (Call("apply_patch", PATCH), "edit", ("src/a.py",)),
        (call("write_stdin", session_id=1, chars=""), "wait", ()),
        (call("write_stdin", session_id=1, chars="y\n"), "run", ()),
        (call("wait_agent", targets=["a"]), "wait", ()),
        (call("wait", cell_id="3"), "wait", ()),
        (
            Call("exec", 'const r = await tools.exec_command({cmd: "cat \\"a.py\\""}); text(r)'),
            "read",
            ("a.py",),
        ),
        (Call("exec", "text(await tools.exec_command({ cmd: `pytest` }))"), "run", ()),
        (Call("exec", f"await tools.apply_patch({json.dumps(PATCH)})"), "edit", ("src/a.py",)),
        (Call("exec", 'text(await tools.write_stdin({session_id: 4, chars: ""}))'), "wait", ()),
        (Call("exec", "await clock.sleep(5000)"), "wait", ()),
        (call("read", path="./a.py", offset=5), "read", ("a.py",)),
        (call("edit", path="a.py", edits=[{"oldText": "a", "newText": "b"}]), "edit", ("a.py",)),
        (call("find", pattern="*.py", path="src"), "search", ("src",)),
        (call("ls", path="src"), "read", ("src",)),
        (call("write", filePath="a.py", content=""), "edit", ("a.py",)),
        (call("glob", pattern="*"), "search", ()),
        (call("Read", file_path="/a.py"), "read", ("/a.py",)),
        (call("Bash", command="git log", description="Look"), "read", ()),
        (call("Grep", pattern="x", path="."), "search", (".",)),
        (call("ScheduleWakeup", delaySeconds=60), "wait", ()),
        (call("Monitor", command="tail log"), "wait", ()),
        (call("TodoWrite", todos=[]), "other", ()),
        (call("str_replace_editor", command="view", path="a.py"), "read", ("a.py",)),
        (call("EditActionArguments", command="str_replace", path="a.py"), "edit", ("a.py",)),
        (call("ViewCode", files=[{"file_path": "a.py"}]), "read", ("a.py",)),
        (call("mcp__fs__file_read", path="a.py"), "read", ("a.py",)),
        (call("execute-tool", tool_name="web_search", params={}), "search", ()),
        (call("code_review", path="a.py"), "other", ("a.py",)),
        (call("search_replace", file_path="a.py", old_string="a", new_string="b"), "edit", ("a.py",)),
        (call("get_or_create_user", login="x"), "other", ()),
        (call("create_ticket", title="x"), "other", ()),
    ],
    ids=lambda value: value.name if isinstance(value, Call) else None,
)
def test_the_tools_of_known_agents_are_classed(made, kind, paths):
    action = understand(made, {})
    assert (action.kind, action.paths) == (kind, paths)


def test_settings_class_other_tools():
    assert understand(call("Peek", path="a"), {"peek": "read"}).kind == "read"
    assert understand(call("read", path="a"), {"read": "wait"}).kind == "wait"
    assert understand(call("box", command="echo x > f"), {"box": "run"}).kind == "edit"


def test_key_order_comments_and_descriptions_do_not_make_a_call_new():
    def key(made):
        return understand(made, {}).key

    assert key(Call("f", '{"a": {"x": 1, "y": 2}, "b": 1}')) == key(Call("f", '{"b":1,"a":{"y":2,"x":1}}'))
    assert key(bash("# Once more\nmake", description="Retry", timeout=9)) == key(bash("make # again"))
    assert key(bash("echo '# a'")) != key(bash("echo '# b'"))
    assert key(bash("make", workdir="a")) != key(bash("make", workdir="b"))
    assert key(call("create_issue", description="a")) != key(call("create_issue", description="b"))


@pytest.mark.parametrize(
    ("text", "name", "kind"),
    [
        ("THOUGHT: look.\n\n```bash\nls -la\n```", "bash", "read"),
        ("```mswea_bash_command\nsed -i s/a/b/ f\n```", "bash", "edit"),
        ("Reading.\n<read_file>\n<path>a.ts</path>\n</read_file>", "read_file", "read"),
        ("<execute_command><command>make</command></execute_command>", "execute_command", "run"),
        ("<execute_bash>\ngrep x f\n</execute_bash>", "execute_bash", "search"),
        ('<tool_call>{"name": "grep", "arguments": {"pattern": "x"}}</tool_call>', "grep", "search"),
        (
            "<tool_call>\n<function=read>\n<parameter=path>a</parameter>\n</function></tool_call>",
            "read",
            "read",
        ),
        ('<invoke name="write"><parameter name="path">a</parameter></invoke>', "write", "edit"),
        ("Thought: hm\nAction: search\nAction Input: cats", "search", "search"),
        ("Thought 2: hm\nAction 2: execute[cat a]", "execute", "read"),
        ('<think>Action: no</think>Action:\n{"name": "get_user", "arguments": {}}', "get_user", "read"),
        ('{"thought": "hm", "action": "click", "x": 1}', "click", "other"),
        ("```sql\nSELECT 1\n```", "sql", "read"),
    ],
)
def test_actions_written_as_text(text, name, kind):
    action = understand(written_call(text).call, {})
    assert (action.name, action.kind) == (name, kind)


@pytest.mark.parametrize(
    "text",
    ["All done.", "Use <b>bold</b> here.", "<attempt_completion><result>Done</result></attempt_completion>"],
)
def test_an_answer_is_no_action(text):
    assert written_call(text) is None


@pytest.mark.parametrize(
    "template",
    [
        '{"command": "%s", "env": {}}',
        '{"command": "%s", "env": {"LANG": "C"}}',
        '{"query": "%s", "filters": [{"field": "year"}]}',
        '{"action": {"type": "write"}, "content": "%s"}',
        '<save_note>{"memory": "%s", "tags": ["home"]}</save_note>',
    ],
)
def test_a_sentence_beside_a_nested_value_is_still_an_argument(template):
    assert written_call(template % "ls -la").call != written_call(template % "du -sh").call


@pytest.mark.parametrize(
    "template",
    ['{"analysis": "%s", "commands": [{"keystrokes": "ls"}]}', '{"memory": "%s", "action": [{"click": 3}]}'],
)
def test_commentary_beside_a_nested_action_is_no_part_of_it(template):
    assert written_call(template % "First try").call == written_call(template % "Second try").call
