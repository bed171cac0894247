"""Runs the stream rules over one attempt."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from loopbreak.dialects.base import Json, Piece, Reader, Request, pieces_of
from loopbreak.exchange.context import Context
from loopbreak.policy import schema
from loopbreak_detectors import Detection, StreamWatcher
from loopbreak_detectors.detection import Channel
from loopbreak_detectors.stream.prompt_context import ItemCount


class Watch:
    """Keeps a watcher for each open choice. If a rule raises, that is counted and its choice goes free."""

    __slots__ = (
        "_calls",
        "_context",
        "_patience",
        "_reader",
        "_suspects",
        "_watchers",
        "answer",
        "found",
        "length",
        "suspect",
    )

    def __init__(self, context: Context, reader: Reader, *, suspects: bool, patience: int) -> None:
        self._context, self._reader, self._suspects, self._patience = context, reader, suspects, patience
        self._watchers: dict[int, StreamWatcher | None] = {}
        self._calls: dict[int, int] = {}
        """Each choice's watcher has been given this many of its calls whole."""
        self.found: dict[int, list[Detection]] = {}
        """Nobody has taken these detections of each choice yet."""
        self.length = self.answer = 0
        """These count the characters of all channels, and of the answer text."""
        self.suspect: int | None = None
        """From here on, the answer text that the model is writing may turn out to be a loop."""

    @property
    def choices(self) -> list[int]:
        return list(self._watchers) or [0]

    def feed(self, pieces: Sequence[Piece]) -> None:
        for choice, channel, text, part in pieces:
            self.length += len(text)
            self.suspect = None
            if channel == "content":
                self.answer += len(text)
            try:
                watcher = self._watchers.get(choice) or self._start(choice)
                if watcher is None:
                    continue
                if part and part > self._calls.get(choice, 0):
                    self._complete_calls(watcher, choice, part)
                if found := watcher.feed(channel, text, part):
                    self._keep(choice, found)
                if channel == "content":
                    self.suspect = watcher.suspect
            except Exception as error:
                self._give_up(choice, error)

    def start_again(self) -> None:
        """Takes all of the reply anew, since it has gone on after its ending."""
        self._watchers, self._calls, self.length, self.answer = {}, {}, 0, 0
        self.feed(pieces_of(self._reader.reply().message))

    def elapsed(self, seconds: float) -> None:
        for choice, watcher in self._open():
            try:
                self._keep(choice, watcher.elapsed(seconds))
            except Exception as error:
                self._give_up(choice, error)

    def finish(self, *, whole: bool) -> None:
        """Some servers end a stream properly and give no finish reason, which only a `whole` reply needs."""
        self.feed(self._reader.flush())
        for choice, watcher in self._open():
            try:
                reply = self._reader.reply(choice)
                self._complete_calls(watcher, choice, len(reply.message.calls))
                self._keep(choice, watcher.finish(ran_out=reply.truncated))
                if reply.truncated and choice not in self.found:
                    self._keep(choice, watcher.truncated(reply.message, self._context.request.token_limit))
                if reply.server_stop == "repetition" or (whole and reply.server_stop):
                    stated = reply.server_stop == "repetition"
                    self._keep(choice, watcher.abandoned(reply.message, stated=stated))
            except Exception as error:
                self._give_up(choice, error)

    def abandoned(self, *, stated: bool) -> None:
        """Looks at a stream that has no ending, or an error that has `stated` a repetition."""
        try:
            if watcher := self._start(0):
                self._keep(0, watcher.abandoned(self._reader.reply().message, stated=stated))
        except Exception as error:
            self._give_up(0, error)

    def drop(self, choice: int) -> None:
        self._watchers[choice], self.suspect = None, None

    def _open(self) -> list[tuple[int, StreamWatcher]]:
        return [(choice, watcher) for choice, watcher in self._watchers.items() if watcher]

    def _start(self, choice: int) -> StreamWatcher | None:
        if choice not in self._watchers:
            context = self._context
            self._watchers[choice] = StreamWatcher(
                context.profile.config,
                conversation=context.history.messages,
                json_mode=context.request.json_mode,
                suspects=self._suspects,
                excuse=partial(_is_allowed, context, self._reader, choice) if context.allowances else None,
                bounds=partial(_item_count, context.request, self._reader, choice, {}),
                patience=self._patience,
            )
        return self._watchers[choice]

    def _complete_calls(self, watcher: StreamWatcher, choice: int, count: int) -> None:
        for position in range(self._calls.get(choice, 0), count):
            if not (call := self._reader.call(choice, position)).by_program:
                self._keep(choice, watcher.call(call.name, call.arguments))
        self._calls[choice] = count

    def _keep(self, choice: int, found: Sequence[Detection]) -> None:
        if found:
            self.found.setdefault(choice, []).extend(found)

    def _give_up(self, choice: int, error: Exception) -> None:
        self.drop(choice)
        self._context.report_fault("stream_rules", error)


def _is_allowed(context: Context, reader: Reader, choice: int, found: Detection, passage: str) -> bool:
    return context.allows(found, None if found.span else reader.reply(choice).message, passage)


def _item_count(
    request: Request,
    reader: Reader,
    choice: int,
    schemas: dict[str | None, Json | None],
    channel: Channel,
    position: int,
    end: int,
) -> ItemCount | None:
    """`schemas` keeps what was read of the request, by tool."""
    call = reader.call(choice, position) if channel == "tool_arguments" else None
    tool = call.name if call else None
    if tool not in schemas:
        schemas[tool] = schema.if_bounded(request.schema(tool))
    if not (bounded := schemas[tool]):
        return None
    return schema.item_count((call.arguments if call else reader.reply(choice).message.text)[:end], bounded)
