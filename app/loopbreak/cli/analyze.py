"""`loopbreak analyze`: the proxy's rules, run on saved text, streams, requests and session logs."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, get_args

import click
from rich.console import Console
from rich.progress import Progress

from loopbreak.cli.offline import formats
from loopbreak.cli.offline.files import Container, File, find_files, read_lines
from loopbreak.cli.offline.findings import find
from loopbreak.cli.offline.model import FoundLoop, Problem, SavedConversation, refusal
from loopbreak.cli.offline.terminal import BadInput, printable, settings_from, settings_options
from loopbreak.policy.simulate import InstantJudge
from loopbreak.settings.files import read_text
from loopbreak.settings.model import Judge, Settings
from loopbreak.settings.profile import Profiles
from loopbreak_detectors import ConfigError
from loopbreak_detectors.detection import Channel

_UNIT_SHOWN = 160


@dataclasses.dataclass(slots=True)
class _AnalysisReport:
    files: int = 0
    replies: int = 0
    loops: list[tuple[Path, FoundLoop]] = dataclasses.field(default_factory=list)
    observed: list[tuple[Path, FoundLoop]] = dataclasses.field(default_factory=list)
    errors: list[tuple[Path, Problem]] = dataclasses.field(default_factory=list)
    skipped: list[Path] = dataclasses.field(default_factory=list)
    verdicts: Counter[str] = dataclasses.field(default_factory=Counter)


@click.command("analyze")
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--all", "show_all", is_flag=True, help="Also show what rules that only observe have seen.")
@click.option(
    "--channel",
    type=click.Choice(get_args(Channel), case_sensitive=False),
    help="What a plain text is. With this, JSON of no known format is plain text too.  [default: content]",
)
@click.option(
    "--prompt", default="", help="The prompt that a text, a reply or a log answers, if the file has none."
)
@click.option("--judge", "judge_model", metavar="MODEL", help="Ask this model about doubtful cases.")
@click.option("--upstream", metavar="URL", help="The base URL of the judge's server.")
@click.option(
    "--key-file", type=click.Path(path_type=Path), metavar="FILE", help="File with the API key for it."
)
@settings_options
def command(
    paths: tuple[Path, ...],
    as_json: bool,
    show_all: bool,
    channel: Channel | None,
    prompt: str,
    judge_model: str | None,
    upstream: str | None,
    key_file: Path | None,
    **options: Any,
) -> None:
    """Find loops in saved text, streams, requests and agents' session logs.

    PATHS are files or folders, or - for standard input. Exits with 1 if it finds a loop, and with 2 if
    some input could not be read.
    """
    named = {"judge.model": judge_model, "upstream": upstream}
    options["assignments"] += tuple(f"{key}={value}" for key, value in named.items() if value)
    settings, files, report = settings_from(**options), find_files(paths), _AnalysisReport()
    profiles = Profiles(settings)
    with (
        _judges(settings, key_file, report.verdicts) as judge_for,
        Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress,
    ):

        def loops_in(item: SavedConversation) -> list[FoundLoop]:
            profile = profiles.get(item.model)
            return find(item, profile.config, judge_for(profile.behaviour.judge))

        task = progress.add_task("Analyzing", total=sum(file.size for file in files) or None)
        for file in files:
            _analyze(file, loops_in, channel, prompt, report, lambda size: progress.advance(task, size))
    if not report.files and not report.errors:
        report.errors += [(path, Problem(0, "holds no file that can be analyzed")) for path in paths]
    for path, problem in report.errors:
        click.echo(printable(f"{_place(path, problem.line)}: {problem.message}"), err=True)
    click.echo(_as_json(report) if as_json else _as_text(report, show_all))
    sys.exit(2 if report.errors else 1 if report.loops else 0)


def _judges(
    settings: Settings, key_file: Path | None, verdicts: Counter[str]
) -> AbstractContextManager[Callable[[Judge], InstantJudge | None]]:
    if not (settings.judge.model or any("judge" in each for each in settings.models.values())):
        return nullcontext(lambda judge: None)
    from loopbreak.cli.offline.judging import judges  # It brings the HTTP client.

    try:
        key = read_text(key_file).strip() if key_file else ""
    except ConfigError as error:
        raise BadInput(error) from None
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{key_file}: the key must be one line of ASCII text")
    return judges(settings, key, verdicts)


def _analyze(
    file: File,
    loops_in: Callable[[SavedConversation], list[FoundLoop]],
    channel: Channel | None,
    prompt: str,
    report: _AnalysisReport,
    advance: Callable[[int], None],
) -> None:
    errors, judged = len(report.errors), False
    try:
        for item in formats.read(file, read_lines(file.path, advance), channel, prompt):
            if isinstance(item, Problem) and item.foreign and not file.named:
                report.skipped.append(file.path)
                return
            if isinstance(item, Problem):
                report.errors.append((file.path, item))
                continue
            judged = True
            report.replies += sum(message.role == "assistant" for message in item.messages[item.context :])
            for finding in loops_in(item):
                (report.observed if finding.action == "observe" else report.loops).append(
                    (file.path, finding)
                )
    except UnicodeError as error:
        if file.named or file.suffix in formats.SUFFIXES:
            report.errors.append((file.path, Problem(0, str(error))))
        else:
            report.skipped.append(file.path)
            return
    except Container as error:
        report.errors.append((file.path, refusal(0, str(error))))
    except RecursionError:
        report.errors.append((file.path, Problem(0, "is nested too deep")))
    except OSError as error:
        report.errors.append((file.path, Problem(0, f"cannot be read: {error.strerror or error}")))
    report.files += judged or errors == len(report.errors)


def _as_json(report: _AnalysisReport) -> str:
    def rows(findings: list[tuple[Path, FoundLoop]]) -> list[dict[str, Any]]:
        return [{"file": str(path), **dataclasses.asdict(finding)} for path, finding in findings]

    errors = [
        {"file": str(at), "line": each.line or None, "error": each.message} for at, each in report.errors
    ]
    counts = {"files": report.files, "replies": report.replies, "verdicts": report.verdicts}
    found = {"loops": rows(report.loops), "observed": rows(report.observed)}
    return json.dumps(
        counts | found | {"errors": errors, "skipped": list(map(str, report.skipped))}, indent=2
    )


def _as_text(report: _AnalysisReport, show_all: bool) -> str:
    blocks = [_block(*each) for each in (*report.loops, *(report.observed if show_all else ()))]
    wasted = sum(finding.wasted_chars for _, finding in report.loops)
    total = f"{_count(len(report.loops), 'loop')} in {_count(report.files, 'file')}"
    total += f" ({_count(report.replies, 'reply', 'replies')})"
    total += f", {_count(wasted, 'character')} wasted." if report.loops else "."
    if report.observed:
        total += f" {len(report.observed):,} only observed{'' if show_all else ' (see --all)'}."
    if report.verdicts:
        total += (
            f" The judge's verdicts: {', '.join(f'{n:,} {name}' for name, n in report.verdicts.items())}."
        )
    if report.skipped:
        total += f" {_count(len(report.skipped), 'file')} of another kind skipped."
    if report.errors:
        total += f" {_count(len(report.errors), 'error')}."
    return "\n\n".join((*blocks, total))


def _block(path: Path, finding: FoundLoop) -> str:
    where = [finding.id] if finding.id else []
    where += [] if finding.message is None else [f"message {finding.message}"]
    where += [finding.channel] if finding.channel else []
    if finding.start is not None:
        where.append(f"from character {finding.start:,}, seen at {finding.cut_at:,}")
    wasted = _count(finding.wasted_chars, "character")
    if finding.wasted_turns is not None:
        wasted = f"{_count(finding.wasted_turns, 'turn')}, {wasted}"
    more = "..." if len(finding.unit) > _UNIT_SHOWN else ""
    rows = {
        "place": ", ".join(where),
        "repeats": finding.unit and f'"{finding.unit[:_UNIT_SHOWN]}"{more}',
        "wasted": wasted,
    }
    place = click.style(printable(_place(path, finding.line)), bold=True)
    rule = click.style(finding.rule, fg="yellow" if finding.action in ("observe", "advise") else "red")
    title = f"{place}: {rule} ({finding.action}): {printable(finding.summary)}"
    return "\n".join((title, *(f"  {name:<8} {printable(text)}" for name, text in rows.items() if text)))


def _place(path: Path, line: int) -> str:
    return f"{path}:{line}" if line else str(path)


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
