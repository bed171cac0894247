"""Puts a question to the judge, unless the journal has its answer."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Sequence

from loopbreak.dialects.base import Unreadable
from loopbreak.events.failures import report_failure
from loopbreak.exchange.errors import ProxyError
from loopbreak.journal.history import History, ruling_key
from loopbreak.journal.records import Ruling, decode, encode
from loopbreak.journal.storage import space_of
from loopbreak.policy.judge import JudgeQuestion
from loopbreak.policy.judge_prompt import ruling_in
from loopbreak.proxy.helper_models import HelperModels
from loopbreak.settings.model import Judge
from loopbreak.store.base import StoreError

log = logging.getLogger("loopbreak")
LEAST_SECONDS = 60
"""The judge gets at least this long. An answer that is too late for one reply counts for the next."""
_MOST_OPEN = 64
_POLL_SECONDS = 0.1
_LONGEST_ANSWER = 20_000


async def rule_on(
    question: JudgeQuestion, judge: Judge, ask: Callable[[], Awaitable[str]]
) -> tuple[Ruling, str]:
    """The ruling, and what went wrong if it is only `unsure` for that."""
    try:
        async with asyncio.timeout(max(LEAST_SECONDS, judge.timeout)):
            ruling = ruling_in((await ask())[:_LONGEST_ANSWER])
        problem = "" if ruling else "its answer is not the JSON that was asked for"
    except (ProxyError, Unreadable, TimeoutError) as error:
        ruling, problem = None, str(error).removeprefix("loopbreak: ") or "it took too long"
    return question.ruling(ruling.verdict, ruling.advice) if ruling else question.ruling("unsure"), problem


class JudgeClient:
    """For one request. Whatever fails, the verdict is `unsure`, and the rules decide alone."""

    def __init__(self, helpers: HelperModels, judge: Judge, history: History) -> None:
        self._helpers, self._judge, self._services = helpers, judge, helpers.services
        self._space, self._lifetime = space_of(helpers.tenant), self._services.settings.journal_days * 86_400
        last = history.last if judge.model else -1
        self._anchor = history.anchors.keys[last] if last >= 0 else None

    def begin(self, question: JudgeQuestion) -> asyncio.Task[Ruling]:
        task, questions = asyncio.create_task(self._answer(question)), self._services.questions
        questions.add(task)
        task.add_done_callback(questions.discard)
        return task

    async def wait_for(self, question: JudgeQuestion) -> Ruling:
        done, _ = await asyncio.wait([task := self.begin(question)], timeout=self._judge.timeout)
        return task.result() if done and not task.cancelled() else Ruling("unsure")

    async def _answer(self, question: JudgeQuestion) -> Ruling:
        hub = self._services.hub
        try:
            has_room = len(self._services.questions) <= _MOST_OPEN
            if self._anchor is not None and self._helpers.can_pay and has_room:
                return await self._once(question, ruling_key(self._anchor, question.kind))
        except StoreError:
            hub.count("store_errors")
        except Exception as error:
            report_failure(hub, "judge", error)
        return Ruling("unsure")

    async def _once(self, question: JudgeQuestion, latest: str) -> Ruling:
        """The question's own key stops a second asking. Later turns find the ruling under `latest`."""
        store = self._services.store
        own, asking = f"{latest}:{question.subject}", encode(Ruling(advice=os.urandom(8).hex()))
        seconds = max(LEAST_SECONDS, self._judge.timeout)
        while (held := await store.claim(self._space, own, asking, ttl=seconds + 5)) != asking:
            if (ruling := decode(held, Ruling)).verdict:
                return ruling
            await asyncio.sleep(_POLL_SECONDS)
        await self._keep([latest], question.ruling())
        ruling, problem = await rule_on(
            question, self._judge, lambda: self._helpers.ask(self._judge, question.prompt)
        )
        await self._keep([latest, own], ruling)
        self._services.hub.count("judge_questions", "failed" if problem else ruling.verdict)
        if problem:
            log.warning("the judge gave no verdict, so the rules decide alone: %s", problem)
        if self._helpers.budgets:
            await self._services.ledger.settle(self._helpers.budgets)
        return ruling

    async def _keep(self, keys: Sequence[str], ruling: Ruling) -> None:
        with contextlib.suppress(StoreError):
            for key in keys:
                await self._services.store.put(self._space, key, encode(ruling), ttl=self._lifetime)
