"""The log as JSON lines, for a collector."""

from __future__ import annotations

import json
import logging

from loopbreak.events.payload import timestamp


class JsonFormatter(logging.Formatter):
    """Writes whatever any library logs as one object on one line, with the record's own `fields`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": super().format(record),
        }
        return json.dumps(line | getattr(record, "fields", {}), separators=(",", ":"))
