"""Messages with no envelope, one on each line or in a list."""

from __future__ import annotations

from loopbreak.cli.offline.bodies import read_message
from loopbreak.cli.offline.logs.base import Log
from loopbreak.dialects.base import Json


class MessageList(Log):
    def take(self, entry: Json) -> None:
        self.add(read_message(entry))
