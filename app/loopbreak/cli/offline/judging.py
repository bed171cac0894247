"""The judge for `analyze`, which waits for each answer."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

import click

from loopbreak.cli.offline.terminal import BadInput, printable
from loopbreak.dialects.registry import DIALECTS
from loopbreak.journal.records import Ruling
from loopbreak.policy.judge import JudgeQuestion
from loopbreak.policy.simulate import InstantJudge
from loopbreak.proxy import helper_models
from loopbreak.proxy.headers import key_header
from loopbreak.proxy.helper import rule_on
from loopbreak.proxy.upstream import Upstreams
from loopbreak.settings.model import Judge, Settings
from loopbreak_detectors import ConfigError


@contextlib.contextmanager
def judges(
    settings: Settings, key: str, verdicts: Counter[str]
) -> Iterator[Callable[[Judge], InstantJudge | None]]:
    """Gives the judge for some settings, if they name one. `verdicts` counts its answers. Raises BadInput."""
    problems: set[str] = set()

    async def connect() -> Upstreams:
        try:
            return Upstreams(settings)
        except ConfigError as error:
            raise BadInput(error) from None

    async def answer(judge: Judge, question: str) -> str:
        dialect, endpoint = DIALECTS[judge.dialect or "chat"], upstreams.named[judge.upstream or "default"]
        headers = endpoint.with_key([key_header(dialect.key_header, key)] if key else [], dialect)
        target = endpoint.target(dialect.prefix + dialect.path, headers)
        return (await helper_models.ask(upstreams, target, dialect, judge, question, {}))[0]

    def instant_judge(judge: Judge) -> InstantJudge | None:
        def ask(question: JudgeQuestion) -> Ruling:
            ruling, problem = runner.run(rule_on(question, judge, answer(judge, question.prompt)))
            verdicts["failed" if problem else ruling.verdict] += 1
            if problem and problem not in problems:
                problems.add(problem)
                click.echo(printable(f"the judge gave no verdict: {problem}"), err=True)
            return ruling

        # Logs are private, so they go to no provider by default.
        if judge.model and judge.upstream in ("", "default") and not settings.upstream:
            raise BadInput("judge.model: say where the judge is, with --upstream URL")
        return InstantJudge(ask, judge.turns) if judge.model else None

    with asyncio.Runner() as runner:
        upstreams = runner.run(connect())
        try:
            yield instant_judge
        finally:
            runner.run(upstreams.close())
