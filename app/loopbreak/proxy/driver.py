"""The one async driver: tells an exchange what happens, and carries out its commands."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Iterable

from loopbreak.events.failures import report_failure
from loopbreak.events.record import RequestInfo
from loopbreak.exchange import commands
from loopbreak.exchange.commands import Command, Hangup, Question, Report, Write
from loopbreak.exchange.inputs import (
    Advised,
    Begin,
    Closed,
    Ended,
    Failed,
    Input,
    Judged,
    JudgedMeanwhile,
    Received,
    Stopped,
    Tick,
)
from loopbreak.exchange.machine import Exchange
from loopbreak.journal.records import Ruling
from loopbreak.policy.judge import JudgeQuestion
from loopbreak.proxy.advisor import AdvisorClient
from loopbreak.proxy.downstream import Downstream
from loopbreak.proxy.helper_models import HelperModels
from loopbreak.proxy.journal_writer import JournalWriter
from loopbreak.proxy.judge import JudgeClient
from loopbreak.proxy.scheduler import LARGE_BODY, LARGE_REPLY, Workload
from loopbreak.proxy.sender import Sender
from loopbreak.proxy.upstream_errors import BROKEN

log = logging.getLogger("loopbreak")
_BURST = 1 << 14
"""A read this large means that more is waiting, so other streams get a turn first."""


class Driver:
    """A worker task does one thing at a time: the next command or, with none left, a read from the upstream.

    The request's own task brings the clock and the operator's stop. If the exchange then wants more than
    bytes written, what the worker was waiting for is of no more use: it is cancelled, and a new one goes on.
    """

    def __init__(
        self,
        helpers: HelperModels,
        info: RequestInfo,
        exchange: Exchange,
        client: Downstream,
        sender: Sender,
        keeper: JournalWriter,
        consultant: AdvisorClient,
        judge: JudgeClient,
        work: Workload,
    ) -> None:
        services, self._info, self._budgets = helpers.services, info, helpers.budgets
        self._hub, self._timeouts, self._ledger = services.hub, services.settings.timeouts, services.ledger
        self._judge = judge
        self._listeners: list[asyncio.Task[None]] = []
        self._exchange, self._client, self._sender = exchange, client, sender
        self._keeper, self._consultant, self._workload = keeper, consultant, work
        self._period = min(1.0, self._timeouts.keepalive / 2, self._timeouts.read / 2)
        self._todo: deque[Command] = deque()
        """A command stays here until it is done, so none is lost with a worker."""
        self._silence = 0.0
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._job: asyncio.Future[None] | None = None
        self._from_job: list[Command] = []

    def stop(self) -> None:
        """The operator's stop."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def run(self) -> None:
        """Raises ProxyError, for a response that is an error of our own."""
        stops = [self._stop]
        worker = asyncio.create_task(self._work(Begin()))
        try:
            while True:
                await asyncio.wait(
                    [worker, *stops], timeout=self._period, return_when=asyncio.FIRST_COMPLETED
                )
                await self._job_is_done()
                if worker.done():
                    return worker.result()
                stopped = bool(stops) and self._stop.done()
                if stopped:
                    stops.clear()
                wanted = self._interrupt(stopped)
                if all(type(command) is Write for command in wanted):
                    for command in wanted:
                        await self._carry_out(command)
                else:
                    await _cancel(worker)
                    self._replan(wanted)
                    worker = asyncio.create_task(self._work(None))
        finally:
            await _cancel(worker)
            for listener in self._listeners:
                listener.cancel()
            if self._job:
                self._workload.withdraw(self._job)
            await self._job_is_done()
            self._tell(Closed())
            await self._sender.hang_up("complete" if self._client.finished else "abandoned")

    def _interrupt(self, stopped: bool) -> list[Command]:
        """One timer a request does the work of a timeout on each read, at a fraction of the cost."""
        if stopped:
            return self._tell(Stopped())
        if self._todo:
            return self._tell(Tick()) if isinstance(self._todo[0], Question) else []
        self._silence += self._period
        if self._silence > self._timeouts.read and self._sender.response:
            return self._tell(Failed(self._sender.response.explain(TimeoutError())))
        return self._tell(Tick())

    def _replan(self, wanted: list[Command]) -> None:
        """A hangup goes first, so that a client that is not reading cannot keep the model going."""
        left = [command for command in self._todo if not isinstance(command, Question)]
        self._todo = deque(sorted([*left, *wanted], key=lambda command: type(command) is not Hangup))

    async def _work(self, first: Input | None) -> None:
        if first:
            await self._tell_at_length(first)
        todo = self._todo
        while True:
            while not todo:
                await self._read()
            command = todo[0]
            answer = await self._carry_out(command)
            todo.popleft()
            if type(command) is commands.Finish:
                return
            if answer:
                await self._tell_at_length(answer)

    async def _read(self) -> None:
        """Relay until the exchange wants more than bytes written. This loop runs for every token."""
        response, todo, write = self._sender.response, self._todo, self._client.write
        assert response
        handle, self._silence, unread = self._exchange.handle, 0.0, 0
        try:
            async for data in response.body:
                self._silence = 0.0
                if unread > LARGE_REPLY:  # These bytes may complete a large event.
                    await self._tell_at_length(Received(data), unread)
                    data = b""
                wanted = handle(Received(data)) if data else ()
                unread = 0 if wanted else self._exchange.unfinished_event()
                for command in wanted:
                    if type(command) is not Write and isinstance(command, Report):
                        self._report(command)
                    else:
                        todo.append(command)
                while todo:
                    if type(command := todo[0]) is not Write:
                        return
                    await write(command.data)
                    todo.popleft()
                if len(data) >= _BURST:
                    await asyncio.sleep(0)
        except BROKEN as error:
            await self._tell_at_length(Failed(response.explain(error)))
        else:
            await self._tell_at_length(Ended(), self._exchange.unread())

    async def _carry_out(self, command: Command) -> Input | None:
        """Returns the answer to a question."""
        match command:
            case commands.Write():
                await self._client.write(command.data)
            case commands.Respond():
                await self._client.start(command.status, command.headers, own=command.own)
            case commands.Finish():
                if command.pause:
                    await asyncio.sleep(command.pause)
                await (self._client.finish if command.whole else self._client.write)(command.data)
            case commands.Refuse():
                raise command.refusal
            case commands.Hangup():
                await self._sender.hang_up(command.how, command.server)
            case commands.Heartbeat():
                await self._client.heartbeat(command.headers, command.data)
            case commands.KeepHalt():
                await self._keeper.keep_halt(command)
            case commands.Retract():
                await self._keeper.retract(command)
            case commands.Settle() if self._budgets:
                await self._ledger.settle(self._budgets)
            case commands.Refer():
                return Judged(await self._judge.wait_for(command.referral))
            case commands.Send():
                return await self._sender.send(command)
            case commands.Consult():
                if command.for_retry and not await self._keeper.can_write():
                    return Advised(can_edit=False)
                return Advised(await self._consultant.paragraphs(command.detection))
            case commands.Claim():
                return await self._keeper.claim(command)
            case commands.Save():
                return await self._keeper.save(command)
        return None

    async def _pass_on(self, referral: JudgeQuestion, answer: asyncio.Task[Ruling]) -> None:
        ruling = await asyncio.shield(answer)
        await self._job_is_done()
        self._todo += self._tell(JudgedMeanwhile(referral, ruling))

    def _tell(self, happened: Input) -> list[Command]:
        return self._without_reports(self._exchange.handle(happened))

    async def _tell_at_length(self, happened: Input, reply_size: int = 0) -> None:
        """For an input that may have the exchange go through all of the request or of the reply."""
        work = self._workload

        def job() -> None:
            self._from_job += self._exchange.handle(happened)

        if reply_size > LARGE_REPLY:
            self._job = work.run_on_reply(job, reply_size)
        elif type(happened) is Begin or work.size > LARGE_BODY:
            self._job = work.run(job)
        else:
            self._todo += self._tell(happened)
            return
        await asyncio.shield(self._job)
        await self._job_is_done()

    async def _job_is_done(self) -> None:
        """A thread cannot be cancelled, and the exchange takes one input at a time."""
        while self._job and not self._job.done():
            await asyncio.wait([self._job])
        wanted, self._from_job, self._job = self._from_job, [], None
        self._todo += self._without_reports(wanted)

    def _without_reports(self, wanted: Iterable[Command]) -> list[Command]:
        left = []
        for command in wanted:
            if isinstance(command, Report):
                self._report(command)
            else:
                left.append(command)
        return left

    def _report(self, report: Report) -> None:
        match report:
            case commands.Count():
                self._hub.count(report.name, report.label)
                if report.warning:
                    log.warning("%s", report.warning)
            case commands.Spent():
                self._hub.answered(self._info, report.calls)
            case commands.Overran():
                self._hub.overran(report.event, report.input, report.output)
            case commands.ReferMeanwhile():
                answer = self._judge.begin(report.referral)
                if report.referral.kind != "turns":
                    self._listeners.append(asyncio.create_task(self._pass_on(report.referral, answer)))
            case commands.Detected():
                self._hub.detected(report.incident)
            case commands.Resolved():
                self._hub.resolved(report.incident)
            case commands.Escalated():
                self._hub.escalated(self._info, report.event, report.would, report.note)
            case commands.Faulted():
                report_failure(self._hub, report.place, report.error)


async def _cancel(task: asyncio.Task[None]) -> None:
    if task.cancel():
        await asyncio.wait([task])
