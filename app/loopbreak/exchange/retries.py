"""The upstream requests of one client request: the first, each retry, and amended ones after a rejection."""

from __future__ import annotations

from dataclasses import replace

from loopbreak.dialects.base import Changes, Json
from loopbreak.exchange.commands import Retract, Send
from loopbreak.exchange.setup import Setup
from loopbreak.journal.records import Entry, Route
from loopbreak.policy import rejections


class Retries:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._history, self._request = setup, setup.history, setup.request
        self._settings = setup.profile.behaviour.retry
        self.count = 0
        self.hidden: list[Json] = []
        """Turns of the model, each with our note, that the client never sees."""
        self.prefill = ""
        self.route: Route | None = None
        self.body = self._request.body
        """The last one that was sent."""
        self._in_place_of_prefill: list[Json] = []
        self._resample = False
        self._accepted = 0
        """How much of `hidden` the upstream has taken."""
        self._lost_edit_error = b""
        """The rejection that the dialect knows a way past. Every later request needs that way too."""
        self._left_out = -1
        """The message whose edit the upstream seems to reject."""

    def changes(self) -> Changes:
        changes = self._history.changes()
        if not (self.count or self.route):
            return changes
        settings = self._settings
        fields = dict(settings.prefill_fields) if self.prefill else {}
        return replace(
            changes,
            tail=self.hidden,
            prefill=self.prefill,
            prefill_message_fields=settings.prefill_message_fields,
            sampling=settings.sampling if self._resample else {},
            fields=fields | ({"model": self.route.model} if self.route else {}),
        )

    def send(self) -> Send:
        request, headers = self._request, dict[str, str]()
        if self.count:
            body = request.render(self.changes())
        else:  # The client's own request can always go, but it is no retry.
            body = self._setup.guarded("edits", lambda: request.render(self.changes()), request.body)
        if self._lost_edit_error:
            body, headers = request.rescue(body, self._lost_edit_error) or (body, headers)
        self.body = body
        return Send(None if body is request.body else body, self.route, headers)

    def add(self, hidden: list[Json], prefill: str | None, *, resample: bool) -> None:
        """Set up a retry: with a prefill if there is one, and otherwise with the hidden turn."""
        self.count += 1
        self._resample, self._accepted = resample, len(self.hidden)
        if prefill is not None:
            self.prefill, self._in_place_of_prefill = prefill, hidden
        elif not self._request.only_prefill:
            self.prefill = ""
            self.hidden += hidden

    def withdraw(self) -> None:
        """The upstream rejected the last retry, so its hidden turn must not come back on later turns."""
        del self.hidden[self._accepted :]
        self.prefill = ""

    def amend(self, status: int, error: bytes) -> bool:
        """Do without whatever of ours the upstream may have rejected. False if nothing is left to try."""
        if rejections.blames_extras(status, switched=bool(self.route)) and self._drop_extras():
            return True
        if self.count or self._lost_edit_error or self._left_out >= 0:
            return False
        setup, history = self._setup, self._history
        if rejections.blames_lost_edit(status, setup.info.mode) and setup.guarded(
            "rescue", lambda: self._request.rescue(self.body, error), None
        ):
            self._lost_edit_error = error
            return True
        self._left_out = rejections.blamed_edit(status, history)
        if self._left_out >= 0:
            history.entries[self._left_out] = Entry(history.entries[self._left_out].records)
        return self._left_out >= 0

    def retraction(self) -> Retract | None:
        """For a first attempt that the upstream took only without one of our edits."""
        index, history = self._left_out, self._history
        if index < 0 or self.count:
            return None
        return Retract(history.anchors.for_message(index), history.entries[index])

    def _drop_extras(self) -> bool:
        prefilled = bool(self.prefill) and not self._request.only_prefill
        had = prefilled or bool(self.route) or (self._resample and bool(self._settings.sampling))
        if prefilled:
            self.prefill = ""
            self.hidden += self._in_place_of_prefill
        self._resample, self.route = False, None
        return had
