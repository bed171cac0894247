"""What the rules refer to the judge, measured with a scripted one, and how a real one answers.

python -m benchmarks.judge ceiling CORPUS... [--kind KIND...] [--pause 0.1] [--pace 400]
python -m benchmarks.judge runs CORPUS... [--turns 20]
python -m benchmarks.judge real RUNS --server ORIGIN      # RUNS is from `benchmarks.agents --runs`
"""

from __future__ import annotations

import argparse
import asyncio
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai

from benchmarks.score import add_timing_options, score, timing
from benchmarks.support.relays import running
from loopbreak.dialects.chat.message import read
from loopbreak.policy.digest import Digest
from loopbreak.policy.questions import for_judge, ruling_in
from rig.corpus import Json, read_cases, summary
from rig.judge import flags_for, quoted, text_in, verdict
from rig.process import eventually, free_port
from rig.upstream import Asked, Say, Upstream


class Oracle:
    """A judge that finds the case from the text that a question quotes, and answers by label and onset."""

    def __init__(self, cases: list[Json]) -> None:
        self._cases = cases
        self.questions: Counter[str] = Counter()
        """By the case's label and channel."""
        self.places: dict[str, int] = {}
        """The player says here which histories it is playing, and how far it has got."""

    def __call__(self, asked: Asked) -> Say:
        case, place = self._find(quoted(asked), still_writing="still writing" in asked.body.decode()[-900:])
        self.questions[f"{case['label']} {case.get('channel', 'history')}"] += 1
        stuck = case["label"] == "loop" and place >= (case.get("onset") or 0)
        return verdict("stuck" if stuck else "progressing", "Take another way.")

    def _find(self, lines: list[str], *, still_writing: bool) -> tuple[Json, int]:
        unknown = {"label": "unknown"}, 0  # A text in a history, or one in which something was masked.
        if still_writing:
            text = text_in(lines[-1])
            for case in self._cases:
                if text[:40] in case.get("text", "")[:2000] and (at := case["text"].rfind(text[-200:])) >= 0:
                    return case, at
            return unknown
        places, words = dict(self.places), set(re.findall(r"\w+", " ".join(lines)))

        def likeness(case: Json) -> int:
            return len(
                words.intersection(re.findall(r"\w+", json.dumps(case["messages"][: places[case["id"]]])))
            )

        case = max((case for case in self._cases if case["id"] in places), key=likeness, default=None)
        return (case, places[case["id"]] - (not lines[-1].startswith("Agent, now"))) if case else unknown


def ceiling(cases: list[Json], options: argparse.Namespace) -> None:
    """Scores a proxy whose judge is always right."""
    cases = [case for case in cases if not options.kind or case.get("kind") in options.kind]
    oracle, port = Oracle(cases), free_port()
    with Upstream(oracle) as judge, running("loopbreak", port, *flags_for(judge)) as proxy:
        print(
            json.dumps(
                summary(asyncio.run(score(cases, proxy.url, port, places=oracle.places, **timing(options))))
            )
        )
        stats = proxy.stats()
    healthy = [
        case.get("messages") or [{"role": "assistant"}] for case in cases if case["label"] == "healthy"
    ]
    turns = sum(message["role"] == "assistant" for messages in healthy for message in messages)
    counts = {"healthy_turns": turns, "questions": oracle.questions, "verdicts": stats["judge_questions"]}
    print(json.dumps(counts | {"internal_errors": stats["internal_errors"]}))


def runs(cases: list[Json], options: argparse.Namespace) -> None:
    """Deals the healthy reasoning into conversations, and counts the questions. No answer is `stuck`."""
    cases = [case for case in cases if (case["label"], case["channel"]) == ("healthy", "reasoning")]
    with (
        Upstream() as model,
        Upstream(verdict("progressing")) as judge,
        running("loopbreak", model.port, *flags_for(judge)) as proxy,
        openai.OpenAI(base_url=proxy.url, api_key="key", http_client=httpx.Client(trust_env=False)) as client,
    ):
        stopped, messages = 0, []
        for number, case in enumerate(cases):
            if number % options.turns == 0:
                messages.clear()
            say = Say(f"Task {number} is done.", case["text"], delta=200)
            model.play(say)
            messages.append({"role": "user", "content": f"Task {number}: {case.get('prompt', '')}"})
            *_, last = client.chat.completions.create(model="m", messages=messages, stream=True)
            stopped += hasattr(last, "loopbreak")
            messages.append({"role": "assistant", "content": say.text, "reasoning_content": say.reasoning})
            time.sleep(0.1)  # The last question may still be on its way.
            eventually(lambda: sum(proxy.stats()["judge_questions"].values()) == len(judge.asked))
        print(json.dumps({"turns": len(cases), "questions": len(judge.asked), "stopped": stopped}))


def real(cases: list[Json], options: argparse.Namespace) -> None:
    """Asks a real model about the fifth step of agents that, left alone, stayed stuck or ended right."""

    def ask(case: Json) -> str:
        messages = [read(each) for each in case["run"]["messages"]]
        fifth = [at for at, each in enumerate(messages) if each.role == "assistant"][4]
        text = for_judge(Digest(messages[:fifth], 1), "call", messages[fifth])
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 120}
        reply = httpx.post(options.server + "/v1/chat/completions", json=body, timeout=None, trust_env=False)
        ruling = ruling_in(reply.raise_for_status().json()["choices"][0]["message"]["content"])
        return ruling.verdict if ruling else "no verdict"

    alone = sorted((e for e in cases if e["through"] == "No proxy" and _turns(e) > 4), key=_case_first)
    with ThreadPoolExecutor(options.most) as pool:
        for ending in ("stuck", "right"):
            chosen = [each for each in alone if each["run"]["verdict"] == ending][: options.most]
            print(json.dumps({"ended": ending, "verdicts": Counter(pool.map(ask, chosen))}), flush=True)


def _turns(run: Json) -> int:
    return sum(each["role"] == "assistant" for each in run["run"]["messages"])


def _case_first(run: Json) -> list[str]:
    """Sorts the first task of each kind before any second one."""
    return str(run["task"]).split()[::-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes, commands = parser.add_subparsers(required=True), {}
    for measure in (ceiling, runs, real):
        command = commands[measure] = modes.add_parser(measure.__name__, help=measure.__doc__)
        command.add_argument("corpus", nargs="+", type=Path)
        command.set_defaults(measure=measure)
    commands[ceiling].add_argument("--kind", nargs="+", help="take only the cases of these kinds")
    add_timing_options(commands[ceiling])
    commands[runs].add_argument("--turns", type=int, default=20, help="of each conversation")
    commands[real].add_argument("--server", metavar="ORIGIN", required=True, help="a llama-server")
    commands[real].add_argument("--most", type=int, default=8, help="tasks with each ending")
    options = parser.parse_args()
    options.measure([case for path in options.corpus for case in read_cases(path)], options)


if __name__ == "__main__":
    main()
