"""Keeps text from callers and models from steering a terminal, or posing as a line of the log."""

from __future__ import annotations

import logging


def escape_controls(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class PlainTextFormatter(logging.Formatter):
    """Escapes whatever any library logs, and indents each further line of a record."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(escape_controls, super().format(record).split("\n")))
