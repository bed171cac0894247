"""What loopbreak costs beside nginx, a plain Python relay and LiteLLM.

    python benchmarks/cost.py [--rounds 3] [--only NAME]... [--write]

Each round starts every relay afresh and runs load.py through it. The figures are medians over the rounds.
Needs `nginx` and `litellm` on the PATH; $LITELLM names the latter if it has a venv of its own.
--write puts the table and the plot in docs/.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys

from relays import HERE, LAUNCHERS, LITELLM_KEY, free_port, running

DOCS = HERE.parent / "docs"
FIGURES = {
    "cpu_us_per_event": ("CPU per event, 100 streams", "µs", 0.75),
    "cpu_ms_per_short_request": ("CPU per short request", "ms", 1.0),
    "cpu_ms_per_long_request": ("CPU per request with 150 to 200 turns", "ms", 2.0),
    "rss_mb": ("Resident memory", "MB", 1.75),
}
Results = dict[str, dict[str, float]]


def measure(name: str) -> dict[str, float]:
    port = free_port()
    with running(name, port) as relay:
        command = [sys.executable, str(HERE / "load.py"), "--upstream-port", str(port), "--url", relay.url]
        command += ["--pid", str(relay.process.pid), "--header", f"authorization: Bearer {LITELLM_KEY}"]
        figures: dict[str, float] = json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        )
    print(name, figures, file=sys.stderr)
    return figures


def table(results: Results) -> str:
    rows = [["Figure", *results, "loopbreak ÷ plain relay", "Target"], ["---", *["--:"] * (len(results) + 2)]]
    for key, (title, unit, target) in FIGURES.items():
        values = [f"{figures[key]:.{2 if unit == 'ms' else 0}f} {unit}" for figures in results.values()]
        ratio = results["loopbreak"][key] / results["plain relay"][key]
        rows.append([title, *values, f"**{ratio:.2f}**", f"≤ {target}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(results: Results) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    colours = ["#1769aa" if name == "loopbreak" else "#aab2bb" for name in results]
    for axes, (key, (title, unit, _)) in zip(figure.subplots(2, 2).flat, FIGURES.items(), strict=True):
        bars = axes.barh(list(results), [figures[key] for figures in results.values()], color=colours)
        axes.bar_label(bars, fmt=f"%.{2 if unit == 'ms' else 0}f {unit}", padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "cost.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", action="append", choices=list(LAUNCHERS), help="beside the two in the ratio"
    )
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    names = [name for name in LAUNCHERS if name in ("loopbreak", "plain relay", *(options.only or LAUNCHERS))]
    rounds = [{name: measure(name) for name in names} for _ in range(options.rounds)]
    results = {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in FIGURES}
        for name in names
    }
    print(table(results))
    if options.write:
        page = DOCS / "performance.md"
        marked = re.compile(r"(?<=<!-- cost.py -->\n).*?(?=\n<!-- end -->)", re.DOTALL)
        page.write_text(marked.sub(table(results), page.read_text(encoding="utf-8")), encoding="utf-8")
        plot(results)


if __name__ == "__main__":
    main()
