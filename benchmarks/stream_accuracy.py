"""How many loops the stream rules cut, and how many healthy texts, at each sensitivity.

    python benchmarks/stream_accuracy.py CORPUS.jsonl.gz [--proxy] [--plot FILE.svg]

With --proxy, score.py plays every case through a real `loopbreak serve`. Without it the rules run in this
process, which is quicker, and cases are counted in the same way.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path
from typing import Any, get_args

from loopbreak_detectors import Config, Message
from loopbreak_detectors.rule import Sensitivity
from loopbreak_detectors.stream.watcher import StreamWatcher

Json = dict[str, Any]
DELTA = 32
BLIND = ("lineage-bench", "shaberi", "excalidraw", "seaborn", "umami", "kube-prometheus")
"""The sources of the field corpus that no rule was tuned on."""
PEERS = {"pi-loop-police": (20.2, 79.2), "dsh-loop-guard": (1.7, 73.7), "hermes-agent": (0.0, 17.8)}
"""Per cent of healthy texts cut and of loops caught, on the same corpus, with their default settings."""


def read_cases(path: str | Path) -> list[Json]:
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def judge(case: Json, config: Config | None = None) -> Json:
    """A case's outcome as score.py would see it: a cut in the last delta stops nothing."""
    text, channel = case["text"], case["channel"]
    context = case.get("context") or [{"role": "user", "content": case["prompt"]}]
    watcher = StreamWatcher(config, conversation=[Message(m["role"], m["content"] or "") for m in context])
    for start in range(0, len(text), 1024):
        if found := watcher.feed(channel, text[start : start + 1024]):
            break
    else:
        found = watcher.finish()
    if not found or not found[0].span:
        return {"stopped": False}
    at = -(-found[0].span.end // DELTA) * DELTA
    if channel == "tool_arguments":
        return {"stopped": True}
    if at >= len(text):
        return {"stopped": False, "advised_at": len(text)}
    return {"stopped": True} | ({"delay": at - case["onset"]} if case.get("onset") else {})


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def through_proxy(corpus: str, sensitivity: str) -> dict[str, Json]:
    port, upstream = free_port(), free_port()
    with tempfile.TemporaryDirectory() as scratch:
        serve = [
            sys.executable,
            "-m",
            "loopbreak",
            "serve",
            "--port",
            str(port),
            "--sensitivity",
            sensitivity,
        ]
        serve += ["--upstream", f"http://127.0.0.1:{upstream}/v1"]
        serve += ["--set", "hold=none"]  # The client then sees where the rule fired.
        env = os.environ | {"LOOPBREAK_STORE": f"{scratch}/store.db"}
        with (
            open(f"{scratch}/log", "w") as log,
            subprocess.Popen(serve, env=env, stdout=log, stderr=log) as proxy,
        ):
            try:
                wait_for(f"http://127.0.0.1:{port}/health", proxy, Path(log.name))
                score = [sys.executable, str(Path(__file__).with_name("score.py")), corpus]
                score += ["--url", f"http://127.0.0.1:{port}/v1", "--upstream-port", str(upstream)]
                subprocess.run([*score, "--rows", f"{scratch}/rows"], check=True, stdout=subprocess.DEVNULL)
            finally:
                proxy.terminate()
        return {row["id"]: row for row in read_cases(f"{scratch}/rows")}


def wait_for(url: str, proxy: subprocess.Popen[bytes], log: Path) -> None:
    for _ in range(600):
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
            return
        except OSError:
            if proxy.poll() is not None:
                break
            time.sleep(0.1)
    sys.exit(f"The proxy did not start:\n{log.read_text()}")


def tally(cases: list[Json], outcomes: dict[str, Json]) -> Json:
    """A healthy text counts as harmed even if all of it was delivered before the rule spoke."""
    loops = [outcomes[case["id"]] for case in cases if case["label"] == "loop"]
    healthy = [outcomes[case["id"]] for case in cases if case["label"] == "healthy"]
    delays = sorted(row["delay"] for row in loops if "delay" in row) or [0]
    return {
        "loops": len(loops),
        "caught": sum(row["stopped"] for row in loops),
        "healthy": len(healthy),
        "harmed": sum(row["stopped"] or "advised_at" in row for row in healthy),
        "median": statistics.median(delays),
        "p90": delays[len(delays) * 9 // 10],
    }


def share(part: int, whole: int) -> str:
    return f"{part} of {whole:,} ({part / max(whole, 1):.1%})"


def plot(points: dict[str, tuple[float, float]], path: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "loopbreak"})
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 4.2), layout="constrained")
    axes.plot(*zip(*points.values(), strict=True), "o-", color="#1769aa", label="loopbreak, by sensitivity")
    axes.plot(*zip(*PEERS.values(), strict=True), "s", color="#777777", label="other tools")
    for name, point in (points | PEERS).items():
        above = name == "balanced"
        axes.annotate(name, point, xytext=(0, 8) if above else (7, -10), textcoords="offset points")
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xticks([0, 0.5, 1, 2, 5, 10, 20], ["0", "0.5", "1", "2", "5", "10", "20"])
    axes.set(xlim=(-0.1, 70), ylim=(0, 105), ylabel="Loops caught (%)")
    axes.set_xlabel("Healthy texts cut (%, logarithmic above 1)")
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("--proxy", action="store_true", help="measure on the wire, through a real proxy")
    parser.add_argument("--plot", metavar="FILE", help="draw loops caught against healthy texts cut")
    parser.add_argument(
        "--sensitivity", nargs="+", choices=get_args(Sensitivity), default=get_args(Sensitivity)
    )
    options = parser.parse_args()
    cases = read_cases(options.corpus)
    parts = {"all": cases}
    if Path(options.corpus).name.startswith("field"):
        parts["blind"] = [case for case in cases if any(name in case["source"] for name in BLIND)]
    print("| Sensitivity | Part | Loops cut | Healthy cut | Median delay | 90th percentile |")
    print("|---|---|---|---|---|---|")
    points, kinds = {}, []
    for level in options.sensitivity:
        if options.proxy:
            outcomes = through_proxy(options.corpus, level)
        else:
            config = Config(sensitivity=level)
            outcomes = {case["id"]: judge(case, config) for case in cases}
        for name, part in parts.items():
            t = tally(part, outcomes)
            shares = f"{share(t['caught'], t['loops'])} | {share(t['harmed'], t['healthy'])}"
            print(f"| `{level}` | {name} | {shares} | {t['median']:,.0f} | {t['p90']:,} |", flush=True)
        t = tally(cases, outcomes)
        points[level] = (100 * t["harmed"] / max(t["healthy"], 1), 100 * t["caught"] / max(t["loops"], 1))
        counted = [(case["kind"] if case["label"] == "loop" else case["label"], case) for case in cases]
        totals = Counter(kind for kind, _ in counted if kind != "healthy")
        cut = Counter(kind for kind, case in counted if outcomes[case["id"]]["stopped"])
        kinds.append(
            f"{level}: " + ", ".join(f"{kind} {cut[kind]}/{n}" for kind, n in sorted(totals.items()))
        )
    print("\nCut, by kind", *kinds, sep="\n")
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
