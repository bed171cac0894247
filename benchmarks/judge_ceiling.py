"""Score a proxy whose judge is always right, which measures what the rules refer to it.

    python -m benchmarks.judge_ceiling CORPUS... [--kind KIND...] [--scorer FILE] [--pause=0.1] [--pace=400]

The judge finds the case from the text that a question quotes, and answers by its label and onset.
Options that are not its own go to the scorer.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.history_accuracy import Json, read_lines
from loopbreak.dialects.chat.message import read
from tests.support.judge import flags_for, quoted, verdict
from tests.support.proxy import ProxyProcess, free_port
from tests.support.upstream import Asked, Say, Upstream


class Oracle:
    def __init__(self, cases: list[Json]) -> None:
        self._cases = cases
        self.questions: Counter[str] = Counter()
        """By the case's label and channel."""
        self._index: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for number, case in enumerate(cases):
            for at, message in enumerate(map(read, case.get("messages", ()))):
                self._index[at, (message.calls[0].arguments if message.calls else message.text)[:80]].append(
                    number
                )

    def __call__(self, asked: Asked) -> Say:
        case, place = self._find(quoted(asked), still_writing="still writing" in asked.body.decode()[-900:])
        self.questions[f"{case['label']} {case.get('channel', 'history')}"] += 1
        stuck = case["label"] == "loop" and place >= (case.get("onset") or 0)
        return verdict("stuck" if stuck else "progressing", "Take another way.")

    def _find(self, lines: list[Json], *, still_writing: bool) -> tuple[Json, int]:
        if still_writing:
            text = lines[-1].get("text") or lines[-1]["reasoning"]
            for case in self._cases:
                if text[:40] in case.get("text", "")[:2000] and (at := case["text"].rfind(text[-200:])) >= 0:
                    return case, at
            # A turn of a history, or a text in which something was masked.
            return {"label": "unknown"}, 0
        keys = (
            (each["n"], (each["calls"][0][1] if "calls" in each else each.get("text", ""))[:80])
            for each in lines
        )
        votes = Counter(number for key in keys for number in self._index.get(key, ()))
        return self._cases[votes.most_common(1)[0][0]], lines[-1]["n"]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("corpus", nargs="+", type=Path)
    parser.add_argument("--kind", nargs="+", help="take only the cases of these kinds")
    parser.add_argument("--scorer", type=Path, default=Path(__file__).with_name("score.py"))
    options, passed = parser.parse_known_args()
    cases = [case for path in options.corpus for case in read_lines(path)]
    cases = [case for case in cases if not options.kind or case.get("kind") in options.kind]
    oracle, port = Oracle(cases), free_port()
    with tempfile.TemporaryDirectory() as folder, Upstream(oracle) as judge:
        chosen = Path(folder, "cases.jsonl")
        chosen.write_text("".join(json.dumps(case) + "\n" for case in cases))
        with ProxyProcess(f"http://127.0.0.1:{port}/v1", Path(folder), *flags_for(judge)) as proxy:
            scorer = [
                sys.executable,
                options.scorer,
                chosen,
                "--url",
                proxy.url,
                "--upstream-port",
                str(port),
            ]
            subprocess.run([*scorer, *passed], check=True)
            stats = proxy.stats()
    healthy = [
        case.get("messages") or [{"role": "assistant"}] for case in cases if case["label"] == "healthy"
    ]
    turns = sum(message["role"] == "assistant" for messages in healthy for message in messages)
    counts = {"healthy_turns": turns, "questions": oracle.questions, "verdicts": stats["judge_questions"]}
    print(json.dumps(counts | {"internal_errors": stats["internal_errors"]}))


if __name__ == "__main__":
    main()
