"""Count what a model that reasons at length in every turn costs in questions to the judge.

    python -m benchmarks.judge_runs CORPUS [--turns 20]

The corpus's healthy reasoning is dealt, in order, into conversations. The judge always says `progressing`.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.history_accuracy import read_lines
from tests.support.formats.chat import Agent
from tests.support.judge import flags_for, verdict
from tests.support.proxy import ProxyProcess
from tests.support.upstream import Say, Upstream, eventually


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--turns", type=int, default=20, help="of each conversation")
    options = parser.parse_args()
    cases = [c for c in read_lines(options.corpus) if (c["label"], c["channel"]) == ("healthy", "reasoning")]
    with (
        tempfile.TemporaryDirectory() as folder,
        Upstream() as model,
        Upstream(verdict("progressing")) as judge,
        ProxyProcess(model.url, Path(folder), *flags_for(judge)) as proxy,
    ):
        stopped = 0
        for number, case in enumerate(cases):
            task = f"Task {number}: {case.get('prompt', '')}"
            if number % options.turns == 0:
                agent = Agent(proxy.url, task)
            else:
                agent.tell(task)
            model.play(Say(f"Task {number} is done.", case["text"], delta=200))
            stopped += bool(agent.turn().info)
            time.sleep(0.1)  # The last question may still be on its way.
            eventually(lambda: sum(proxy.stats()["judge_questions"].values()) == len(judge.asked))
        print(json.dumps({"turns": len(cases), "questions": len(judge.asked), "stopped": stopped}))


if __name__ == "__main__":
    main()
