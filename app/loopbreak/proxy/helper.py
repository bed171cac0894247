"""Puts a question to the advisor or the judge, unless the journal has its answer."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from loopbreak.dialects.base import Json, Unreadable
from loopbreak.events.failures import report_failure
from loopbreak.exchange.errors import ProxyError
from loopbreak.journal.history import History, ruling_key
from loopbreak.journal.identity import digest
from loopbreak.journal.records import Ruling, decode, encode
from loopbreak.journal.storage import space_of
from loopbreak.policy.judge import JudgeQuestion
from loopbreak.policy.questions import advice_in, ruling_in
from loopbreak.proxy.helper_models import HelperModels
from loopbreak.settings.model import Advisor, Judge
from loopbreak.store.base import StoreError

log = logging.getLogger("loopbreak")
LEAST_SECONDS = 60
"""The judge gets at least this long. An answer that is too late for one reply counts for the next."""
_MOST_OPEN = 64
_POLL_SECONDS = 0.1
_LONGEST_ANSWER = 20_000


async def answer_to(
    asking: Awaitable[str], seconds: float, read: Callable[[str], Ruling | None]
) -> tuple[Ruling, str]:
    """Returns what is `read` in a model's answer, or else `unsure` with what went wrong."""
    try:
        async with asyncio.timeout(seconds):
            ruling = read((await asking)[:_LONGEST_ANSWER])
        return ruling or Ruling("unsure"), "" if ruling else "its answer is not what was asked for"
    except (ProxyError, Unreadable, TimeoutError) as error:
        return Ruling("unsure"), str(error).removeprefix("loopbreak: ") or "it took too long"


async def rule_on(question: JudgeQuestion, judge: Judge, asking: Awaitable[str]) -> tuple[Ruling, str]:
    """Returns the judge's ruling, and what went wrong if it is only `unsure` for that."""
    ruling, problem = await answer_to(asking, max(LEAST_SECONDS, judge.timeout), ruling_in)
    return question.ruling(ruling.verdict, ruling.advice), problem


class HelperClient:
    """Asks for one request. Whatever fails, there is no advice and the verdict is `unsure`."""

    def __init__(self, models: HelperModels, judge: Judge, history: History) -> None:
        self._models, self._judge, self._services = models, judge, models.services
        self._space, self._lifetime = space_of(models.tenant), self._services.settings.journal_seconds
        last = history.last
        self._anchor = history.anchors.keys[last] if last >= 0 else None

    async def advice(self, question: str, advisor: Advisor, fields: Json) -> str:
        async def ask() -> Ruling:
            asking = self._models.ask(advisor, question, fields)
            ruling, problem = await answer_to(asking, advisor.timeout, advice_in)
            if problem:
                self._services.hub.count("upstream_errors", "advisor")
                log.warning("the advisor gave no advice, so the agent gets a plain note: %s", problem)
            return ruling

        key = f"advice:{self._anchor}:{digest(question)}"
        # A client that gives up and sends its request again finds this answer.
        return (await asyncio.shield(self._start(self._once(key, advisor.timeout, ask)))).advice

    def begin(self, question: JudgeQuestion) -> asyncio.Task[Ruling]:
        latest = ruling_key(self._anchor or "", question.kind)  # Later turns find the ruling here.

        async def ask() -> Ruling:
            await self._keep(latest, question.ruling())
            asking = self._models.ask(self._judge, question.prompt, {})
            ruling, problem = await rule_on(question, self._judge, asking)
            await self._keep(latest, ruling)
            self._services.hub.count("judge_questions", "failed" if problem else ruling.verdict)
            if problem:
                log.warning("the judge gave no verdict, so the rules decide alone: %s", problem)
            return ruling

        seconds = max(LEAST_SECONDS, self._judge.timeout)
        return self._start(self._once(f"{latest}:{question.subject}", seconds, ask))

    async def wait_for(self, question: JudgeQuestion) -> Ruling:
        done, _ = await asyncio.wait([task := self.begin(question)], timeout=self._judge.timeout)
        return task.result() if done and not task.cancelled() else Ruling("unsure")

    def _start(self, asking: Coroutine[Any, Any, Ruling]) -> asyncio.Task[Ruling]:
        task, questions = asyncio.create_task(asking), self._services.questions
        questions.add(task)
        task.add_done_callback(questions.discard)
        return task

    async def _once(self, key: str, seconds: float, ask: Callable[[], Awaitable[Ruling]]) -> Ruling:
        """Asks, unless another request has claimed the key. That one's answer then counts."""
        services, models = self._services, self._models
        if self._anchor is None or not models.can_pay or len(services.questions) > _MOST_OPEN:
            return Ruling("unsure")
        try:
            asking = encode(Ruling(advice=os.urandom(8).hex()))
            while (held := await services.store.claim(self._space, key, asking, ttl=seconds + 5)) != asking:
                if (ruling := decode(held, Ruling)).verdict:
                    return ruling
                await asyncio.sleep(_POLL_SECONDS)
            await self._keep(key, ruling := await ask())
            if models.budgets:
                await services.ledger.settle(models.budgets)
            return ruling
        except StoreError:
            services.hub.count("store_errors")
        except Exception as error:
            report_failure(services.hub, "helper", error)
        return Ruling("unsure")

    async def _keep(self, key: str, ruling: Ruling) -> None:
        with contextlib.suppress(StoreError):
            await self._services.store.put(self._space, key, encode(ruling), ttl=self._lifetime)
