"""How well the rules tell loops from healthy work on a labelled corpus.

    python -m benchmarks.accuracy streams CORPUS [--proxy] [--sensitivity LEVEL...] [--plot FILE.svg]
    python -m benchmarks.accuracy histories CORPUS [--proxy] [--preset NAME] [--misses]
    python -m benchmarks.accuracy hold CORPUS [--delta 4 32]
    python -m benchmarks.accuracy false-alarms CORPUS

With --proxy every case goes through a real `loopbreak serve`. Without it the rules of that kind run in this
process, which is quicker, and cases are counted in the same way.
"""

from __future__ import annotations

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_args

from benchmarks.score import score
from benchmarks.support.relays import running
from loopbreak.dialects.chat.message import read
from loopbreak.settings.assignments import parse_assignments
from loopbreak.settings.load import load_settings
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import Config, StreamWatcher, Transcript, check
from loopbreak_detectors.repetition import Repetition
from loopbreak_detectors.rule import Sensitivity
from rig.corpus import Json, judge, percentile, read_cases, summary
from rig.holding import answers, figures
from rig.process import free_port

BLIND = ("lineage-bench", "shaberi", "excalidraw", "seaborn", "umami", "kube-prometheus")
"""The sources of the field corpus that no rule was tuned on."""
PEERS = {"pi-loop-police": (20.2, 79.2), "dsh-loop-guard": (1.7, 73.7), "hermes-agent": (0.0, 17.8)}
"""Per cent of healthy texts cut and of loops caught, on the same corpus, with their default settings."""
CONFIG = Config()
OTHERS = 10
"""How many other loops are tried against each allowance."""


def outcomes(cases: list[Json], settings: dict[str, str], on_the_wire: bool) -> dict[str, Json]:
    """Each case's outcome under these settings, by its id."""
    assignments = [f"{key}={value}" for key, value in settings.items()]
    if on_the_wire:
        port = free_port()
        with running("loopbreak", port, *(f"--set={each}" for each in assignments)) as proxy:
            rows = asyncio.run(score(cases, proxy.url, port))
    else:
        config = Profiles(load_settings(parse_assignments(assignments), environ={})).get().config
        rows = [judge(case, config) for case in cases]
    return {row["id"]: row for row in rows}


def with_part(cases: list[Json], name: str, belongs: Callable[[Json], bool]) -> dict[str, list[Json]]:
    """All cases, and under `name` those that belong to a part, if there are any."""
    part = [case for case in cases if belongs(case)]
    return {"all": cases} | ({name: part} if part else {})


def share(part: int, whole: int) -> str:
    return f"{part} of {whole:,} ({part / whole:.1%})"


def streams(options: argparse.Namespace) -> None:
    """Counts the loops and the healthy texts that are cut at each sensitivity."""
    cases, field = list(read_cases(options.corpus)), options.corpus.name.startswith("field")
    parts = with_part(cases, "blind", lambda case: field and any(name in case["source"] for name in BLIND))
    kinds = {
        case["id"]: case["kind"] if case["label"] == "loop" else case["label"]
        for case in cases
        if case["label"] != "healthy"
    }
    print("| Sensitivity | Part | Loops cut | Healthy cut | Median delay | 90th percentile |")
    print("|---|---|---|---|---|---|")
    points, by_kind = {}, []
    for level in options.sensitivity:
        # With nothing held, the client sees where the rule fired.
        rows = outcomes(cases, {"sensitivity": level, "hold": "none"}, options.proxy)
        for name, part in parts.items():
            counts = summary([rows[case["id"]] for case in part])
            loops, healthy = counts["loop"], counts["healthy"]
            # A healthy text counts as cut even if all of it was delivered before the rule spoke.
            caught = loops["stopped"], loops["cases"]
            harmed = healthy["advised_or_stopped"], healthy["cases"]
            delays = f"{loops.get('delay_median', 0):,.0f} | {loops.get('delay_p90', 0):,}"
            print(f"| `{level}` | {name} | {share(*caught)} | {share(*harmed)} | {delays} |", flush=True)
            if name == "all":
                points[level] = 100 * harmed[0] / harmed[1], 100 * caught[0] / caught[1]
        cut = Counter(kind for id, kind in kinds.items() if rows[id]["stopped"])
        totals = sorted(Counter(kinds.values()).items())
        by_kind.append(f"{level}: " + ", ".join(f"{kind} {cut[kind]}/{total}" for kind, total in totals))
    print("\nCut, by kind", *by_kind, sep="\n")
    if options.plot:
        plot(points, options.plot)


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


def histories(options: argparse.Namespace) -> None:
    """Counts the looping and the healthy runs that get a note or are stopped."""
    cases = list(read_cases(options.corpus))
    rows = outcomes(cases, {"preset": options.preset} if options.preset else {}, options.proxy)
    for row in rows.values() if options.misses else ():
        if {"loop": not row["stopped"], "healthy": row["stopped"] or "advised_at" in row}.get(row["label"]):
            print(json.dumps(row))
    print("| Label | Cases | Stopped | Advised or stopped | Median delay |\n|---|---|---|---|---|")
    for label, counts in sorted(summary(list(rows.values())).items()):
        cells = (counts.get(key, "") for key in ("cases", "stopped", "advised_or_stopped", "delay_median"))
        print(f"| {label} | {' | '.join(map(str, cells))} |")


def hold(options: argparse.Namespace) -> None:
    """Measures in characters how much of a loop the client sees, and how long healthy text waits."""
    cases = answers(options.corpus)
    for delta in options.delta:
        unheld = figures(cases, delta, "loop", hold=False)["all"]
        seen = figures(cases, delta, "loop") | ({"all, with no holding": unheld} if unheld else {})
        percentiles(f"Seen past the onset, deltas of {delta}", seen)
        percentiles(f"Longest healthy wait, deltas of {delta}", figures(cases, delta, "healthy"))


def percentiles(title: str, groups: dict[str, list[int]]) -> None:
    print(f"\n| {title} | Answers | Median | 75th | 90th | 99th |\n|---|---|---|---|---|---|")
    for name, values in sorted(groups.items(), key=lambda group: (group[0][:3] != "all", group[0])):
        cells = " | ".join(f"{percentile(values, share):,}" for share in (50, 75, 90, 99))
        print(f"| {name} | {len(values)} | {cells} |", flush=True)


def stops(case: Json, allowed: Repetition | None = None) -> Iterator[Repetition]:
    if "messages" in case:
        messages = [*map(read, case["messages"])]
        for at in (at for at, each in enumerate(messages) if at and each.role == "assistant"):
            before, reply = messages[:at], messages[at]
            for found in check(Transcript(before, CONFIG), reply):
                blocks = found.level in ("block", "halt") and CONFIG.action(found.rule, found.tool) == "block"
                if blocks and not (allowed and allowed.covers_steps(found, before, reply)):
                    yield Repetition.of_steps(found, before, reply)
        return
    watcher = StreamWatcher(
        CONFIG, prompt=case.get("prompt") or "", excuse=allowed.covers_passage if allowed else None
    )
    for found in (*watcher.feed(case["channel"], case["text"]), *watcher.finish()):
        if found.span and CONFIG.action(found.rule) == "block":
            yield Repetition.of_passage(found, case["text"][found.span.start : found.span.end])


def false_alarms(options: argparse.Namespace) -> None:
    """Takes each first stop for a false alarm, and judges that case and the next ones with its allowance."""
    stopped = [(case, first) for case in read_cases(options.corpus) if (first := next(stops(case), None))]
    again = [case["id"] for case, own in stopped if any(stops(case, own))]
    pairs = [(own, other) for at, (_, own) in enumerate(stopped) for other, _ in stopped[at + 1 :][:OTHERS]]
    guarded = sum(any(stops(other, own)) for own, other in pairs)
    print(f"{len(stopped) - len(again)} of {len(stopped)} pass to their end;", end=" ")
    print(f"{guarded} of {len(pairs)} other loops are still stopped")
    print("  stopped again:", *again[:12], "..." * (len(again) > 12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes, add = parser.add_subparsers(required=True), {}
    for measure in (streams, histories, hold, false_alarms):
        command = modes.add_parser(measure.__name__.replace("_", "-"), help=measure.__doc__)
        command.add_argument("corpus", type=Path)
        command.set_defaults(measure=measure)
        add[measure] = command.add_argument
    for measure in (streams, histories):
        add[measure]("--proxy", action="store_true", help="measure on the wire, through a real proxy")
    add[streams]("--plot", metavar="FILE", help="draw loops caught against healthy texts cut")
    add[streams]("--sensitivity", nargs="+", choices=get_args(Sensitivity), default=get_args(Sensitivity))
    add[histories]("--preset")
    add[histories]("--misses", action="store_true", help="list loops not stopped and healthy runs touched")
    add[hold]("--delta", type=int, nargs="+", default=[4, 32], help="characters in each event")
    options = parser.parse_args()
    options.measure(options)


if __name__ == "__main__":
    main()
