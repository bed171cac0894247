"""From the release queue to the client."""

from __future__ import annotations

from loopbreak.exchange.answer import Answer
from loopbreak.exchange.attempt import Attempt
from loopbreak.exchange.commands import Command, Write
from loopbreak.exchange.context import Context
from loopbreak.exchange.response import Response, StreamedResponse
from loopbreak.exchange.states import State


class Outlet:
    attempt: Attempt
    response: Response

    def __init__(self, context: Context, answer: Answer) -> None:
        self._context, self._commands, self._answer = context, context.commands, answer
        self.quiet_since = 0.0
        """When the client last got something, noted only once it is kept waiting."""
        self.beats = False
        """The client of a whole reply has had heartbeats, so it gets ours between the upstream's."""

    def write(self, data: bytes) -> None:
        """Events that came together go out together."""
        commands = self._commands
        if commands and type(last := commands[-1]) is Write:
            commands[-1] = Write(last.data + data)
        elif data:
            commands.append(Write(data))

    def issue(self, commands: list[Command], state: State) -> State:
        for command in commands:
            self.write(command.data) if type(command) is Write else self._commands.append(command)
        return state

    def join(self) -> None:
        """Lets a retry's text through, fitted to the draft. It must come before any of that is released."""
        if not self.attempt.joined and (fit := self._answer.fit):
            self.attempt.joined = True
            self.write(self.response.join(self._answer.draft.text, fit))

    def release_all(self) -> bytes:
        self.join()
        released = b"".join(map(self.response.release, self.attempt.queue))
        self.attempt.clear_queue()
        return released

    def keep_alive(self) -> None:
        now = self._context.clock()
        if self.beats:
            self.write(b"\n")
        if isinstance(self.response, StreamedResponse) and now - self.quiet_since >= self._context.keepalive:
            self.quiet_since = now
            self.write(self.response.writer.keepalive())
