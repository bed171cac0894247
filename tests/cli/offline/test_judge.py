"""`loopbreak analyze` with a judge."""

import json
from pathlib import Path

from tests.cli.offline.samples import HISTORIES, TURNS
from tests.support.judge import CIRCLING, reworded, verdict
from tests.support.upstream import Say


def analyze(run, upstream, name, text, *options):
    Path(name).write_text(text)
    result = run("analyze", name, "--json", "--judge", "j", "--upstream", upstream.url, *options)
    return json.loads(result.stdout) | {"stderr": result.stderr}


def test_it_finds_what_no_rule_does(run, upstream):
    upstream.play(verdict("stuck"))
    Path("key").write_text("\ufeffthe-key\r\n")
    report = analyze(run, upstream, "reply.txt", CIRCLING, "--key-file", "key")
    assert ([each["rule"] for each in report["loops"]], report["verdicts"]) == (["judge"], {"stuck": 1})
    assert upstream.asked[0].headers["authorization"] == "Bearer the-key"
    assert run("analyze", "reply.txt").exit_code == 0


def test_it_lifts_a_stop_unless_it_talks_nonsense(run, upstream):
    history = HISTORIES["chat.json"](TURNS).replace("cat missing.cfg", "./deploy.sh")
    for answer, action in ((verdict("progressing"), "advise"), (Say("Hm."), "block")):
        upstream.play(answer)
        report = analyze(run, upstream, "log.json", history)
        assert [each["action"] for each in report["loops"]] == [action]
    assert report["verdicts"] == {"failed": 1} and "not what was asked for" in report["stderr"]


def test_long_reasoning_in_every_turn_costs_one_question(run, upstream):
    upstream.play(verdict("progressing"))
    history = []
    for turn in range(5):
        reply = {"content": f"Step {turn} is done.", "reasoning_content": reworded(turn, 110)}
        history += [{"role": "user", "content": f"Do step {turn}."}, {"role": "assistant"} | reply]
    assert analyze(run, upstream, "log.json", json.dumps(history))["verdicts"] == {"progressing": 1}


def test_logs_go_to_no_provider_by_default(run):
    Path("reply.txt").write_text("Too short to be asked about.")
    result = run("analyze", "reply.txt", "--judge", "j")
    assert result.exit_code == 2 and "--upstream" in result.stderr
